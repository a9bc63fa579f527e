use ulna_core::layers::{Concat, Reshape, Splitter, Stack};

use super::lists;
use crate::error::Result;
use crate::operator::{Op, resolve};
use crate::schema::Fused;
use crate::tensors::sizes;

pub fn concat(op: &mut Op<'_, '_>) -> Result<()> {
    let (axis, fused) =
        op.table.options_as_concat_options().map_or((0, Fused::NONE), |options| (options.axis(), options.fused()));
    require!(fused == Fused::NONE, "no activation can be fused into it");
    if let Some(write) = lists::Write::recognize(op, axis)? {
        return write.emit(op);
    }
    // The first and last rounds of an unrolled loop join empty slices.
    let mut parts = op.inputs()?;
    if parts.iter().any(|&part| op.info(part).elements() > 0) {
        parts.retain(|&part| op.info(part).elements() > 0);
    }
    op.emit(Concat::new(axis), &parts)
}

pub fn pack(op: &mut Op<'_, '_>) -> Result<()> {
    let parts = op.inputs()?;
    op.emit(Stack::new(op.table.options_as_pack().map_or(0, |options| options.axis())), &parts)
}

/// Operands: axis, input.
pub fn split(op: &mut Op<'_, '_>) -> Result<()> {
    let input = op.input(1)?;
    let shape = op.shape(1)?;
    let count = op.output_count();
    let axis = resolve(op.axis(0)?, shape.rank())?;
    require!(count > 0 && shape[axis] % count == 0, "axis {axis} of {shape} does not divide into {count} parts");
    op.emit(Splitter::along(&shape, axis, &vec![shape[axis] / count; count]), &[input])
}

/// Operands: input, sizes, axis. A size of -1 takes the rest.
pub fn split_unevenly(op: &mut Op<'_, '_>) -> Result<()> {
    let (shape, mut parts) = (op.shape(0)?, op.integers(1)?);
    let axis = resolve(op.axis(2)?, shape.rank())?;
    let excess = |parts: &[i64]| parts.iter().fold(-(shape[axis] as i64), |sum, &part| sum.saturating_add(part));
    if let Some(rest) = parts.iter().position(|&part| part == -1) {
        parts[rest] = (-1i64).saturating_sub(excess(&parts));
    }
    require!(excess(&parts) == 0, "parts of {parts:?} do not make up axis {axis} of {shape}");
    op.emit_first(Splitter::along(&shape, axis, &sizes(parts)?), 1)
}

pub fn unpack(op: &mut Op<'_, '_>) -> Result<()> {
    let input = op.input(0)?;
    let shape = op.shape(0)?;
    let count = op.output_count();
    let axis = resolve(op.table.options_as_unpack().map_or(0, |options| options.axis()), shape.rank())?;
    require!(shape[axis] == count, "axis {axis} of {shape} does not give {count} results");
    let mut parts = op.add_node(Splitter::along(&shape, axis, &vec![1; count]), &[input], &[])?;
    for (position, part) in parts.iter_mut().enumerate() {
        let layer = Reshape::new([&shape[..axis], &shape[axis + 1..]].concat());
        *part = op.add_node(layer, &[*part], &[op.encoding(position)?])?[0];
    }
    op.finish(parts)
}
