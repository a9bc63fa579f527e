//! Element types, and the constants of a file.

use bytes::Bytes;
use ulna_core::{Buffer, DataType, Shape, Tensor, TensorInfo};
use ulna_import::{ParseBudget, Result};

use crate::model::{Model, text};
use crate::schema::{self, Element};

pub fn element(number: i64) -> Result<Element> {
    let known = i32::try_from(number).ok().and_then(|number| Element::try_from(number).ok());
    known.ok_or_else(|| unsupported!("element type {number} is not supported"))
}

pub fn data_type(element: Element) -> Result<DataType> {
    Ok(match element {
        Element::Double => DataType::F64,
        Element::Float => DataType::F32,
        Element::Float16 => DataType::F16,
        Element::Int8 => DataType::I8,
        Element::Uint8 => DataType::U8,
        Element::Int16 => DataType::I16,
        Element::Int32 => DataType::I32,
        Element::Int64 => DataType::I64,
        Element::Bool => DataType::Bool,
        Element::Uint16 => DataType::U16,
        Element::Uint32 => DataType::U32,
        Element::Uint64 => DataType::U64,
        Element::Bfloat16 => DataType::BF16,
        Element::String => DataType::String,
        other => return Err(unsupported!("element type {} is not supported", other.as_str_name().to_lowercase())),
    })
}

pub fn size(number: i64) -> Result<usize> {
    let size = i32::try_from(number).ok().and_then(|number| usize::try_from(number).ok());
    Ok(size.ok_or_else(|| format!("expected a size, found {number}"))?)
}

fn shape(numbers: &[i64]) -> Result<Shape> {
    Ok(Shape::new(numbers.iter().map(|&number| size(number)).collect::<Result<Vec<_>>>()?)?)
}

/// Integers of four bits, two in a byte.
#[derive(Clone)]
pub struct Nibbles {
    pub shape: Shape,
    pub is_signed: bool,
    pub bytes: Buffer,
}

impl Nibbles {
    /// A tensor with a byte for each integer.
    pub fn unpack(&self, budget: &ParseBudget) -> Result<Tensor> {
        let info = TensorInfo::new(self.shape, if self.is_signed { DataType::I8 } else { DataType::U8 })?;
        budget.tensor(&info, 0)?;
        let mut tensor = Tensor::zeros(info)?;
        let sign = if self.is_signed { 8 } else { 0 };
        for (slot, nibble) in
            tensor.bytes_mut().iter_mut().zip(self.bytes.iter().flat_map(|byte| [byte & 15, byte >> 4]))
        {
            *slot = (nibble ^ sign).wrapping_sub(sign);
        }
        Ok(tensor)
    }
}

pub enum Constant {
    Tensor(Tensor),
    Nibbles(Nibbles),
}

pub fn read(stored: &schema::Tensor, model: &Model, budget: &ParseBudget) -> Result<Constant> {
    read_unnamed(stored, model, budget).map_err(|reason| reason.within(format_args!("tensor {:?}", text(&stored.name))))
}

fn bits(element: Element) -> Result<usize> {
    Ok(match element {
        Element::Int4 | Element::Uint4 => 4,
        other => 8 * data_type(other)?.size(),
    })
}

/// The bytes of a tensor's elements, in the type that the file has them in.
pub fn stored_bytes(stored: &schema::Tensor) -> Result<u64> {
    Ok((shape(&stored.shape)?.elements() as u64 * bits(element(stored.element.into())?)? as u64).div_ceil(8))
}

