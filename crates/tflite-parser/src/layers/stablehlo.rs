//! The operators of StableHLO that converters leave in a model, for lack of a TFLite operator like them.

use flatbuffers::Vector;
use ulna_core::layers::*;
use ulna_core::{DataType, Dim, Shape, Size, ValueId};
use ulna_import::Result;

use super::window::tap_end;
use crate::model::Kind;
use crate::operator::Op;
use crate::schema::{Builtin, Long, Operator};
use crate::tensors::{long, sizes};

/// Each tap of a window along one axis becomes two layers.
const MOST_TAPS: usize = 256;

/// A list of options that has `count` numbers, or at most so many if it need not be `whole`.
fn numbers(list: Option<Vector<'_, Long>>, count: usize, whole: bool) -> Result<Vec<i64>> {
    let list = list.unwrap_or_default();
    let found = list.len();
    require!(found == count || found < count && !whole, "one of its options has {found} numbers for {count}");
    let short = |number: i64| Ok(i32::try_from(number).map_err(|_| format!("an option is {number}"))?.into());
    list.iter().map(long).map(short).collect()
}

/// What a subgraph makes of its two inputs, or `None` if it gives the second.
fn combination(op: &Op<'_, '_>, subgraph: u32) -> Result<Option<BinaryOperation>> {
    let subgraph = op.builder.model().subgraph(subgraph)?;
    let [inputs, outputs] = [subgraph.inputs(), subgraph.outputs()].map(Option::unwrap_or_default);
    let operators = subgraph.operators().unwrap_or_default();
    supported_if!(inputs.len() == 2 && outputs.len() == 1, "its subgraph does not combine two numbers");
    let Some(operator) = operators.iter().next() else {
        supported_if!(outputs.get(0) == inputs.get(1), "its subgraph ignores the new number");
        return Ok(None);
    };
    let operands = operator.inputs().unwrap_or_default();
    let plain = operators.len() == 1
        && (operands.iter().eq(inputs) || operands.iter().rev().eq(inputs))
        && operator.outputs().unwrap_or_default().iter().eq(outputs);
    Ok(Some(match op.builder.model().kind(operator)? {
        _ if !plain => return Err(unsupported!("its subgraph is not one operator on its two inputs")),
        Kind::Builtin(Builtin::ADD | Builtin::STABLEHLO_ADD) => BinaryOperation::Add,
        Kind::Builtin(Builtin::MUL | Builtin::STABLEHLO_MULTIPLY) => BinaryOperation::Mul,
        Kind::Builtin(Builtin::MAXIMUM | Builtin::STABLEHLO_MAXIMUM) => BinaryOperation::Maximum,
        Kind::Builtin(Builtin::MINIMUM | Builtin::STABLEHLO_MINIMUM) => BinaryOperation::Minimum,
        other => return Err(unsupported!("it cannot combine numbers by {other}")),
    }))
}

/// Operands: input, indices, updates. It is a `ScatterNd` once the indexed axes come first.
pub fn scatter(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::more_options_as_scatter_options)?;
    let [input, indices, updates] = [op.shape(0)?, op.shape(1)?, op.shape(2)?];
    let indexed = sizes(numbers(options.indexed_axes(), input.rank(), false)?)?;
    let dropped = sizes(numbers(options.dropped_axes(), input.rank(), false)?)?;
    let window = sizes(numbers(options.window_axes(), updates.rank(), false)?)?;
    let subscripts = indexed.len() == dropped.len() && indexed.iter().all(|axis| dropped.contains(axis));
    supported_if!(
        subscripts,
        "only whole slices can be scattered, but {indexed:?} are indexed and {dropped:?} dropped"
    );
    supported_if!(options.coordinate_axis() == indices.rank() as i64 - 1, "coordinates must lie along the last axis");

    let others = |axes: &[usize], rank: usize| (0..rank).filter(|axis| !axes.contains(axis)).collect::<Vec<_>>();
    let forth = Transpose::new([indexed.clone(), others(&indexed, input.rank())].concat());
    let [input, indices, slices] = [op.input(0)?, op.input(1)?, op.input(2)?];
    let input = op.add(forth.clone(), &[input])?;
    let slices = op.add(Transpose::new([others(&window, updates.rank()), window].concat()), &[slices])?;
    let function = match combination(op, options.subgraph())? {
        None => ScatterNdFunction::Update,
        Some(BinaryOperation::Add) => ScatterNdFunction::Add,
        Some(BinaryOperation::Mul) => ScatterNdFunction::Mul,
        Some(BinaryOperation::Maximum) => ScatterNdFunction::Max,
        Some(_) => ScatterNdFunction::Min,
    };
    let result = op.add(ScatterNd::sized(function, op.info(input).dims().to_vec()), &[indices, slices, input])?;
    op.emit(forth.inverse(), &[result])
}

