//! Weights that have a scale for each block of elements. Those that no layer can read as they are become floats.

#![expect(clippy::disallowed_methods, reason = "the shapes that a file stores are fixed")]

use ulna_core::{Buffer, DataType, Shape, Tensor, TensorInfo};
use ulna_import::ParseBudget;

use crate::schema::{self, Element};
use crate::tensors::{size, sizes, widened};
use ulna_import::Result;

/// A matrix whose rows are whole blocks without zero points, as it lies in the file.
pub struct Packed {
    pub bits: usize,
    /// `[rows, blocks, bytes]`
    pub shape: Shape,
    bytes: Buffer,
    /// `[rows, blocks]`
    pub scales: Tensor,
}

impl Packed {
    pub fn new(tensor: schema::Tensor<'_>, bytes: Buffer, blocks: schema::Blocks<'_>, scales: Tensor) -> Option<Self> {
        let bits = [(Element::INT2, 2), (Element::INT4, 4), (Element::INT8, 8)]
            .into_iter()
            .find(|it| it.0 == tensor.element())?
            .1;
        let [rows, length] = sizes(tensor.shape()?).ok()?.try_into().ok()?;
        let [1, size] = *block_shape(blocks, 2).ok()? else { return None };
        if tensor.sparsity().is_some() || !size.is_multiple_of(32) || length == 0 || !length.is_multiple_of(size) {
            return None;
        }
        let shape = Shape::new([rows, length / size, size * bits / 8]).ok()?;
        let shaped = scales.info().with_shape([rows, length / size]).ok().filter(|info| info.data_type().is_float())?;
        Some(Self { bits, shape, bytes: bytes.slice(0..shape.elements())?, scales: scales.reinterpret(shaped).ok()? })
    }

    /// The bytes, as either type, and the scales.
    pub fn tensors(self, data_type: DataType) -> Result<[Tensor; 2]> {
        Ok([Tensor::from_buffer(TensorInfo::new(self.shape, data_type)?, self.bytes)?, self.scales])
    }
}

fn block_shape(blocks: schema::Blocks<'_>, rank: usize) -> Result<Shape> {
    Ok(Shape::new(match blocks.shape().filter(|listed| !listed.is_empty()) {
        Some(listed) => sizes(listed)?,
        None => [vec![1; rank.saturating_sub(1)], vec![size(blocks.size())?]].concat(),
    })?)
}

pub fn dequantize(
    tensor: schema::Tensor<'_>,
    bytes: Buffer,
    blocks: schema::Blocks<'_>,
    (scales, zero_points): (Tensor, Option<Tensor>),
    budget: &ParseBudget,
) -> Result<Tensor> {
    let dense_and_signed =
        tensor.sparsity().is_none() && matches!(tensor.element(), Element::INT2 | Element::INT4 | Element::INT8);
    supported_if!(dense_and_signed, "only dense int2, int4 and int8 can be quantized in blocks");
    let info = TensorInfo::new(sizes(tensor.shape().unwrap_or_default())?, DataType::F32)?;
    let shape = info.shape();
    let block = block_shape(blocks, shape.rank())?;
    require!(block.rank() == shape.rank() && !block.contains(&0), "blocks of {block} do not suit {shape}");
    let counts = Shape::new(shape.iter().zip(&*block).map(|(dim, &side)| dim.div_ceil(side)).collect::<Vec<_>>())?;
    let fits = scales.elements() == counts.elements() && scales.data_type().is_float();
    require!(fits, "scales {} do not suit blocks of {block} in {shape}", scales.info());
    if let Some(zero_points) = &zero_points {
        let fits = zero_points.elements() == counts.elements() && zero_points.data_type().is_integer();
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

#[cfg(test)]
mod tests {
    use flatbuffers::FlatBufferBuilder;
    use ulna_core::Limits;

    use super::*;

    /// LiteRT's kernels take only blocks along a row, without zero points, so no fixture has this form.
    #[test]
    fn blocks_may_span_rows_overhang_and_have_zero_points() {
        let file = &mut FlatBufferBuilder::new();
        let blocks = schema::BlocksArgs { shape: Some(file.create_vector(&[2, 2])), ..Default::default() };
        let scheme = Some(schema::Blocks::create(file, &blocks).as_union_value());
        let stored = schema::QuantizationArgs { scheme_type: schema::Scheme::Blocks, scheme, ..Default::default() };
        let quantization = Some(schema::Quantization::create(file, &stored));
        let shape = Some(file.create_vector(&[3, 3]));
        let tensor = schema::TensorArgs { shape, element: Element::INT8, quantization, ..Default::default() };
        let tensor = schema::Tensor::create(file, &tensor);
        file.finish_minimal(tensor);
        let tensor = flatbuffers::root::<schema::Tensor<'_>>(file.finished_data()).unwrap();
        let blocks = tensor.quantization().and_then(|stored| stored.scheme_as_blocks()).unwrap();

        let scales = Tensor::from_values([2, 2], &[1.0f32, 10.0, 100.0, 1000.0]).unwrap();
        let zero_points = Tensor::from_values([2, 2], &[0i8, 1, 2, 3]).unwrap();
        let (bytes, budget) = (Buffer::from((1..=9).collect::<Vec<u8>>()), ParseBudget::new(Limits::default()));
        let floats = dequantize(tensor, bytes, blocks, (scales, Some(zero_points)), &budget).unwrap().to_f32();
        assert_eq!(floats, [1.0, 2.0, 20.0, 4.0, 5.0, 50.0, 500.0, 600.0, 6000.0]);
    }
}