fn read_unnamed(stored: &schema::Tensor, model: &Model, budget: &ParseBudget) -> Result<Constant> {
    let (shape, element) = (shape(&stored.shape)?, element(stored.element.into())?);
    if element == Element::String {
        return Ok(Constant::Tensor(strings(&shape, &stored.texts, budget)?));
    }
    let (bits, expected) = (bits(element)?, usize::try_from(stored_bytes(stored)?).unwrap_or(usize::MAX));
    let bytes = match stored.is_external {
        true => model.external.read(&stored.external, expected)?,
        false if !stored.raw.is_empty() => model.share(&stored.raw),
        false => listed_bytes(stored, element, bits, budget)?,
    };
    require!(bytes.len() == expected, "it takes {expected} bytes, but there are {}", bytes.len());
    Ok(Constant::Tensor(match element {
        Element::Int4 | Element::Uint4 => {
            return Ok(Constant::Nibbles(Nibbles { shape, is_signed: element == Element::Int4, bytes }));
        }
        Element::Bfloat16 => {
            budget.tensor(&TensorInfo::new(shape, DataType::F32)?, 4)?;
            let floats = bytes.as_chunks().0.iter().map(|&[low, high]| f32::from_le_bytes([0, 0, low, high]));
            Tensor::from_values(shape, &Vec::from_iter(floats))?
        }
        Element::Bool => {
            budget.text(expected)?;
            Tensor::from_values(shape, &Vec::from_iter(bytes.iter().map(|&byte| byte != 0)))?
        }
        _ => {
            let info = TensorInfo::new(shape, data_type(element)?)?;
            if bytes.as_ptr().addr().is_multiple_of(bits / 8) {
                return Ok(Constant::Tensor(Tensor::from_buffer(info, bytes)?));
            }
            // The format aligns nothing. The copy takes the place of the file's pages.
            budget.memory.hold(expected as u64, &info)?;
            let mut copy = Tensor::zeros(info)?;
            copy.bytes_mut().copy_from_slice(&bytes);
            bytes.release();
            copy
        }
    }))
}

pub fn strings(shape: &[usize], texts: &[Bytes], budget: &ParseBudget) -> Result<Tensor> {
    budget.tensor(&TensorInfo::new(shape, DataType::String)?, 0)?;
    budget.memory.hold(texts.iter().map(|text| text.len() as u64).sum(), "its strings")?;
    let strings: Result<Vec<_>, _> = texts.iter().map(|text| str::from_utf8(text)).collect();
    Ok(Tensor::from_strings(shape, strings.map_err(|_| "a string is not UTF-8")?)?)
}

/// The elements of a tensor that has them in a typed list, as the bytes that `raw` would hold.
fn listed_bytes(stored: &schema::Tensor, element: Element, bits: usize, budget: &ParseBudget) -> Result<Buffer> {
    let bytes: Vec<_> = match element {
        Element::Float => stored.floats.iter().flat_map(|value| value.to_le_bytes()).collect(),
        Element::Double => stored.doubles.iter().flat_map(|value| value.to_le_bytes()).collect(),
        Element::Int64 => stored.longs.iter().flat_map(|value| value.to_le_bytes()).collect(),
        Element::Uint32 | Element::Uint64 => {
            stored.unsigned.iter().flat_map(|value| value.to_le_bytes().into_iter().take(bits / 8)).collect()
        }
        _ => stored.words.iter().flat_map(|word| word.to_le_bytes().into_iter().take(bits.div_ceil(8))).collect(),
    };
    budget.memory.hold(bytes.len() as u64, "its data")?;
    Ok(bytes.into())
}

pub fn read_sparse(sparse: &schema::SparseTensor, model: &Model, budget: &ParseBudget) -> Result<Constant> {
    let values = sparse_part(sparse.values.as_ref(), model, budget)?;
    let indices = sparse_part(sparse.indices.as_ref(), model, budget)?;
    let shape = shape(&sparse.shape)?;
    let info = values.info().with_shape(shape)?;
    let extents = if indices.shape().rank() == 2 { shape.to_vec() } else { vec![shape.elements()] };
    let fits = indices.data_type().is_integer()
        && !extents.is_empty()
        && indices.elements() as u64 == values.elements() as u64 * extents.len() as u64;
    require!(fits, "indices {} do not fit the values {} of a sparse {info}", indices.info(), values.info());
    budget.tensor(&info, 0)?;
    budget.tensor(indices.info(), 8)?;
    let (size, mut dense) = (info.data_type().size(), Tensor::zeros(info)?);
    for (point, value) in indices.to_i64().chunks(extents.len()).zip(values.bytes().chunks(size)) {
        let mut position = 0;
        for (&index, &extent) in point.iter().zip(&extents) {
            require!((0..extent as i64).contains(&index), "index {point:?} is outside a sparse {}", dense.info());
            position = position * extent + index as usize;
        }
        dense.bytes_mut()[position * size..][..size].copy_from_slice(value);
    }
    Ok(Constant::Tensor(dense))
}

fn sparse_part(part: Option<&schema::Tensor>, model: &Model, budget: &ParseBudget) -> Result<Tensor> {
    match read(part.ok_or("a sparse tensor lacks its values or indices")?, model, budget)? {
        Constant::Tensor(tensor) if !tensor.data_type().is_object() => Ok(tensor),
        _ => Err(unsupported!("a sparse tensor cannot have strings or 4-bit elements")),
    }
}
