//! NumPy's arrays as inputs.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use npyz::TypeChar;
use ulna::{DataType, Limit, Limits, Port, Tensor, f16};

use super::numbers::{Conversion, Numbers};
use super::sized;
use crate::model_file::describe;
use crate::npy::Array;

pub fn read(array: Array<impl Read>, input: &Port, conversion: &Conversion, limits: &Limits) -> Result<Tensor> {
    if input.info.data_type() == DataType::String {
        return super::objects::strings(array, input, limits);
    }
    let mismatch = format!("input {:?} must be {}, but the file holds {array}", input.name, describe(input));
    ensure!(!array.holds_text() && !input.info.data_type().is_object(), mismatch);
    let info = sized(input, &shape_for(input, &array.shape()).context(mismatch.clone())?, limits)?;
    let (kind, size) = array.element();
    let is_stored_type = array.type_name() == info.data_type().to_string();
    if is_stored_type && !conversion.is_chosen() {
        let mut tensor = Tensor::zeros(info)?;
        array.read_into(tensor.bytes_mut())?;
        return Ok(tensor);
    }

    ensure!((kind == TypeChar::Complex) == (info.data_type() == DataType::Complex64), mismatch);
    // An image's bytes may be meant to be shifted by 128, and values below that do not show whether they are.
    let is_other_byte = size == 1 && kind != TypeChar::Bool && info.is_quantized();
    ensure!(!is_other_byte || conversion.is_chosen(), "{mismatch}; say with --numbers what its numbers are");
    limits.check(Limit::TensorBytes, info.elements() as u64 * size as u64, &array)?;
    let mut bytes = vec![0; info.elements() * size];
    array.read_into(&mut bytes)?;
    let numbers = match (kind, size) {
        (TypeChar::Float, 2) => Numbers::Floats(each(&bytes, |bytes| f16::from_le_bytes(bytes).into())),
        (TypeChar::Float, 4) | (TypeChar::Complex, 8) => {
            Numbers::Floats(each(&bytes, |bytes| f32::from_le_bytes(bytes).into()))
        }
        (TypeChar::Float, 8) | (TypeChar::Complex, 16) => Numbers::Floats(each(&bytes, f64::from_le_bytes)),
        _ => Numbers::Integers(bytes.chunks_exact(size).map(|bytes| integer(bytes, kind == TypeChar::Int)).collect()),
    };
    conversion.store(numbers, info, &input.name)
}

/// The input's shape for an array, which may lack the batch, a last axis of one channel, or other axes of size 1.
pub fn shape_for(input: &Port, array: &[usize]) -> Option<Vec<usize>> {
    let padded =
        [(0, 0), (1, 0), (0, 1), (1, 1)].map(|(batch, channel)| [&[1][..batch], array, &[1][..channel]].concat());
    let squeezed = |shape: &[usize]| shape.iter().copied().filter(|&dim| dim != 1).collect::<Vec<_>>();
    let stored = input.info.shape().to_vec();
    padded.into_iter().find(|shape| input.accepts(shape)).or((squeezed(&stored) == squeezed(array)).then_some(stored))
}

fn each<const SIZE: usize>(bytes: &[u8], convert: impl Fn([u8; SIZE]) -> f64) -> Vec<f64> {
    bytes.as_chunks().0.iter().copied().map(convert).collect()
}

fn integer(little_endian: &[u8], signed: bool) -> i128 {
    let negative = signed && little_endian.last().is_some_and(|&highest| highest >= 0x80);
    little_endian.iter().rfold(-i128::from(negative), |number, &byte| number << 8 | i128::from(byte))
}