/// Operands: input, coordinates. Takes a box at each point, which is moved as far as needed for the box to fit.
///
/// It is one `Gather` of rows, where a row is the inner axes that every box takes whole.
pub fn gather(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::more_options_as_slice_gather_options)?;
    // The options hold the size of a box as numbers, so only the coordinates can have dynamic dimensions.
    let input = op.input(0)?;
    let (shape, points) = (op.builder.fixed_shape(input)?, op.shape(1)?);
    let mut listed = points.to_vec();
    let rank = shape.rank();
    let size = sizes(numbers(options.size(), rank, true)?)?;
    let indexed = sizes(numbers(options.indexed_axes(), rank, false)?)?;
    let dropped = sizes(numbers(options.dropped_axes(), rank, false)?)?;
    let window = sizes(numbers(options.window_axes(), rank, false)?)?;
    let fits = (0..rank).all(|axis| size[axis] <= shape[axis]) && indexed.iter().all(|&axis| axis < rank);
    require!(fits, "boxes of {size:?} along axes {indexed:?} do not fit {shape}");
    let axis = usize::try_from(options.coordinate_axis()).ok().filter(|&axis| axis <= listed.len());
    let axis = axis.ok_or_else(|| format!("coordinates {points} have no axis {}", options.coordinate_axis()))?;
    let outer = Dim::product(&listed[..axis]);
    if axis < listed.len() {
        listed.remove(axis);
    }

    let cut = (0..rank).rposition(|axis| size[axis] < shape[axis]).map_or(0, |axis| axis + 1);
    let (rows, box_rows) = (Shape::new(&shape[..cut])?, Shape::new(&size[..cut])?);
    let (strides, box_strides) = (rows.strides(), box_rows.strides());
    let coordinates = op.input(1)?;
    let coordinates = op.reshape_to(coordinates, [outer, indexed.len().into(), Dim::product(&listed[axis..])])?;
    let data_type = op.info(coordinates).data_type();
    require!(matches!(data_type, DataType::I32 | DataType::I64), "coordinates must be int32 or int64, not {data_type}");
    let column = [indexed.len(), 1];
    let least = op.integer_constant(&column, data_type, |_| 0)?;
    let greatest = op.integer_constant(&column, data_type, |at| (shape[indexed[at]] - size[indexed[at]]) as i64)?;
    let distances =
        op.integer_constant(&column, data_type, |at| strides.get(indexed[at]).copied().unwrap_or(0) as i64)?;
    let coordinates = op.binary(BinaryOperation::Maximum, coordinates, least)?;
    let coordinates = op.binary(BinaryOperation::Minimum, coordinates, greatest)?;
    let terms = op.binary(BinaryOperation::Mul, coordinates, distances)?;
    let starts = op.add(Reduce::new(ReduceOperation::Sum).axes(Some(vec![1])), &[terms])?;
    let starts = op.reshape_to(starts, [Dim::product(&listed), 1.into()])?;
    let offsets = op.integer_constant(&[box_rows.elements()], data_type, |at| {
        (0..cut).map(|axis| at / box_strides[axis] % size[axis] * strides[axis]).sum::<usize>() as i64
    })?;
    let positions = op.binary(BinaryOperation::Add, starts, offsets)?;
    let table = op.reshape_fixed(input, [rows.elements(), shape[cut..].iter().product()])?;
    let boxes = op.add(Gather::new(), &[table, positions])?;

    let kept = (0..rank).filter(|axis| !dropped.contains(axis)).map(|axis| Size::from(size[axis]));
    let dims: Vec<_> = listed.into_iter().chain(kept).collect();
    let destinations = (0..dims.len()).filter(|axis| !window.contains(axis)).chain(window.iter().copied()).collect();
    let boxes = op.reshape(boxes, dims)?;
    op.emit(Permute::new(destinations), &[boxes])
}

/// Operands: input, value.
pub fn pad(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::more_options_as_spreading_options)?;
    let rank = op.shape(0)?.rank();
    let (before, after) = (numbers(options.before(), rank, true)?, numbers(options.after(), rank, true)?);
    let margins = before.into_iter().zip(after).map(<[_; 2]>::from).collect();
    let result = spread(op, 1, margins, &sizes(numbers(options.between(), rank, true)?)?)?;
    op.emit_stored(result)
}

