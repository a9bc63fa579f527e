//! Between floats and integers. ONNX's integers are plain, so each gets its quantization where it is read.

use ulna_core::layers::{Dequantize, DynamicQuantize, Quantize};
use ulna_core::{DataType, Encoding, QuantParams, Quantization, TensorInfo};
use ulna_import::Result;

use super::blocks;
use crate::operator::Op;
use crate::scope::Item;
use crate::value::Value;

/// The scales and zero points of a tensor: one, one for each position along an axis, or one for each block along it.
pub struct Scales<'b> {
    pub scale: Value<'b>,
    pub zero_point: Option<Value<'b>>,
    pub axis: i64,
    /// 0 if there are no blocks.
    pub block_size: usize,
}

/// An operand of integers, which may have four bits.
pub fn integers<'b>(op: &Op<'b>, position: usize) -> Result<Option<Value<'b>>> {
    match op.optional_item(position) {
        Some(Item::Nibbles(nibbles)) => op.builder.constant(nibbles.unpack(op.builder.budget)?).map(Some),
        item => item.map(Item::tensor).transpose(),
    }
}

impl<'b> Scales<'b> {
    /// From the operands at two positions.
    pub fn read(op: &Op<'b>, [scale, zero_point]: [usize; 2], axis: i64) -> Result<Self> {
        Ok(Self { scale: op.input(scale)?, zero_point: integers(op, zero_point)?, axis, block_size: 0 })
    }

    fn of_linear(op: &Op<'b>) -> Result<Self> {
        let block_size = crate::tensors::size(op.integer("block_size", 0)?)?;
        Ok(Self { block_size, ..Self::read(op, [1, 2], op.integer("axis", 1)?)? })
    }

    /// As the encoding of a tensor like `x`, if they are constants that one can hold.
    fn encoding(&self, x: Value<'_>, data_type: DataType) -> Result<Option<Encoding>> {
        if self.block_size != 0 || self.scale.rank() > 1 {
            return Ok(None);
        }
        let Some(scales) = self.scale.constant() else { return Ok(None) };
        let Some(zero_points) = self.zero_point.map_or(Some(vec![0]), |given| Some(given.constant()?.to_i64())) else {
            return Ok(None);
        };
        let scales = scales.to_f32();
        let count = scales.len().max(zero_points.len());
        let fits = [scales.len(), zero_points.len()].iter().all(|&own| own == 1 || own == count);
        if !fits || count == 0 || !scales.iter().all(|&scale| scale > 0.0) {
            return Ok(None);
        }
        x.builder.budget.description(0, count)?;
        let params = scales.iter().cycle().zip(zero_points.iter().cycle()).take(count);
        let params = params.map(|(&scale, &zero_point)| QuantParams { scale, zero_point: zero_point as i32 });
        let quantization = Quantization::per_channel(if count == 1 { 0 } else { x.axis(self.axis)? }, params);
        Ok(Some(Encoding::with(data_type, quantization))
            .filter(|encoding| TensorInfo::sized(x.shape(), encoding.clone()).is_ok()))
    }

    /// The scales or the zero points in `F32`, in a shape that broadcasts to that of `x`.
    fn spread(&self, each: Value<'b>, x: Value<'_>) -> Result<Value<'b>> {
        let each = each.to_f32()?;
        match each.rank() {
            _ if each.shape().iter().all(|&size| size == 1) => each.scalar(),
            _ if self.block_size > 0 => {
                let axis = x.axis(self.axis)?;
                each.gather(axis, each.builder.iota(x.size(self.axis)?, DataType::I32)?.div(self.block_size)?)
            }
            1 => each.along(x.axis(self.axis)?, x.rank()),
            _ => Ok(each),
        }
    }

    pub fn dequantize(&self, x: Value<'b>) -> Result<Value<'b>> {
        if let Some(encoding) = self.encoding(x, x.data_type())? {
            return x.relabel(&x.shape(), encoding)?.apply(Dequantize::new());
        }
        let centred = self.zero_point.map_or(x.to_f32(), |zero_point| x.to_f32()?.sub(self.spread(zero_point, x)?))?;
        centred.mul(self.spread(self.scale, x)?)
    }

    /// Weights for a layer with a float input, which quantizes that input as it runs. They stay integers if they can.
    pub fn for_float_input(&self, weights: Value<'b>) -> Result<Value<'b>> {
        match self.encoding(weights, weights.data_type())? {
            Some(encoding) if weights.constant().is_some() => weights.relabel(&weights.shape(), encoding),
            _ => self.dequantize(weights),
        }
    }

    /// The result has the type of the zero point, if there is one.
    pub fn quantize(&self, x: Value<'b>, default: DataType) -> Result<Value<'b>> {
        let (x, data_type) = (x.to_f32()?, self.zero_point.map_or(default, Value::data_type));
        supported_if!(data_type.is_integer(), "it cannot quantize to {data_type}");
        if let Some(encoding) = self.encoding(x, data_type)?
            && data_type.size() <= 2
        {
            return x
                .apply_as(Quantize::new().ties_to_even(true).fusible(true), encoding)?
                .relabel(&x.shape(), data_type.into());
        }
        let zero_point = self.zero_point.map(|zero_point| self.spread(zero_point, x)).transpose()?;
        let (least, greatest) = data_type.limits();
        x.div(self.spread(self.scale, x)?)?.round()?.plus(zero_point)?.clamp(least, greatest)?.cast(data_type)
    }
}

pub fn quantize_linear<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    op.ignore(&["saturate"]);
    supported_if!(!matches!(op.optional_item(2), Some(Item::Nibbles(_))), "it cannot quantize to 4 bits");
    supported_if!(op.data_type("precision")?.is_none_or(|asked| asked == DataType::F32), "it divides only in float32");
    Scales::of_linear(op)?.quantize(op.input(0)?, op.data_type("output_dtype")?.unwrap_or(DataType::U8))
}

pub fn dequantize_linear<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let (x, scales) = (integers(op, 0)?.ok_or("operand 0 is missing")?, Scales::of_linear(op)?);
    let data_type = op.data_type("output_dtype")?.unwrap_or(scales.scale.data_type());
    let bits = if matches!(op.item(0)?, Item::Nibbles(_)) { 4 } else { 8 };
    match blocks::dequantize_weights(x, bits, &scales)? {
        Some(weights) => weights.cast(data_type),
        None => scales.dequantize(x)?.cast(data_type),
    }
}

/// Gives the bytes, their scale and their zero point.
pub fn quantize_dynamically(x: Value<'_>) -> Result<Vec<Value<'_>>> {
    x.builder.add(DynamicQuantize::new().fusible(true), &[x.to_f32()?], &[])
}
