//! Between floats and integers. ONNX's integers are plain, so each gets its quantization where it is read.

use ulna_core::layers::{BinaryOperation, Bitcast, Dequantize, DynamicQuantize, Quantize};
use ulna_core::{DataType, Encoding, Layer, QuantParams, Quantization, TensorInfo};
use ulna_import::Result;

use super::blocks;
use crate::item::Item;
use crate::operator::Op;
use crate::schema::Element;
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

    /// Those of the int16 numbers that stand for uint16 ones.
    fn signed(&self) -> Result<Self> {
        let zero_point = self.zero_point.map_or_else(|| self.scale.builder.number(0, DataType::U16), Ok)?;
        Ok(Self { zero_point: Some(to_signed(zero_point)?), ..*self })
    }

    pub fn dequantize(&self, x: Value<'b>) -> Result<Value<'b>> {
        if x.data_type() == DataType::U16 {
            return self.signed()?.dequantize(to_signed(x)?);
        }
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
        if data_type == DataType::U16 {
            return flip_sign(self.signed()?.quantize(x, DataType::I16)?)?.apply_as(Bitcast::new(), data_type);
        }
        if let Some(encoding) = self.encoding(x, data_type)?
            && data_type.size() <= 2
        {
            return x
                .apply_as(Quantize::new().ties_to_even(true).fusible(true), encoding)?
                .relabel(&x.shape(), data_type.into());
        }
        self.quantize_within(x, data_type.limits(), data_type)
    }

    fn quantize_within(&self, x: Value<'b>, (least, greatest): (i64, i64), data_type: DataType) -> Result<Value<'b>> {
        let zero_point = self.zero_point.map(|zero_point| self.spread(zero_point, x)).transpose()?;
        x.div(self.spread(self.scale, x)?)?.round()?.plus(zero_point)?.clamp(least, greatest)?.cast(data_type)
    }
}

/// uint16 numbers less 32768, as the int16 that layers compute with. Where they were just made of those, it gives those.
fn to_signed(x: Value<'_>) -> Result<Value<'_>> {
    if let Some((Layer::Bitcast(_), flipped)) = x.source()
        && let Some((Layer::ElementwiseBinary(layer), operands)) = flipped[0].source()
        && layer.operation == BinaryOperation::BitwiseXor
        && (operands[0].data_type(), operands[0].shape()) == (DataType::I16, x.shape())
        && operands[1].as_float() == Some(i16::MIN.into())
    {
        return Ok(operands[0]);
    }
    x.builder.eagerly(|| flip_sign(x.apply_as(Bitcast::new(), DataType::I16)?))
}

fn flip_sign(x: Value<'_>) -> Result<Value<'_>> {
    x.binary(BinaryOperation::BitwiseXor, i32::from(i16::MIN))
}

/// Whether the result has four bits, and if so whether it has a sign.
fn nibble_sign(op: &Op<'_>) -> Result<Option<bool>> {
    Ok(match op.optional_item(2) {
        Some(Item::Nibbles(zero_point)) => Some(zero_point.is_signed),
        _ => match crate::tensors::element(op.integer("output_dtype", 0)?)? {
            Element::Int4 => Some(true),
            Element::Uint4 => Some(false),
            _ => None,
        },
    })
}

pub fn quantize_linear<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    op.ignore(&["saturate"]);
    supported_if!(op.data_type("precision")?.is_none_or(|asked| asked == DataType::F32), "it divides only in float32");
    let (x, scales) = (op.input(0)?, Scales::of_linear(op)?);
    let Some(is_signed) = nibble_sign(op)? else {
        return scales.quantize(x, op.data_type("output_dtype")?.unwrap_or(DataType::U8));
    };
    // Each number gets a byte.
    op.ignore(&["output_dtype"]);
    let (range, data_type) = if is_signed { ((-8, 7), DataType::I8) } else { ((0, 15), DataType::U8) };
    scales.quantize_within(x.to_f32()?, range, data_type)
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
