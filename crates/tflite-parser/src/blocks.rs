//! Weights that have a scale for each block of a row. No kernel reads those, so they become floats.

use ulna_core::{Buffer, DataType, Tensor, TensorInfo};

use crate::budget::ParseBudget;
use crate::error::Result;
use crate::schema::{self, Element};
use crate::tensors::{size, sizes, widened};

pub fn dequantize(
    tensor: schema::Tensor<'_>,
    bytes: Buffer,
    blocks: schema::Blocks<'_>,
    scales: &Tensor,
    budget: &ParseBudget,
) -> Result<Tensor> {
    let dense_and_signed =
        tensor.sparsity().is_none() && matches!(tensor.element(), Element::INT2 | Element::INT4 | Element::INT8);
    require!(dense_and_signed, "only dense int2, int4 and int8 can be quantized in blocks");
    require!(blocks.zero_points() < 0, "blocks with zero points are not supported");
    require!(blocks.shape().is_none_or(|shape| shape.is_empty()), "blocks with a shape are not supported");

    let info = TensorInfo::new(sizes(tensor.shape().unwrap_or_default())?, DataType::F32)?;
    let (length, mut covered) = (size(blocks.size())?, scales.shape().to_vec());
    covered.last_mut().into_iter().for_each(|count| *count = count.saturating_mul(length));
    let fits = length > 0 && info.shape().rank() > 0 && covered == *info.shape() && scales.data_type().is_float();
    require!(fits, "scales {} do not suit blocks of {length} along the last axis of {}", scales.info(), info.shape());

    // The scratch memory is the integers as bytes, and the scales as floats.
    budget.tensor(&info, 5)?;
    let integers = widened(tensor.element(), bytes, info.elements());
    require!(integers.len() >= info.elements(), "it has {} of its {} values", integers.len(), info.elements());
    let mut result = Tensor::zeros(info)?;
    for ((floats, integers), scale) in
        result.values_mut::<f32>()?.chunks_mut(length).zip(integers.chunks(length)).zip(scales.to_f32())
    {
        floats.iter_mut().zip(integers).for_each(|(float, &byte)| *float = f32::from(byte as i8) * scale);
    }
    Ok(result)
}
