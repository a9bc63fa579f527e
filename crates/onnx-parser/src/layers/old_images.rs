//! Image operators that ONNX has dropped, and that old converters for Caffe and Core ML still write.

use ulna_core::{Dim, Tensor};
use ulna_import::Result;

use crate::operator::{Op, missing};
use crate::value::Value;

pub fn image_scaler<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let x = op.input(0)?;
    x.sizes::<4>()?;
    let scaled = x.scale(op.float("scale", 1.0)?)?;
    let Some(bias) = op.floats("bias")?.filter(|bias| !bias.is_empty()) else { return Ok(scaled) };
    let offsets = op.builder.constant(Tensor::from_values([1, bias.len(), 1, 1], bias)?)?;
    // The reshape checks the number of channels.
    scaled.split_axis(1, dims![bias.len()])?.add(offsets.cast(x.data_type())?)
}

/// The border is left, top, right and bottom. With `scale`, that is the height and the width of the result.
pub fn crop<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let x = op.input(0)?;
    let [_, _, height, width] = x.sizes()?;
    let border = op.sizes("border", 4)?.ok_or_else(|| missing("border"))?;
    let (left, top) = (border[0], border[1]);
    let [rows, columns] = match op.sizes("scale", 2)? {
        Some(sizes) => [Dim::from(sizes[0]), Dim::from(sizes[1])],
        None => [height - top - border[3], width - left - border[2]],
    };
    x.slice(2, top, rows)?.slice(3, left, columns)
}
