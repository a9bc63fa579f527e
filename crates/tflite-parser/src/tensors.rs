//! The types, quantizations and contents of a file's tensors.

#![expect(clippy::disallowed_methods, reason = "the shapes that a file stores are fixed")]

use ulna_core::{Buffer, DataType, Encoding, QuantParams, Quantization, Tensor, TensorInfo};
use ulna_import::ParseBudget;

use crate::schema::{self, Element, Scheme};
use crate::sparse;
use ulna_import::Result;

/// A number from the file that counts something.
pub fn size(number: impl Into<i64>) -> Result<usize> {
    let number = number.into();
    usize::try_from(number).map_err(|_| format!("expected a size, found {number}").into())
}

pub fn sizes<T: Into<i64>>(numbers: impl IntoIterator<Item = T>) -> Result<Vec<usize>> {
    numbers.into_iter().map(size).collect()
}

pub fn long(halves: &schema::Long) -> i64 {
    i64::from(halves.high()) << 32 | i64::from(halves.low())
}

/// Counts reading a tensor's description from the file.
pub fn count_description(tensor: schema::Tensor<'_>, budget: &ParseBudget) -> Result<()> {
    let scales = tensor.quantization().and_then(|stored| stored.scales()).unwrap_or_default().len();
    budget.description(tensor.name().unwrap_or_default().len(), scales)
}

pub fn info(tensor: schema::Tensor<'_>) -> Result<TensorInfo> {
    Ok(TensorInfo::new(sizes(tensor.shape().unwrap_or_default())?, encoding(tensor)?)?)
}

/// The type in which Ulna holds a file's numbers.
pub fn data_type(element: Element) -> Result<DataType> {
    Ok(match element {
        Element::FLOAT32 => DataType::F32,
        Element::FLOAT16 => DataType::F16,
        Element::INT8 | Element::INT4 | Element::INT2 => DataType::I8,
        Element::UINT8 | Element::UINT4 => DataType::U8,
        Element::INT16 => DataType::I16,
        Element::INT32 => DataType::I32,
        Element::INT64 => DataType::I64,
        Element::BOOL => DataType::Bool,
        Element::COMPLEX64 => DataType::Complex64,
        other => return Err(unsupported!("tensors of type {other:?} are not supported")),
    })
}

pub fn encoding(tensor: schema::Tensor<'_>) -> Result<Encoding> {
    if tensor.element() == Element::STRING {
        return Ok(DataType::String.into());
    }
    let data_type = data_type(tensor.element())?;
    let stored = match tensor.quantization() {
        Some(stored) if data_type.is_integer() => stored,
        _ => return Ok(data_type.into()),
    };
    supported_if!(stored.scheme_type() == Scheme::NONE, "its scheme of quantization is not supported");
    // A bias's scales follow from those of input and weights, and some converters put them on the weights' axis.
    let is_bias = data_type.size() > 2 && stored.scales().is_some_and(|scales| scales.len() > 1);
    Ok(match if is_bias { Vec::new() } else { quant_params(tensor)? }[..] {
        [] | [QuantParams { scale: 0.0, .. }] => data_type.into(),
        ref params => {
            Encoding::with(data_type, Quantization::per_channel(size(stored.axis())?, params.iter().copied()))
        }
    })
}

pub fn quant_params(tensor: schema::Tensor<'_>) -> Result<Vec<QuantParams>> {
    let Some(stored) = tensor.quantization() else { return Ok(Vec::new()) };
    let scales = stored.scales().unwrap_or_default();
    let zero_points = stored.zero_points().unwrap_or_default();
    let (count, found) = (scales.len(), zero_points.len());
    require!(count == 0 || found <= 1 || found == count, "{count} scales have {found} zero points");
    let mut params = Vec::with_capacity(count);
    for (channel, scale) in scales.iter().enumerate() {
        let zero_point = if found > 0 { long(zero_points.get(channel % found)) } else { 0 };
        let zero_point = zero_point.try_into().map_err(|_| format!("a zero point is {zero_point}"))?;
        params.push(QuantParams { scale, zero_point });
    }
    Ok(params)
}

/// A constant shares its bytes with the file, unless they are sparse, unaligned or narrower than a byte.
pub fn constant(tensor: schema::Tensor<'_>, bytes: Buffer, budget: &ParseBudget) -> Result<Tensor> {
    let info = info(tensor)?;
    if info.data_type() == DataType::String {
        budget.tensor(&info, 0)?;
        budget.memory.hold(bytes.len() as u64, "its strings")?;
        return strings(&bytes, &info);
    }
    let packed = packed_range(tensor.element()).is_some();
    if tensor.sparsity().is_some() {
        budget.tensor(&info, sparse::SCRATCH_BYTES)?;
    } else if packed || !bytes.as_ptr().addr().is_multiple_of(info.data_type().size()) {
        budget.tensor(&info, 0)?;
    }
    let bytes = widened(tensor.element(), bytes, info.elements());
    match tensor.sparsity() {
        Some(sparsity) => sparse::densify(sparsity, &bytes, info, budget),
        None => Ok(Tensor::from_buffer(info.clone(), bytes.slice(0..info.bytes()).unwrap_or(bytes))?),
    }
}

/// A tensor of strings. Their bytes are a count, the offset of each string and of their end, and then their text.
pub fn strings(bytes: &[u8], info: &TensorInfo) -> Result<Tensor> {
    let (words, count) = (bytes.as_chunks::<4>().0, info.elements());
    let number = |position: usize| u32::from_le_bytes(words[position]) as usize;
    require!(words.len() >= count + 2 && number(0) == count, "it does not hold the strings of {info}");
    let mut strings = Vec::new();
    for position in 1..=count {
        let text = bytes.get(number(position)..number(position + 1)).ok_or("a string lies outside its data")?;
        strings.push(str::from_utf8(text).map_err(|_| unsupported!("a string is not UTF-8"))?);
    }
    Ok(Tensor::from_strings(info.shape(), strings)?)
}

/// The least and the greatest value of a type that is narrower than a byte.
pub fn packed_range(element: Element) -> Option<[i64; 2]> {
    match element {
        Element::INT2 => Some([-2, 1]),
        Element::INT4 => Some([-8, 7]),
        Element::UINT4 => Some([0, 15]),
        _ => None,
    }
}

/// Unpacks numbers of a few bits each, the first of which is in a byte's lowest bits.
pub fn widened(element: Element, packed: Buffer, count: usize) -> Buffer {
    let Some([least, greatest]) = packed_range(element) else { return packed };
    let bits = (greatest - least).count_ones() as u8;
    let extend = move |top: u8| if least < 0 { (top as i8 >> (8 - bits)) as u8 } else { top >> (8 - bits) };
    let unpack = |&byte: &u8| (1..=8 / bits).map(move |place| extend(byte << (8 - place * bits)));
    packed.iter().flat_map(unpack).take(count).collect::<Vec<_>>().into()
}
