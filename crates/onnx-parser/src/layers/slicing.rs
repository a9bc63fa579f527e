//! Operators that cut axes short, or extend them.

use ulna_core::layers::{Pad, PaddingMode, Slice, StridedSlice, Tile};
use ulna_core::{DataType, Dim};
use ulna_import::Result;

use crate::operator::{Op, missing};
use crate::value::{Border, Value, concat, pick};

/// The axes that an operand lists, or else the first `count`.
fn listed_or_first(axes: Option<Value<'_>>, count: usize, rank: usize) -> Result<Vec<Dim>> {
    let axes = match axes {
        Some(axes) => axes.axes(rank)?,
        None => (0..count).map(Dim::from).collect(),
    };
    require!(axes.len() == count && count <= rank, "its lists do not fit {} axes among {rank}", axes.len());
    Ok(axes)
}

pub fn slice<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let mut x = op.input(0)?;
    let list = |name, position| op.list(name, position, 10)?.ok_or_else(|| missing(name))?.numbers();
    let (starts, ends) = (list("starts", 1)?, list("ends", 2)?);
    let axes = listed_or_first(op.list("axes", 3, 10)?, starts.len(), x.rank())?;
    let steps = match op.optional(4)? {
        Some(steps) => steps.numbers()?,
        None => vec![Dim::from(1); axes.len()],
    };
    require!(ends.len() == axes.len() && steps.len() == axes.len(), "its lists differ in length");

    let (mut first, mut sizes, mut strides) = (Vec::new(), Vec::new(), Vec::new());
    for axis in 0..x.rank() {
        let own = |numbers, default: i64| op.builder.settled(pick(&axes, numbers, axis, default));
        let (size, step) = (x.shape()[axis], own(&steps, 1)?);
        // Unlike NumPy's, a backward slice that starts before the axis takes its first element.
        let start = own(&starts, 0)?;
        let start = if step.fixed().is_some_and(|step| step > 0) { start } else { start.max(Dim::from(0) - size) };
        let end = own(&ends, i32::MAX.into())?;
        let [begin, reach] = match step.fixed() {
            Some(0) => return Err("a step is zero".into()),
            Some(step) => {
                let end = Some(end).filter(|end| end.fixed().is_none_or(|end| end < i32::MAX.into()));
                op.builder.with(|importer| importer.strided_part([Some(start), end], step, size))?
            }
            None => {
                x = with_computed_step(x, axis, [start, end, step.clone()])?;
                [0.into(), x.shape()[axis]]
            }
        };
        first.push(begin);
        sizes.push(reach);
        strides.push(step.fixed().unwrap_or(1));
    }
    if sizes != *x.shape() {
        x = x.apply(Slice::sized(first, sizes))?;
    }
    if strides.iter().all(|&stride| stride == 1) {
        return Ok(x);
    }
    let (zeros, all) = (vec![0; strides.len()], (1 << strides.len()) - 1);
    x.apply(StridedSlice::new(zeros.clone(), zeros, strides).begin_mask(all).end_mask(all))
}

fn with_computed_step(x: Value<'_>, axis: usize, [start, end, step]: [Dim; 3]) -> Result<Value<'_>> {
    let (size, is_backward) = (x.size(axis as i64)?, step.clone().less(0));
    let (first, last) = (Dim::from(0) - &is_backward, size.clone() - is_backward);
    let [start, end] = [start, end].map(|at| (at.clone() + at.less(0) * &size).max(&first).min(&last));
    let (start, end) = (x.builder.settled(start)?, x.builder.settled(end)?);
    let count = (Dim::from(0) - (start.clone() - end) / &step).max(0);
    x.gather(axis, x.builder.iota(count, DataType::I64)?.mul(step)?.add(start)?)
}

pub fn split<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    let (x, count) = (op.input(0)?, op.node.outputs.len().max(1));
    let axis = op.axis(x, 0)?;
    require!(op.count("num_outputs", Some(count as i64))? == count, "it does not have \"num_outputs\" results");
    let size = x.size(axis as i64)?;
    let parts = match op.list("split", 1, 13)?.filter(|sizes| !sizes.shape().has_empty_axis()) {
        Some(sizes) => sizes.numbers()?,
        None if op.since(18) => {
            let part = op.builder.settled((size.clone() + (count - 1)) / count)?;
            [vec![part.clone(); count - 1], vec![size - part * (count - 1)]].concat()
        }
        None => vec![op.builder.settled(size / count)?; count],
    };
    require!(parts.len() == count, "it has {count} results, but {} sizes", parts.len());
    x.split(axis, parts)
}

pub fn pad<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let x = op.input(0)?;
    let amounts = op.list("pads", 1, 11)?.ok_or_else(|| missing("pads"))?.numbers()?;
    let (before, after) = amounts.split_at(amounts.len() / 2);
    let axes = listed_or_first(op.optional(3)?, if op.has(3) { after.len() } else { x.rank() }, x.rank())?;
    require!(amounts.len() == 2 * axes.len(), "{} amounts do not fit {} axes", amounts.len(), axes.len());
    let modes = [
        ("constant", None),
        ("edge", Some(Border::Edge)),
        ("reflect", Some(Border::Reflect)),
        ("wrap", Some(Border::Wrap)),
    ];
    let border = op.choice("mode", &modes)?;
    let value = match op.since(11) {
        true => op.non_empty(2)?,
        false => Some(op.builder.scalar(op.float("value", 0.0)?, x.data_type())?),
    };
    let mut margins = Vec::new();
    for axis in 0..x.rank() {
        margins.push(Margins::new(op, [pick(&axes, before, axis, 0), pick(&axes, after, axis, 0)])?);
    }
    match border {
        Some(border) => pad_with_border(x, margins, border),
        None => pad_with_value(x, margins, value),
    }
}

