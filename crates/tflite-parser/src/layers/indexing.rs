use ulna_core::layers::*;
use ulna_core::{DataType, TensorInfo, ValueId};
use ulna_import::Result;

use crate::operator::Op;
use crate::schema::Operator;
use crate::tensors::size;

pub fn gather(op: &mut Op<'_, '_>) -> Result<()> {
    let (axis, batch) =
        op.table.options_as_gather_options().map_or((0, 0), |options| (options.axis(), options.batch_dims()));
    let batch = if batch < 0 { batch + op.shape(1)?.rank() as i32 } else { batch };
    op.emit_first(Gather::new().axis(axis).batch_dims(size(batch)?), 2)
}

/// Operands: indices, table. Of a quantized table, only the rows that are taken become floats.
pub fn embedding_lookup(op: &mut Op<'_, '_>) -> Result<()> {
    let wanted = op.encoding(0)?.data_type;
    if let Some(packed) = op.packed(1)?
        && wanted.is_float()
    {
        return super::blocks::embedding_lookup(op, packed);
    }
    let (indices, table) = (op.input(0)?, op.input(1)?);
    if !wanted.is_float() || op.info(table).data_type() == wanted {
        return op.emit(Gather::new(), &[table, indices]);
    }
    let rows = if op.info(table).is_quantized() {
        dequantized_rows(op, indices)?
    } else {
        op.add(Gather::new(), &[table, indices])?
    };
    require!(op.info(rows).data_type().is_float(), "table {} is neither float nor quantized", op.info(table));
    if op.info(rows).data_type() == wanted { op.finish([rows]) } else { op.emit(Cast::new(), &[rows]) }
}

fn dequantized_rows(op: &mut Op<'_, '_>, indices: ValueId) -> Result<ValueId> {
    let table = op.weights(1, 0)?;
    let info = op.info(table).clone();
    let axis = info.channel_axis();
    supported_if!(
        axis.is_none_or(|axis| axis == 0) && info.rank() > 1,
        "the scales of {info} are not one for each row"
    );
    supported_if!(info.quant_params().zero_point == 0, "table {info} has a zero point");
    let integers = op
        .builder
        .graph
        .constant_value(table)
        .ok_or_else(|| unsupported!("a quantized table must be constant"))?
        .clone();
    let shape = integers.shape();
    let integers = op.builder.graph.constant(integers.reinterpret(TensorInfo::new(shape, info.data_type())?)?);
    let rows = op.add(Gather::new(), &[integers, indices])?;
    let rows = op.cast(rows, DataType::F32)?;
    let dims = [vec![axis.map_or(1, |_| shape[0])], vec![1; info.rank() - 1]].concat();
    let mut scales = op.float_constant(&dims, |row| info.channel_quant_params(row).scale)?;
    if axis.is_some() {
        scales = op.add(Gather::new(), &[scales, indices])?;
    }
    op.binary(BinaryOperation::Mul, rows, scales)
}

/// For each element, how many of the sorted boundaries it has reached: a binary search, with a `Gather` for each bit.
pub fn bucketize(op: &mut Op<'_, '_>) -> Result<()> {
    let boundaries = op.options(Operator::options_as_bucket_options)?.boundaries().unwrap_or_default();
    let count = boundaries.len();
    // Entry `n` is the boundary that `n` buckets lie below. The search may overshoot into the copies of the last.
    let size = (count + 1).next_power_of_two();
    let table =
        op.float_constant(&[size], |at| if count == 0 { 0.0 } else { boundaries.get(at.clamp(1, count) - 1) })?;
    require!(boundaries.iter().is_sorted(), "its boundaries are not sorted");
    let (input, shape) = (op.input(0)?, op.shape(0)?);
    let values = op.cast(input, DataType::F32)?;
    let mut buckets = op.integer_constant(&[], DataType::I32, |_| 0)?;
    for bit in (0..size.ilog2()).rev() {
        let half = op.integer_constant(&[], DataType::I32, |_| 1 << bit)?;
        let candidates = op.binary(BinaryOperation::Add, buckets, half)?;
        let bounds = op.add(Gather::new(), &[table, candidates])?;
        let below = op.add(Comparison::new(ComparisonOperation::Less), &[values, bounds])?;
        buckets = op.add(Select::new(), &[below, buckets, candidates])?;
    }
    let last = op.integer_constant(&[], DataType::I32, |_| count as i64)?;
    let buckets = op.binary(BinaryOperation::Minimum, buckets, last)?;
    let buckets = op.add(BroadcastTo::sized(shape.to_vec()), &[buckets])?;
    op.finish([buckets])
}

/// The coordinates of the elements that are not zero.
pub fn non_zero(op: &mut Op<'_, '_>) -> Result<()> {
    let input = op.stored_numbers(0)?;
    let flags = op.cast(input, DataType::Bool)?;
    let ones = op.cast(flags, DataType::I32)?;
    let count = op.add(Reduce::new(ReduceOperation::Sum), &[ones])?;
    let count = op.builder.numbers(count).and_then(|count| op.builder.size(&count[0]))?;
    op.emit(NonZero::sized(count), &[flags])
}

pub fn unique(op: &mut Op<'_, '_>) -> Result<()> {
    let (input, encodings) = (op.input(0)?, [op.encoding(0)?, op.encoding(1)?, DataType::I32.into()]);
    let results = op.add_node(Unique::new(), &[input], &encodings)?;
    let count = op.builder.numbers(results[2]).and_then(|count| op.builder.sizes(count))?;
    let values = op.add(Slice::sized(vec![0.into()], count), &results[..1])?;
    op.finish([values, results[1]])
}

/// Operands: indices, depth, on, off.
pub fn one_hot(op: &mut Op<'_, '_>) -> Result<()> {
    let [depth] = op.array(1)?;
    let operands = [op.input(0)?, op.input(2)?, op.input(3)?];
    op.emit(
        OneHot::sized(depth).axis(op.table.options_as_one_hot_options().map_or(0, |options| options.axis())),
        &operands,
    )
}

pub fn reverse_sequence(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::options_as_reverse_sequence_options)?;
    op.emit_first(ReverseSequence::new(options.sequence_axis(), options.batch_axis()), 2)
}
