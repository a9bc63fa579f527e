//! Operators that read, compute or change only shapes.

use ulna_core::Dim;
use ulna_core::dynamic::agree;
use ulna_core::layers::{BroadcastTo, Reshape};

use crate::operator::{Op, resolve};
use ulna_import::Result;

pub fn shape(op: &mut Op<'_, '_>) -> Result<()> {
    let dims: Vec<_> = op.shape(0)?.iter().map(|&dim| Dim::from(dim)).collect();
    op.emit_numbers(&[dims.len()], &dims)
}

pub fn rank(op: &mut Op<'_, '_>) -> Result<()> {
    let rank = op.shape(0)?.rank();
    op.emit_numbers(&[], &[rank.into()])
}

pub fn broadcast_args(op: &mut Op<'_, '_>) -> Result<()> {
    let (a, b) = (op.numbers(0)?, op.numbers(1)?);
    let (mut dims, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
    for (dim, other) in dims.iter_mut().rev().zip(short.into_iter().rev()) {
        if let Some((a, b)) = dim.fixed().zip(other.fixed()) {
            require!(a == b || a == 1 || b == 1, "sizes {a} and {b} do not broadcast");
        }
        *dim = dim.clone().broadcast(other);
    }
    op.emit_numbers(&[dims.len()], &dims)
}

pub fn range(op: &mut Op<'_, '_>) -> Result<()> {
    let (name, bounds, data_type) = (op.name(), [op.input(0)?, op.input(1)?, op.input(2)?], op.encoding(0)?.data_type);
    let values = op.builder.range(&name, bounds, data_type)?;
    op.finish([values])
}

pub fn fill(op: &mut Op<'_, '_>) -> Result<()> {
    let (layer, value) = (BroadcastTo::sized(op.sizes(0)?), op.input(1)?);
    op.emit(layer, &[value])
}

/// The target is the second operand if that is a list, and else among the options.
pub fn reshape(op: &mut Op<'_, '_>) -> Result<()> {
    let is_list = op.optional(1)?.is_some_and(|target| op.info(target).rank() == 1);
    let target = match op.table.options_as_reshape_options() {
        Some(options) if !is_list => {
            let target: Vec<_> = options.shape().into_iter().flatten().map(i64::from).collect();
            // Old files write a scalar's shape so.
            if target == [0] { Vec::new() } else { target.into_iter().map(Dim::from).collect() }
        }
        _ => op.numbers(1)?,
    };
    let shape = op.shape(0)?;
    let dims = op.builder.reshape_target(shape, &target)?;
    op.emit_first(Reshape::sized(dims), 1)
}

pub fn squeeze(op: &mut Op<'_, '_>) -> Result<()> {
    let shape = op.shape(0)?;
    let listed = op.table.options_as_squeeze_options().and_then(|options| options.axes()).unwrap_or_default();
    let listed = listed.iter().map(|axis| resolve(axis, shape.rank())).collect::<Result<Vec<_>>>()?;
    require!(listed.iter().all(|&axis| agree(shape[axis], 1)), "axes {listed:?} of {shape} are not all of size 1");
    if listed.is_empty() {
        op.require_fixed_shapes()?;
    }
    let stays = |&axis: &usize| if listed.is_empty() { shape[axis] != 1 } else { !listed.contains(&axis) };
    op.emit_first(Reshape::sized((0..shape.rank()).filter(stays).map(|axis| shape[axis]).collect()), 1)
}

pub fn expand_dims(op: &mut Op<'_, '_>) -> Result<()> {
    let mut dims = op.shape(0)?.to_vec();
    dims.insert(resolve(op.axis(1)?, dims.len() + 1)?, 1.into());
    op.emit_first(Reshape::sized(dims), 1)
}
