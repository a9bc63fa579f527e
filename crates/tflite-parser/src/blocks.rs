//! Weights that have a scale for each block of elements. No kernel reads those, so they become floats.

use ulna_core::{Buffer, DataType, Shape, Tensor, TensorInfo};

use crate::budget::ParseBudget;
use crate::error::Result;
use crate::schema::{self, Element};
use crate::tensors::{size, sizes, widened};

pub fn dequantize(
    tensor: schema::Tensor<'_>,
    bytes: Buffer,
    blocks: schema::Blocks<'_>,
    (scales, zero_points): (Tensor, Option<Tensor>),
    budget: &ParseBudget,
) -> Result<Tensor> {
    let dense_and_signed =
        tensor.sparsity().is_none() && matches!(tensor.element(), Element::INT2 | Element::INT4 | Element::INT8);
    require!(dense_and_signed, "only dense int2, int4 and int8 can be quantized in blocks");
    let info = TensorInfo::new(sizes(tensor.shape().unwrap_or_default())?, DataType::F32)?;
    let shape = info.shape();
    let block = match blocks.shape().filter(|listed| !listed.is_empty()) {
        Some(listed) => sizes(listed)?,
        None => [vec![1; shape.rank().saturating_sub(1)], vec![size(blocks.size())?]].concat(),
    };
    let block = Shape::new(block)?;
    require!(block.rank() == shape.rank() && !block.contains(&0), "blocks of {block} do not suit {shape}");
    let counts = Shape::new(shape.iter().zip(&*block).map(|(dim, &side)| dim.div_ceil(side)).collect::<Vec<_>>())?;
    let fits = scales.info().elements() == counts.elements() && scales.data_type().is_float();
    require!(fits, "scales {} do not suit blocks of {block} in {shape}", scales.info());
    if let Some(zero_points) = &zero_points {
        let fits = zero_points.info().elements() == counts.elements() && zero_points.data_type().is_integer();
        require!(fits, "zero points {} do not suit blocks of {block} in {shape}", zero_points.info());
    }

    // The scratch memory is the integers as bytes, and the scales and zero points as wide numbers.
    budget.tensor(&info, if zero_points.is_some() { 13 } else { 5 })?;
    let integers = widened(tensor.element(), bytes, info.elements());
    require!(integers.len() >= info.elements(), "it has {} of its {} values", integers.len(), info.elements());
    let (scales, zero_points) = (scales.to_f32(), zero_points.map(|tensor| tensor.to_i64()));
    let last = shape.rank() - 1;
    let (width, strides, block_strides) = (shape[last].max(1), shape.strides(), counts.strides());
    let mut result = Tensor::zeros(info)?;
    for (row, (floats, integers)) in
        result.values_mut::<f32>()?.chunks_mut(width).zip(integers.chunks(width)).enumerate()
    {
        let blocks_before = |axis: usize| row * width / strides[axis] % shape[axis] / block[axis] * block_strides[axis];
        let runs = floats.chunks_mut(block[last]).zip(integers.chunks(block[last]));
        for ((floats, integers), at) in runs.zip((0..last).map(blocks_before).sum::<usize>()..) {
            let zero_point = zero_points.as_ref().map_or(0.0, |zero_points| zero_points[at] as f32);
            let dequantize = |byte: u8| (f32::from(byte as i8) - zero_point) * scales[at];
            floats.iter_mut().zip(integers).for_each(|(float, &byte)| *float = dequantize(byte));
        }
    }
    Ok(result)
}