/// Operands: input, the distance between its elements along each axis, the value that goes between them.
pub fn dilate(op: &mut Op<'_, '_>) -> Result<()> {
    let (shape, dilation) = (op.shape(0)?, op.fixed_sizes(1)?);
    let fits = dilation.len() == shape.rank() && dilation.iter().all(|&distance| (1..1 << 31).contains(&distance));
    require!(fits, "dilation {dilation:?} does not suit {shape}");
    let gaps: Vec<_> = dilation.into_iter().map(|distance| distance - 1).collect();
    let result = spread(op, 2, vec![[0; 2]; shape.rank()], &gaps)?;
    op.emit_stored(result)
}

/// Puts copies of the operand at `value` between the elements of the first, and round them. Negative margins crop.
fn spread(op: &mut Op<'_, '_>, value: usize, margins: Vec<[i64; 2]>, between: &[usize]) -> Result<ValueId> {
    let (mut result, value) = (op.input(0)?, op.input(value)?);
    let mut padding = Vec::new();
    let mut kept = Slice::new(Vec::new(), Vec::new());
    for (axis, (&gap, [before, after])) in between.iter().zip(margins).enumerate() {
        let shape = op.info(result).dims();
        let length = shape[axis];
        let mut spread_length = Dim::from(length);
        if gap > 0 && length != 0 {
            // The last element gets a gap too. That one serves as a margin, or is cropped.
            let dims = [Dim::product(&shape[..axis]), length.into(), 1.into(), Dim::product(&shape[axis + 1..])];
            let single = op.reshape_to(result, dims)?;
            let followed = op.add(Pad::new(vec![[0; 2], [0; 2], [0, gap], [0; 2]]), &[single, value])?;
            let mut dims = shape.to_vec();
            dims[axis] = op.builder.size(length * (1 + gap))?;
            result = op.reshape(followed, dims)?;
            spread_length = (length * (1 + gap) - gap).max(0);
        }
        let missing_after = (spread_length.clone() + after - op.info(result).dims()[axis]).max(0);
        padding.push([op.builder.size(before.max(0))?, op.builder.size(missing_after)?]);
        let kept_length = spread_length + before + after;
        require!(kept_length.fixed().is_none_or(|length| length >= 0), "it crops more than there is of {shape}");
        kept.begin.push(op.builder.size((-before).max(0))?);
        kept.size.push(op.builder.size(kept_length)?);
    }
    let padded = op.add(Pad::sized(padding), &[result, value])?;
    op.add(kept, &[padded])
}

/// A list of options that has a number above zero for each axis.
fn positive(list: Option<Vector<'_, Long>>, rank: usize) -> Result<Vec<usize>> {
    let list = sizes(numbers(list, rank, true)?)?;
    require!(!list.contains(&0), "a size, a stride or a dilation is zero");
    Ok(list)
}

/// Operands: input, initial value. The window's taps are combined along one axis after the other.
pub fn reduce_window(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::more_options_as_window_options)?;
    let rank = op.shape(0)?.rank();
    let size = positive(options.size(), rank)?;
    let stride = positive(options.stride(), rank)?;
    let dilation = positive(options.dilation(), rank)?;
    supported_if!(size.iter().all(|&taps| taps <= MOST_TAPS), "its window {size:?} is longer than {MOST_TAPS}");
    supported_if!(op.encoding(0)?.quantization.is_none(), "it cannot be quantized");
    let combine = ElementwiseBinary::new(
        combination(op, options.subgraph())?.ok_or_else(|| unsupported!("its subgraph combines nothing"))?,
    );
    let gaps: Vec<_> = positive(options.input_dilation(), rank)?.into_iter().map(|dilation| dilation - 1).collect();
    let margins = numbers(options.padding(), 2 * rank, true)?.as_chunks().0.to_vec();

    let mut result = spread(op, 1, margins, &gaps)?;
    for axis in (0..rank).filter(|&axis| size[axis] > 1 || stride[axis] > 1) {
        let source = result;
        for tap in 0..size[axis] {
            let mut taps = StridedSlice::new(vec![0; rank], vec![i64::MAX; rank], vec![1; rank]);
            taps.begin[axis] = tap as i64 * dilation[axis] as i64;
            taps.end[axis] = tap_end(tap, size[axis], dilation[axis]);
            taps.stride[axis] = stride[axis] as i64;
            let taps = op.add(taps, &[source])?;
            result = if tap == 0 { taps } else { op.add(combine.clone(), &[result, taps])? };
        }
    }
    let initial = op.input(1)?;
    op.emit(combine, &[result, initial])
}
