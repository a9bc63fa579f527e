//! Weights that are quantized in blocks. They keep their size in the graph.

use ulna_core::layers::{BlockDequantize, BlockFullyConnected};
use ulna_core::{DataType, Dim, Tensor, TensorInfo};
use ulna_import::Result;

use super::quantization::{Scales, integers};
use crate::item::Item;
use crate::operator::Op;
use crate::value::Value;

/// The `accuracy_level` at which inputs may be quantized to 8 bits.
const INT8_ACCURACY: i64 = 4;

fn bits(op: &Op<'_>) -> Result<usize> {
    let bits = op.count("bits", Some(4))?;
    supported_if!(matches!(bits, 2 | 4 | 8), "weights cannot have {bits} bits");
    Ok(bits)
}

/// The first `count` numbers that the bytes along the last axis hold, as unsigned `F32`.
pub fn unpack<'b>(bytes: Value<'b>, bits: usize, count: &Dim) -> Result<Value<'b>> {
    let (last, units) = (bytes.axis(-1)?, Vec::from_iter((0..8).step_by(bits).map(|shift| 0.5_f32.powi(shift))));
    let units = bytes.builder.constant(Tensor::from_values([units.len()], &units)?)?;
    let (shifted, range) = (bytes.to_f32()?.unsqueeze(last + 1)?.mul(units)?.floor()?, 1_i32 << bits);
    shifted.sub(shifted.div(range)?.floor()?.mul(range)?)?.merge_axes(last..last + 2)?.slice(last, 0, count)
}

pub fn matmul<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    op.require_unset(&["weight_prepacked"])?;
    let ([x, weights, scales], bits) = (op.inputs()?, bits(op)?);
    let (k, outputs, block_size) = (op.count("K", None)?, op.count("N", None)?, op.count("block_size", None)?);
    require!(block_size.is_multiple_of(8 / bits), "a block of {block_size} does not fill its bytes");
    let blocks = k.div_ceil(block_size);
    let zero_points = op.optional(3)?.map(|given| match given.data_type() {
        DataType::U8 => {
            unpack(given.reshape(dims![outputs, blocks.div_ceil(8 / bits)])?, bits, &blocks.into())?.cast(DataType::U8)
        }
        _ => given.reshape(dims![outputs, blocks]),
    });
    let zero_points = zero_points.transpose()?;
    let last = x.axis(-1)?;
    let mut x = x.split_axis(last, dims![k])?;
    let mut weights = weights.reshape(dims![outputs, blocks, block_size / (8 / bits)])?;
    let scales = scales.reshape(dims![outputs, blocks])?;
    if let Some(groups) = op.optional(4)? {
        let groups = op.builder.eagerly(|| groups.flatten()?.slice(0, 0, k))?;
        let (Some(order), Some(packed)) = (order_by_group(groups, block_size), weights.constant()) else {
            let floats = dequantize_by_group(weights, bits, scales, zero_points, groups)?;
            return x.dense(floats.cast(x.data_type())?, true, op.optional(5)?);
        };
        weights = reorder(op, &packed, bits, &order)?;
        if !order.is_sorted() {
            x = x.gather(last, op.builder.constant(Tensor::from_values([k], &order)?)?)?;
        }
    }
    let mut operands = vec![x, weights, scales];
    operands.extend(zero_points);
    let layer = BlockFullyConnected::new(bits).quantize_inputs(op.integer("accuracy_level", 0)? == INT8_ACCURACY);
    op.builder.layer(layer, &operands)?.plus(op.optional(5)?)
}

/// The positions along K in the order of their groups, if that makes a block of each group, as GPTQ's `g_idx` does.
fn order_by_group(groups: Value<'_>, block_size: usize) -> Option<Vec<i32>> {
    let groups = groups.constant().filter(|groups| groups.data_type().is_integer())?.to_i64();
    let mut order = Vec::from_iter(0..groups.len() as i32);
    order.sort_by_key(|&position| groups[position as usize]);
    let fills_blocks = order.iter().enumerate().all(|(at, &from)| groups[from as usize] == (at / block_size) as i64);
    fills_blocks.then_some(order)
}

/// Packed weights `[outputs, blocks, bytes]` with their positions along K in another order.
fn reorder<'b>(op: &Op<'b>, packed: &Tensor, bits: usize, order: &[i32]) -> Result<Value<'b>> {
    require!(packed.data_type() == DataType::U8, "weights {} are not bytes", packed.info());
    if order.is_sorted() {
        return op.builder.constant(packed.clone());
    }
    op.builder.budget.tensor(packed.info(), 0)?;
    let mut result = Tensor::zeros(packed.info().clone())?;
    let (row_bytes, mask) = (packed.shape()[1] * packed.shape()[2], u8::MAX >> (8 - bits));
    for (row, old_row) in result.bytes_mut().chunks_mut(row_bytes).zip(packed.bytes().chunks(row_bytes)) {
        for (position, &old_position) in order.iter().enumerate() {
            let (bit, old_bit) = (position * bits, old_position as usize * bits);
            row[bit / 8] |= (old_row[old_bit / 8] >> (old_bit % 8) & mask) << (bit % 8);
        }
    }
    op.builder.constant(result)
}

