use ulna_core::layers::{
    BinaryOperation, Cast, Comparison, ComparisonOperation, DynamicSlice, ElementwiseBinary, Gather, OneHot, Reshape,
    ReverseSequence, ScatterNd, ScatterNdFunction, Select, Slice, StridedSlice,
};
use ulna_core::{DataType, Tensor, TensorInfo};

use crate::error::Result;
use crate::operator::Op;
use crate::tensors::size;

pub fn gather(op: &mut Op<'_, '_>) -> Result<()> {
    let (axis, batch) =
        op.table.options_as_gather_options().map_or((0, 0), |options| (options.axis(), options.batch_dims()));
    let batch = if batch < 0 { batch + op.shape(1)?.rank() as i32 } else { batch };
    op.emit_first(Gather::new().axis(axis).batch_dims(size(batch)?), 2)
}

/// Operands: indices, table. Of a quantized table, only the rows that are taken become floats.
pub fn embedding_lookup(op: &mut Op<'_, '_>) -> Result<()> {
    let (indices, table) = (op.input(0)?, op.input(1)?);
    if !op.info(table).is_quantized() || op.encoding(0)?.data_type != DataType::F32 {
        return op.emit(Gather::new(), &[table, indices]);
    }
    let table = op.weights(1, 0)?;
    let info = op.info(table).clone();
    let axis = info.channel_axis();
    require!(
        axis.is_none_or(|axis| axis == 0) && info.shape().rank() > 1,
        "the scales of {info} are not one for each row"
    );
    let plain = op.constant(1)?.clone();
    let plain = match plain.data_type() {
        DataType::I8 => op.builder.graph.constant(plain.reinterpret(TensorInfo::new(info.shape(), DataType::I8)?)?),
        _ => table,
    };
    let rows = op.add(Gather::new(), &[plain, indices])?;
    let rows = op.add_node(Cast::new(), &[rows], &[DataType::F32.into()])?[0];
    let count = axis.map_or(1, |_| info.shape()[0]);
    op.builder.budget().text(count)?;
    let scales: Vec<_> = (0..count).map(|row| info.channel_quant_params(row).scale).collect();
    let dims = [vec![scales.len()], vec![1; info.shape().rank() - 1]].concat();
    let mut scales = op.builder.graph.constant(Tensor::from_values(dims, &scales)?);
    if axis.is_some() {
        scales = op.add(Gather::new(), &[scales, indices])?;
    }
    op.emit(ElementwiseBinary::new(BinaryOperation::Mul), &[rows, scales])
}

/// Updates of the same position add up.
pub fn scatter_nd(op: &mut Op<'_, '_>) -> Result<()> {
    let layer = ScatterNd::new(ScatterNdFunction::Add, op.sizes(2)?);
    op.emit_first(layer, 2)
}

/// Operands: indices, depth, on, off.
pub fn one_hot(op: &mut Op<'_, '_>) -> Result<()> {
    let [depth] = op.array(1)?;
    let operands = [op.input(0)?, op.input(2)?, op.input(3)?];
    op.emit(
        OneHot::new(depth).axis(op.table.options_as_one_hot_options().map_or(0, |options| options.axis())),
        &operands,
    )
}

pub fn reverse_sequence(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(crate::schema::Operator::options_as_reverse_sequence_options)?;
    op.emit_first(ReverseSequence::new(options.sequence_axis(), options.batch_axis()), 2)
}

/// Operands: input, begin, size. A size of -1 reaches the end.
pub fn slice(op: &mut Op<'_, '_>) -> Result<()> {
    let (shape, sizes) = (op.shape(0)?, op.integers(2)?);
    if !op.is_constant(1)? && !sizes.contains(&-1) {
        let layer = DynamicSlice::new(op.sizes(2)?);
        return op.emit_first(layer, 2);
    }
    let begin = op.sizes(1)?;
    require!(
        begin.len() == shape.rank() && sizes.len() == shape.rank(),
        "a box of {sizes:?} at {begin:?} does not fit {shape}"
    );
    let extent =
        |axis: usize| if sizes[axis] == -1 { Ok(shape[axis].saturating_sub(begin[axis])) } else { size(sizes[axis]) };
    let size = (0..shape.rank()).map(extent).collect::<Result<_>>()?;
    op.emit_first(Slice::new(begin, size), 1)
}

/// Operands: input, begin, end, strides.
pub fn strided_slice(op: &mut Op<'_, '_>) -> Result<()> {
    let mut layer = StridedSlice::new(Vec::new(), Vec::new(), op.integers(3)?);
    let options = op.table.options_as_strided_slice_options();
    if let Some(options) = options {
        layer = layer
            .begin_mask(options.begin_mask())
            .end_mask(options.end_mask())
            .shrink_axis_mask(options.shrink_axis_mask());
        layer = layer.ellipsis_mask(options.ellipsis_mask()).new_axis_mask(options.new_axis_mask());
    }
    if !op.is_constant(1)? && only_subscripts(&layer) {
        return subscript(op, &layer);
    }
    (layer.begin, layer.end) = (op.integers(1)?, op.integers(2)?);
    if options.is_some_and(|options| options.relative_end()) {
        layer.end.iter_mut().zip(&layer.begin).for_each(|(end, &begin)| *end = end.saturating_add(begin));
    }
    op.emit_first(layer, 1)
}

/// Whether a slice is like `x[:, i]`: it takes one element of an axis or all of them, so its shape is static.
fn only_subscripts(layer: &StridedSlice) -> bool {
    let settled = (layer.shrink_axis_mask | layer.begin_mask & layer.end_mask).trailing_ones() as usize;
    layer.ellipsis_mask | layer.new_axis_mask == 0
        && settled >= layer.stride.len()
        && layer.stride.iter().all(|&stride| stride == 1)
}

/// Gathers along each subscripted axis, from the last so that the others keep their places.
fn subscript(op: &mut Op<'_, '_>, layer: &StridedSlice) -> Result<()> {
    let mut result = op.input(0)?;
    let shape = op.shape(0)?;
    let begin = op.input(1)?;
    require!(layer.stride.len() <= shape.rank(), "{} axes are sliced, but the input is {shape}", layer.stride.len());
    let begin = op.add_node(Cast::new(), &[begin], &[DataType::I64.into()])?[0];
    for axis in (0..layer.stride.len()).rev().filter(|axis| layer.shrink_axis_mask >> axis & 1 == 1) {
        let zero = op.builder.graph.constant(Tensor::from_values([], &[0i64])?);
        let size = op.builder.graph.constant(Tensor::from_values([], &[shape[axis] as i64])?);
        let index = op.add(Slice::new(vec![axis], vec![1]), &[begin])?;
        let index = op.add(Reshape::new(Vec::new()), &[index])?;
        let negative = op.add(Comparison::new(ComparisonOperation::Less), &[index, zero])?;
        let from_end = op.add(ElementwiseBinary::new(BinaryOperation::Add), &[index, size])?;
        let index = op.add(Select::new(), &[negative, from_end, index])?;
        result = op.add(Gather::new().axis(axis as i32), &[result, index])?;
    }
    op.emit_stored(result)
}