/// What Pad does at the two ends of an axis. A negative amount cuts.
struct Margins {
    amounts: [Dim; 2],
    added: [Dim; 2],
    cut: [Dim; 2],
}

impl Margins {
    fn new(op: &Op<'_>, [before, after]: [Dim; 2]) -> Result<Self> {
        let amounts = [op.builder.settled(before)?, op.builder.settled(after)?];
        let added = [op.builder.at_least_zero(amounts[0].clone())?, op.builder.at_least_zero(amounts[1].clone())?];
        let cut = [0, 1].map(|end| added[end].clone() - &amounts[end]);
        Ok(Self { amounts, added, cut })
    }

    /// The end that is padded while the other one is cut.
    fn end_opposite_a_cut(&self) -> Option<usize> {
        let [before, after] = [0, 1].map(|end| self.amounts[end].fixed().unwrap_or(0).signum());
        match [before, after] {
            [1, -1] => Some(0),
            [-1, 1] => Some(1),
            _ => None,
        }
    }
}

/// Pads first, and then cuts.
fn pad_with_value<'b>(x: Value<'b>, margins: Vec<Margins>, value: Option<Value<'b>>) -> Result<Value<'b>> {
    let mut padding = Vec::new();
    for Margins { added: [before, after], .. } in &margins {
        padding.push([x.builder.size(before)?, x.builder.size(after)?]);
    }
    let mut padded = match value {
        _ if padding.iter().all(|&amounts| amounts == [0; 2]) => x,
        None => x.apply(Pad::sized(padding))?,
        Some(value) => match value.as_float() {
            Some(number) if x.data_type().is_float() => x.apply(Pad::sized(padding).value(number))?,
            _ => x.builder.layer(Pad::sized(padding), &[x, value])?,
        },
    };
    for (axis, Margins { amounts: [before, after], cut: [start, _], .. }) in margins.into_iter().enumerate() {
        padded = padded.slice(axis, start, x.shape()[axis] + before + after)?;
    }
    Ok(padded)
}

/// Cuts first, and then pads with what is left. The layer reflects at most once, and most other borders are a gather.
fn pad_with_border(mut x: Value<'_>, margins: Vec<Margins>, border: Border) -> Result<Value<'_>> {
    let mut padding = vec![[0.into(); 2]; x.rank()];
    for (axis, margins) in margins.into_iter().enumerate() {
        let extent = x.size(axis as i64)?;
        let mut size = extent.clone() - &margins.cut[0] - &margins.cut[1];
        let (mut start, mut added) = (margins.cut[0].clone(), margins.added.clone());
        // A cut that is longer than the axis also takes away from what is added at the other end.
        if let Some(end) = margins.end_opposite_a_cut() {
            added[end] = added[end].clone() + size.clone().min(0);
            (start, size) = (start.min(extent), size.max(0));
        }
        x = x.slice(axis, start, &size)?;
        if added.iter().all(|amount| amount.fixed() == Some(0)) {
            continue;
        }
        let is_long = size.fixed().is_some_and(|size| added.iter().any(|amount| amount.fixed() >= Some(size)));
        let are_fixed = added.iter().all(|amount| amount.fixed().is_some());
        let [before, after] = added;
        if border == Border::Reflect && !is_long {
            padding[axis] = [x.builder.size(before)?, x.builder.size(after)?];
        } else if border == Border::Edge && size.fixed().is_none() && are_fixed {
            x = repeat_edges(x, axis, [before, after])?;
        } else {
            let positions = x.builder.iota(size.clone() + &before + after, DataType::I32)?.sub(before)?;
            x = x.gather(axis, positions.folded_into(size, border)?)?;
        }
    }
    if padding.iter().all(|&amounts| amounts == [0; 2]) {
        return Ok(x);
    }
    x.apply(Pad::sized(padding).mode(PaddingMode::Reflect))
}

/// Pads an axis with copies of its ends. Unlike a gather, this needs no table of positions for each new length.
fn repeat_edges(x: Value<'_>, axis: usize, [before, after]: [Dim; 2]) -> Result<Value<'_>> {
    let mut parts = Vec::new();
    if before.fixed() != Some(0) {
        parts.push(repeat_slice(x, axis, 0.into(), before)?);
    }
    parts.push(x);
    if after.fixed() != Some(0) {
        parts.push(repeat_slice(x, axis, x.size(axis as i64)? - 1, after)?);
    }
    concat(&parts, axis)
}

/// So many copies of the slice at one position of an axis.
fn repeat_slice(x: Value<'_>, axis: usize, position: Dim, count: Dim) -> Result<Value<'_>> {
    let mut multiples = vec![1.into(); x.rank()];
    multiples[axis] = x.builder.size(count)?;
    x.slice(axis, position, 1)?.apply(Tile::sized(multiples))
}

pub fn center_crop_pad<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let (mut x, sizes) = (op.input(0)?, op.input(1)?.numbers()?);
    let axes = op.integers("axes")?.map_or_else(|| (0..x.rank() as i64).collect(), <[i64]>::to_vec);
    require!(axes.len() == sizes.len(), "{} sizes do not fit {} axes", sizes.len(), axes.len());
    for (axis, wanted) in axes.into_iter().zip(sizes) {
        let (own, axis) = (x.size(axis)?, x.axis(axis)?);
        let (excess, lack) = ((own.clone() - &wanted).max(0), (wanted.clone() - own).max(0));
        x = x.pad(axis, [lack.clone() / 2, (lack + 1) / 2], 0.0)?.slice(axis, excess / 2, wanted)?;
    }
    Ok(x)
}