/// `[outputs, K]` floats, where each position along K has the scale and the zero point of any block.
fn dequantize_by_group<'b>(
    weights: Value<'b>,
    bits: usize,
    scales: Value<'b>,
    zero_points: Option<Value<'b>>,
    groups: Value<'b>,
) -> Result<Value<'b>> {
    let numbers = unpack(weights.merge_axes(1..3)?, bits, &groups.size(0)?)?;
    let centred = match zero_points {
        Some(zero_points) => numbers.sub(zero_points.to_f32()?.gather(1, groups)?)?,
        None => numbers.sub(1_i32 << (bits - 1))?,
    };
    centred.mul(scales.to_f32()?.gather(1, groups)?)
}

/// Dequantizes constant `[K, N]` weights in blocks along K, by a layer from which the optimizer can take them packed.
/// Gives `None` for any other tensor.
pub fn dequantize_weights<'b>(stored: Value<'b>, bits: usize, scales: &Scales<'b>) -> Result<Option<Value<'b>>> {
    let (builder, block_size) = (stored.builder, scales.block_size);
    if block_size == 0 || block_size % 2 == 1 || !matches!(scales.axis, 0 | -2) {
        return Ok(None);
    }
    let Some(numbers) = stored.constant() else { return Ok(None) };
    let [k, outputs] = *numbers.shape() else { return Ok(None) };
    let blocks = k.div_ceil(block_size);
    let mut of_blocks = [scales.scale].into_iter().chain(scales.zero_point);
    let fits = of_blocks.all(|each| each.constant().is_some() && each.shape() == [blocks, outputs]);
    if !fits || !matches!(numbers.data_type(), DataType::I8 | DataType::U8) || numbers.elements() == 0 {
        return Ok(None);
    }

    let offset = if numbers.data_type() == DataType::I8 { 1_u8 << (bits - 1) } else { 0 };
    let per_byte = 8 / bits;
    let info = TensorInfo::new([outputs, blocks, block_size / per_byte], DataType::U8)?;
    builder.budget.tensor(&info, 0)?;
    let mut packed = Tensor::zeros(info)?;
    let (bytes, row_bytes) = (packed.bytes_mut(), blocks * block_size / per_byte);
    for (position, &number) in numbers.bytes().iter().enumerate() {
        let (at, output) = (position / outputs, position % outputs);
        bytes[output * row_bytes + at / per_byte] |= number.wrapping_add(offset) << (at % per_byte * bits);
    }
    // With constants for all its operands, the layer can move into a branch or a loop.
    let mut operands = vec![builder.constant(packed)?, builder.eagerly(|| scales.scale.transpose([1, 0]))?];
    match scales.zero_point {
        Some(given) => operands.push(builder.eagerly(|| unsigned_by_output(given, offset))?),
        None if offset == 0 => operands.push(builder.eagerly(|| builder.zeros(dims![outputs, blocks], DataType::U8))?),
        None => {}
    }
    builder.layer(BlockDequantize::new(bits, k), &operands).map(Some)
}

/// Zero points `[blocks, outputs]` as `[outputs, blocks]`, shifted as their weights are.
fn unsigned_by_output(zero_points: Value<'_>, offset: u8) -> Result<Value<'_>> {
    zero_points.to_f32()?.add(f32::from(offset))?.transpose([1, 0])?.cast(DataType::U8)
}

/// Rows of a table that is quantized along them. Only those that are taken are unpacked.
pub fn gather<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let (bits, block_size, scales) = (bits(op)?, op.count("block_size", Some(128))?, op.input(2)?);
    let (table, signedness) = match op.item(0)? {
        Item::Nibbles(nibbles) => {
            let [rows, width] = *nibbles.shape else { return Err(unsupported!("its table must have two dimensions")) };
            supported_if!(width % 2 == 0 && bits == 4, "its rows must fill their bytes with 4-bit numbers");
            let bytes = Tensor::from_buffer(TensorInfo::new([rows, width / 2], DataType::U8)?, nibbles.bytes.clone())?;
            (op.builder.constant(bytes)?, Some(nibbles.is_signed))
        }
        item => (item.tensor()?, None),
    };
    let ([rows, bytes], [_, blocks]) = (table.sizes()?, scales.sizes()?);
    let axes = [table.axis(op.integer("gather_axis", 0)?)?, table.axis(op.integer("quantize_axis", 1)?)?];
    supported_if!(
        axes == [0, 1] && table.data_type() == DataType::U8,
        "it takes only rows of bytes that are quantized along them"
    );
    let (indices, width, middle) = (op.input(1)?, bytes * (8 / bits), 1_i32 << (bits - 1));
    let taken = indices.flatten()?.counted_from_start(rows.into())?;
    let mut numbers = unpack(table.gather(0, taken)?, bits, &width)?;
    if signedness == Some(true) {
        numbers = numbers.replace_if(numbers.at_least(middle)?, numbers.sub(2 * middle)?)?;
    }
    let spread = |each: Value<'b>| each.to_f32()?.repeat(1, block_size)?.slice(1, 0, &width);
    let centred = match (integers(op, 3)?, signedness) {
        (Some(given), Some(_)) => numbers.sub(spread(given.gather(0, taken)?)?)?,
        (Some(given), None) => numbers.sub(spread(unpack(given.gather(0, taken)?, bits, &blocks.into())?)?)?,
        (None, Some(_)) => numbers,
        (None, None) => numbers.sub(middle)?,
    };
    centred.mul(spread(scales.gather(0, taken)?)?)?.cast(scales.data_type())?.split_axis(0, indices.dims())
}
