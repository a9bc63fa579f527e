//! Constants whose elements are no numbers. Strings are stored as their lengths, in 32 bits each, and then their text.
//! Tensors and maps can only be absent, and take no bytes.

#![expect(clippy::disallowed_methods, reason = "the shape of a constant is fixed")]

use ulna_core::{Budget, DataType, Object, Tensor, TensorInfo};

use crate::Error;

pub fn store(tensor: &Tensor) -> Result<Vec<u8>, Error> {
    let Ok(strings) = tensor.strings() else {
        if tensor.objects().iter().all(|object| *object == Object::Absent) {
            return Ok(Vec::new());
        }
        return Err(Error::Invalid(format!("a constant of {} cannot be saved", tensor.info())));
    };
    let mut bytes = Vec::new();
    for text in &strings {
        bytes.extend(u32::try_from(text.len()).map_err(|_| Error::TooLarge)?.to_le_bytes());
    }
    bytes.extend(strings.iter().flat_map(|text| text.bytes()));
    Ok(bytes)
}

/// `bytes` are the file's data from the constant on.
pub fn restore(info: TensorInfo, bytes: &[u8], budget: &Budget) -> Result<Tensor, Error> {
    budget.hold(info.bytes() as u64, &info).map_err(Error::from_core)?;
    if info.data_type() != DataType::String {
        return Tensor::zeros(info).map_err(Error::from_core);
    }
    let past_the_end = || Error::Invalid(format!("the strings of {info} reach past the data"));
    let (lengths, mut rest) = bytes.split_at_checked(4 * info.elements()).ok_or_else(past_the_end)?;
    let mut strings = Vec::new();
    for &length in lengths.as_chunks().0 {
        let text = rest.split_off(..u32::from_le_bytes(length) as usize).ok_or_else(past_the_end)?;
        budget.hold(text.len() as u64, &info).map_err(Error::from_core)?;
        strings.push(str::from_utf8(text).map_err(|_| Error::Invalid(format!("a string of {info} is not UTF-8")))?);
    }
    Tensor::from_strings(info.shape(), strings).map_err(Error::from_core)
}
