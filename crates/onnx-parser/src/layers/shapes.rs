//! Operators that read shapes, or give the same elements another one.

use ulna_core::layers::{ChannelShuffle, DepthToSpace, SpaceToDepth, Tile};
use ulna_core::{DataType, Dim};
use ulna_import::Result;

use super::ranks;
use crate::operator::{Op, missing};
use crate::value::{Value, concat, listed, pick, same, without};

pub fn shape<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let dims = op.input(0)?.dims();
    let rank = dims.len() as i64;
    let place = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    op.builder.list(dims.get(place(op.integer("start", 0)?)..place(op.integer("end", rank)?)).unwrap_or_default())
}

pub fn size<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    op.builder.number(Dim::product(&op.input(0)?.shape()), DataType::I64)
}

pub fn reshape<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let (x, mut target) = (op.input(0)?, op.input(1)?.numbers()?);
    if !op.flag("allowzero", false)? {
        copy_zeros(op, &mut target, x.dims())?;
    }
    let shape = x.shape();
    x.reshape_to(&op.builder.with(|importer| importer.reshape_target(shape, &target))?)
}

/// Replaces each 0 in a reshape's target by the operand's own size there.
fn copy_zeros(op: &Op<'_>, target: &mut [Dim], sizes: Vec<Dim>) -> Result<()> {
    let mut assumed = Vec::new();
    for (number, size) in target.iter_mut().zip(sizes) {
        if *number == size {
            continue;
        }
        let exact = same(&*number, 0).select(size, &*number);
        // A dynamic size is assumed not to be 0. With a formula in its place, a -1 beside it would not reduce to a number.
        let is_size = number.fixed().is_none() && op.builder.with(|importer| importer.is_natural(number));
        if is_size && op.context.has_dynamic_inputs {
            assumed.push([exact, number.clone()]);
        } else {
            *number = exact;
        }
    }
    op.builder.assume_equal(&assumed)
}

pub fn flatten<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let x = op.input(0)?;
    let axis = if op.integer("axis", 1)? == x.rank() as i64 { x.rank() } else { op.axis(x, 1)? };
    x.reshape(vec![Dim::product(&x.shape()[..axis]), Dim::product(&x.shape()[axis..])])
}

pub fn squeeze<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let x = op.input(0)?;
    let axes = op.list("axes", 1, 13)?.map_or(Ok(Vec::new()), |axes| axes.axes(x.rank()))?;
    if axes.is_empty() {
        return squeeze_all(op, x);
    }
    let rank = x.rank().checked_sub(axes.len()).ok_or("it lists an axis twice")?;
    x.reshape(without(&x.dims(), &listed(&axes, x.rank()), rank))
}

/// Drops the axes of size 1. One whose size depends on the data stays, unless it is a slice of one position.
fn squeeze_all<'b>(op: &Op<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let mut kept = Vec::new();
    for &size in x.shape().iter() {
        let usual = match ranks::depends_on_data(op, size)? {
            true => op.builder.with(|importer| importer.window_size(size))?,
            false => Some(op.builder.fixed(size)?),
        };
        if usual != Some(1) {
            kept.push(size);
        }
    }
    for (axis, &size) in kept.iter().enumerate().filter(|(_, size)| size.is_dynamic()) {
        let may_be_one = axis == 0 && ranks::may_change_leading_axes(op, &op.node.outputs)?;
        if !may_be_one {
            op.builder.assume([same(size, 1), 0.into()], "no size that depends on the data is 1")?;
        }
    }
    x.reshape_to(&kept)
}

pub fn unsqueeze<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let (x, axes) = (op.input(0)?, op.list("axes", 1, 13)?.ok_or_else(|| missing("axes"))?);
    let rank = x.rank() + op.builder.fixed(Dim::product(&axes.shape()))?;
    let flags = listed(&axes.axes(rank)?, rank);
    let (positions, sizes) = (Vec::from_iter((0..x.rank()).map(Dim::from)), x.dims());
    let mut dims = Vec::new();
    let mut next = Dim::from(0);
    for is_new in flags {
        dims.push(is_new.clone().select(1, pick(&positions, &sizes, &next, 1)));
        next = next + 1 - is_new;
    }
    x.reshape(dims)
}

pub fn transpose<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let x = op.input(0)?;
    x.transpose(op.sizes("perm", x.rank())?.unwrap_or_else(|| (0..x.rank()).rev().collect()))
}

pub fn expand<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let (x, target) = (op.input(0)?, op.input(1)?.numbers()?);
    let rank = x.rank().max(target.len());
    let aligned = |dims: Vec<Dim>| std::iter::repeat_n(Dim::from(1), rank - dims.len()).chain(dims);
    let mut dims = Vec::new();
    for (own, wanted) in aligned(x.dims()).zip(aligned(target)) {
        let fits = own.fixed().zip(wanted.fixed()).is_none_or(|(own, wanted)| own == wanted || own == 1 || wanted == 1);
        require!(fits, "{} does not broadcast to the shape that it is given", x.info());
        dims.push(wanted.broadcast(own));
    }
    x.broadcast(dims)
}

pub fn tile<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    op.input(0)?.apply(Tile::sized(op.builder.sizes(op.input(1)?.numbers()?)?))
}

pub fn concatenate<'b>(op: &Op<'b>, parts: Vec<Value<'b>>) -> Result<Value<'b>> {
    let axis = parts.first().ok_or("it has nothing to join")?.axis(op.required("axis")?)?;
    concat(&parts, axis)
}

/// Whether the channels of a block's pixels are ordered by channel first. The layers order them by pixel.
fn is_channel_major(op: &Op<'_>) -> Result<bool> {
    op.choice("mode", &[("DCR", false), ("CRD", true)])
}

pub fn depth_to_space<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let (mut x, block) = (op.input(0)?.to_channels_last()?, op.count("blocksize", None)?);
    if is_channel_major(op)? {
        x = x.apply(ChannelShuffle::new(op.builder.fixed(x.size(-1)? / block / block)?, -1))?;
    }
    x.apply(DepthToSpace::new(block))?.to_channels_first()
}

pub fn space_to_depth<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let block = op.count("blocksize", None)?;
    let mut x = op.input(0)?.to_channels_last()?.apply(SpaceToDepth::new(block))?;
    if is_channel_major(op)? {
        x = x.apply(ChannelShuffle::new(block.saturating_mul(block), -1))?;
    }
    x.to_channels_first()
}
