use ulna_core::Size;
use ulna_core::layers::{Concat, Reshape, Stack};
use ulna_import::Result;

use super::lists;
use crate::operator::{Op, resolve};
use crate::schema::Fused;

pub fn concat(op: &mut Op<'_, '_>) -> Result<()> {
    let (axis, fused) =
        op.table.options_as_concat_options().map_or((0, Fused::NONE), |options| (options.axis(), options.fused()));
    supported_if!(fused == Fused::NONE, "no activation can be fused into it");
    if let Some(write) = lists::Write::recognize(op, axis)? {
        return write.emit(op);
    }
    // The first and last rounds of an unrolled loop join empty slices.
    let mut parts = op.inputs()?;
    if parts.iter().any(|&part| op.info(part).fixed_elements() != Some(0)) {
        parts.retain(|&part| op.info(part).fixed_elements() != Some(0));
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
    let divides = count > 0 && (shape[axis] % count).fixed().is_none_or(|rest| rest == 0);
    require!(divides, "axis {axis} of {shape} does not divide into {count} parts");
    let part = op.builder.size(shape[axis] / count)?;
    let input = op.with_size(input, axis, part * count)?;
    let layer = op.builder.splitter(shape, axis, &vec![part; count])?;
    op.emit(layer, &[input])
}

/// Operands: input, sizes, axis. A size of -1 takes the rest.
pub fn split_unevenly(op: &mut Op<'_, '_>) -> Result<()> {
    let (mut input, shape, mut parts) = (op.input(0)?, op.shape(0)?, op.numbers(1)?);
    let axis = resolve(op.axis(2)?, shape.rank())?;
    let rest = parts.iter().position(|part| part.fixed() == Some(-1));
    let mut total = Size::from(0);
    for (_, part) in parts.iter().enumerate().filter(|&(at, _)| Some(at) != rest) {
        total = op.builder.size(total + part)?;
    }
    match rest {
        Some(rest) => parts[rest] = shape[axis] - total,
        None => input = op.with_size(input, axis, total).map_err(|reason| reason.within("its parts do not add up"))?,
    }
    let layer = op.builder.sizes(parts).and_then(|parts| op.builder.splitter(shape, axis, &parts))?;
    op.emit(layer, &[input])
}

pub fn unpack(op: &mut Op<'_, '_>) -> Result<()> {
    let input = op.input(0)?;
    let shape = op.shape(0)?;
    let count = op.output_count();
    let axis = resolve(op.table.options_as_unpack().map_or(0, |options| options.axis()), shape.rank())?;
    let input = op.with_size(input, axis, count)?;
    let layer = op.builder.splitter(shape, axis, &vec![1.into(); count])?;
    let mut parts = op.add_node(layer, &[input], &[])?;
    for (position, part) in parts.iter_mut().enumerate() {
        let layer = Reshape::sized([&shape[..axis], &shape[axis + 1..]].concat());
        *part = op.add_node(layer, &[*part], &[op.encoding(position)?])?[0];
    }
    op.finish(parts)
}
