//! Operators that write values into a larger tensor: by index, by segment or along a diagonal.

use ulna_core::dynamic::all_agree;
use ulna_core::layers::*;
use ulna_core::{DataType, Dim, Size, Tensor, ValueId};
use ulna_import::Result;

use crate::operator::Op;

/// Updates of the same position add up.
pub fn scatter_nd(op: &mut Op<'_, '_>) -> Result<()> {
    let layer = ScatterNd::sized(ScatterNdFunction::Add, op.sizes(2)?);
    op.emit_first(layer, 2)
}

/// Operands: indices, the result's shape, one value for each index or for all, the value of all other elements.
pub fn sparse_to_dense(op: &mut Op<'_, '_>) -> Result<()> {
    let (indices, shape) = (op.input(0)?, op.sizes(1)?);
    let count = op.info(indices).dims().first().copied().unwrap_or(1.into());
    let coordinates = op.reshape(indices, [count, shape.len().into()])?;
    let (values, default) = (op.stored_numbers(2)?, op.stored_numbers(3)?);
    let values = op.add(BroadcastTo::sized(vec![count]), &[values])?;
    let default = op.reshape(default, [])?;
    let background = op.add(BroadcastTo::sized(shape.clone()), &[default])?;
    let dense = op.add(ScatterNd::sized(ScatterNdFunction::Update, shape), &[coordinates, values, background])?;
    op.emit_stored(dense)
}

/// Operands: data, the segment of each of its slices, the number of segments. A negative segment drops its slice.
pub fn unsorted_segments(op: &mut Op<'_, '_>, function: ScatterNdFunction) -> Result<()> {
    let [count] = op.array(2)?;
    reduce_segments(op, function, count)
}

/// Operands: data, the segment of each of its rows, in rising order. The last of those tells how many there are.
pub fn segment_sum(op: &mut Op<'_, '_>) -> Result<()> {
    let segments = op.input(1)?;
    require!(op.shape(1)?.rank() == 1, "segments {} are no list", op.info(segments));
    let none = op.integer_constant(&[1], op.info(segments).data_type(), |_| -1)?;
    let listed = op.add(Concat::new(0), &[none, segments])?;
    let last = op.add(Reduce::new(ReduceOperation::Max), &[listed])?;
    let count = op.builder.numbers(last).and_then(|last| op.builder.size(last[0].clone() + 1))?;
    reduce_segments(op, ScatterNdFunction::Add, count)
}

fn reduce_segments(op: &mut Op<'_, '_>, function: ScatterNdFunction, count: Size) -> Result<()> {
    let (data, segments) = (op.input(0)?, op.input(1)?);
    let (info, listed) = (op.info(data).clone(), op.shape(1)?);
    let slice = match info.dims().split_at_checked(listed.rank()) {
        Some((leading, slice)) if all_agree(leading, &listed) => slice.to_vec(),
        _ => return Err(format!("segments {listed} are not the leading dimensions of {info}").into()),
    };
    let shape = [&[count], &slice[..]].concat();
    if count == 0 {
        return op.emit(Fill::sized(shape), &[]);
    }
    let (least, greatest) = info.data_type().limits();
    let (float, integer) = match function {
        ScatterNdFunction::Max => (f32::MIN, least),
        ScatterNdFunction::Min => (f32::MAX, greatest),
        ScatterNdFunction::Mul => (1.0, 1),
        _ => (0.0, 0),
    };
    let identity = match info.data_type() {
        DataType::F32 => op.float_constant(&[], |_| float)?,
        data_type @ (DataType::I32 | DataType::I64) => op.integer_constant(&[], data_type, |_| integer)?,
        _ => return Err(unsupported!("data must be float32, int32 or int64, but is {info}")),
    };

    // A dropped slice becomes the identity, and goes to segment 0.
    let (rows, length) = (op.builder.size(Dim::product(&listed))?, op.builder.size(Dim::product(&slice))?);
    let (segments, slices) = (op.reshape(segments, [rows, 1.into()])?, op.reshape(data, [rows, length])?);
    let zero = op.integer_constant(&[], op.info(segments).data_type(), |_| 0)?;
    let dropped = op.add(Comparison::new(ComparisonOperation::Less), &[segments, zero])?;
    let slices = op.add(Select::new(), &[dropped, identity, slices])?;
    let segments = op.binary(BinaryOperation::Maximum, segments, zero)?;
    let flat = vec![count, length];
    let start = op.add(BroadcastTo::sized(flat.clone()), &[identity])?;
    let reduced = op.add(ScatterNd::sized(function, flat), &[segments, slices, start])?;
    op.emit(Reshape::sized(shape), &[reduced])
}

/// Makes the last axis the diagonal of square matrices of zeros.
pub fn matrix_diagonal(op: &mut Op<'_, '_>) -> Result<()> {
    let (diagonal, shape) = (op.input(0)?, op.shape(0)?);
    let side = *shape.last().ok_or("a scalar is no diagonal")?;
    let zero = Tensor::from_f32(op.info(diagonal).with_shape([])?, &[0.0])?;
    let zero = op.builder.graph.constant(zero);
    let columns = op.reshape(diagonal, [&shape[..], &[1.into()]].concat())?;
    emit_on_diagonal(op, [side, side], columns, zero)
}

/// Operands: matrices, their new diagonals.
pub fn set_matrix_diagonal(op: &mut Op<'_, '_>) -> Result<()> {
    let (matrices, mut diagonal) = (op.input(0)?, op.input(1)?);
    let (shape, given) = (op.shape(0)?, op.shape(1)?);
    let (batch, &[rows, columns]) = shape.split_last_chunk().ok_or_else(|| format!("{shape} holds no matrices"))?;
    let length = op.builder.size(Dim::from(rows).min(columns))?;
    let expected = [batch, &[length]].concat();
    require!(all_agree(&given, &expected), "diagonals {given} do not fit matrices {shape}");
    for (axis, &size) in expected.iter().enumerate() {
        diagonal = op.with_size(diagonal, axis, size)?;
    }
    // As a column, the diagonal needs an entry for each row.
    if length != rows {
        let mut margins = vec![[0.into(); 2]; expected.len()];
        margins[batch.len()][1] = op.builder.size(rows - length)?;
        diagonal = op.add(Pad::sized(margins), &[diagonal])?;
    }
    let column = op.reshape(diagonal, [batch, &[rows, 1.into()]].concat())?;
    emit_on_diagonal(op, [rows, columns], column, matrices)
}

/// Emits matrices that have `on` on their diagonals and `off` elsewhere. Both broadcast.
fn emit_on_diagonal(op: &mut Op<'_, '_>, [rows, columns]: [Size; 2], on: ValueId, off: ValueId) -> Result<()> {
    let row_numbers = op.multiples(1, rows)?;
    let row_numbers = op.reshape(row_numbers, [rows, 1.into()])?;
    let column_numbers = op.multiples(1, columns)?;
    let mask = op.add(Comparison::new(ComparisonOperation::Equal), &[row_numbers, column_numbers])?;
    op.emit(Select::new(), &[mask, on, off])
}
