//! The operators of StableHLO that PyTorch's converter leaves in a model, for lack of a TFLite operator like them.

use flatbuffers::Vector;
use ulna_core::ValueId;
use ulna_core::layers::*;

use crate::error::Result;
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
    require!(inputs.len() == 2 && outputs.len() == 1, "its subgraph does not combine two numbers");
    let Some(operator) = operators.iter().next() else {
        require!(outputs.get(0) == inputs.get(1), "its subgraph ignores the new number");
        return Ok(None);
    };
    let operands = operator.inputs().unwrap_or_default();
    let plain = operators.len() == 1
        && (operands.iter().eq(inputs) || operands.iter().rev().eq(inputs))
        && operator.outputs().unwrap_or_default().iter().eq(outputs);
    Ok(Some(match op.builder.model().kind(operator)? {
        _ if !plain => return Err("its subgraph is not one operator on its two inputs".into()),
        Kind::Builtin(Builtin::ADD | Builtin::STABLEHLO_ADD) => BinaryOperation::Add,
        Kind::Builtin(Builtin::MUL | Builtin::STABLEHLO_MULTIPLY) => BinaryOperation::Mul,
        Kind::Builtin(Builtin::MAXIMUM | Builtin::STABLEHLO_MAXIMUM) => BinaryOperation::Maximum,
        Kind::Builtin(Builtin::MINIMUM | Builtin::STABLEHLO_MINIMUM) => BinaryOperation::Minimum,
        other => return Err(format!("it cannot combine numbers by {other}").into()),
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
    require!(subscripts, "only whole slices can be scattered, but {indexed:?} are indexed and {dropped:?} dropped");
    require!(options.coordinate_axis() == indices.rank() as i64 - 1, "coordinates must lie along the last axis");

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
    let result = op.add(ScatterNd::new(function, op.info(input).shape().to_vec()), &[indices, slices, input])?;
    op.emit(forth.inverse(), &[result])
}

/// Operands: input, value.
pub fn pad(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::more_options_as_spreading_options)?;
    let rank = op.shape(0)?.rank();
    let (before, after) = (numbers(options.before(), rank, true)?, numbers(options.after(), rank, true)?);
    let margins = before.into_iter().zip(after).map(<[_; 2]>::from).collect();
    let result = spread(op, margins, &sizes(numbers(options.between(), rank, true)?)?)?;
    op.emit_stored(result)
}

/// Puts copies of the second operand between the elements of the first, and round them. Negative margins crop.
fn spread(op: &mut Op<'_, '_>, mut margins: Vec<[i64; 2]>, between: &[usize]) -> Result<ValueId> {
    let (mut result, value) = (op.input(0)?, op.input(1)?);
    for (axis, &gap) in between.iter().enumerate() {
        let shape = op.info(result).shape();
        if gap > 0 && shape[axis] > 0 {
            let [outer, length, inner] = shape.around(axis);
            let single = op.add(Reshape::new(vec![outer, length, 1, inner]), &[result])?;
            let followed = op.add(Pad::new(vec![[0; 2], [0; 2], [0, gap], [0; 2]]), &[single, value])?;
            let mut dims = shape.to_vec();
            dims[axis] = length.saturating_mul(1 + gap);
            result = op.add(Reshape::new(dims), &[followed])?;
            margins[axis][1] -= gap as i64;
        }
    }
    let parts = |sign: i64| margins.iter().map(move |pair| pair.map(|margin| (sign * margin).max(0) as usize));
    let padded = op.add(Pad::new(parts(1).collect()), &[result, value])?;
    let shape = op.info(padded).shape();
    let kept = shape.iter().zip(parts(-1)).map(|(dim, [before, after])| dim.checked_sub(before)?.checked_sub(after));
    let kept = kept.collect::<Option<_>>().ok_or_else(|| format!("it crops more than there is of {shape}"))?;
    op.add(Slice::new(parts(-1).map(|[before, _]| before).collect(), kept), &[padded])
}

/// Operands: input, initial value. The window's taps are combined along one axis after the other.
pub fn reduce_window(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::more_options_as_window_options)?;
    let rank = op.shape(0)?.rank();
    let positive = |list| -> Result<Vec<usize>> {
        let list = sizes(numbers(list, rank, true)?)?;
        require!(!list.contains(&0), "a size, a stride or a dilation is zero");
        Ok(list)
    };
    let (size, stride, dilation) =
        (positive(options.size())?, positive(options.stride())?, positive(options.dilation())?);
    require!(size.iter().all(|&taps| taps <= MOST_TAPS), "its window {size:?} is longer than {MOST_TAPS}");
    require!(op.encoding(0)?.quantization.is_none(), "it cannot be quantized");
    let combine = ElementwiseBinary::new(combination(op, options.subgraph())?.ok_or("its subgraph combines nothing")?);
    let gaps: Vec<_> = positive(options.input_dilation())?.into_iter().map(|dilation| dilation - 1).collect();
    let margins = numbers(options.padding(), 2 * rank, true)?.as_chunks().0.to_vec();

    let mut result = spread(op, margins, &gaps)?;
    for axis in (0..rank).filter(|&axis| size[axis] > 1 || stride[axis] > 1) {
        let (source, shape) = (result, op.info(result).shape());
        let spacing = dilation[axis] as i64;
        let starts = shape[axis] as i64 - (size[axis] as i64 - 1) * spacing;
        require!(starts > 0, "its window {size:?} does not fit {shape}");
        for tap in 0..size[axis] as i64 {
            let ends = shape.iter().map(|&dim| dim as i64).collect();
            let mut taps = StridedSlice::new(vec![0; rank], ends, vec![1; rank]);
            (taps.begin[axis], taps.end[axis], taps.stride[axis]) =
                (tap * spacing, tap * spacing + starts, stride[axis] as i64);
            let taps = op.add(taps, &[source])?;
            result = if tap == 0 { taps } else { op.add(combine.clone(), &[result, taps])? };
        }
    }
    let initial = op.input(1)?;
    op.emit(combine, &[result, initial])
}
