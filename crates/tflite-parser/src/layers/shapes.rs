//! Operators that read, compute or change only shapes.

use ulna_core::dynamic::{Sizes, agree, dimensions_of};
use ulna_core::layers::{BroadcastTo, Reshape};
use ulna_core::{Dim, Dims};
use ulna_import::Result;

use crate::operator::{Op, resolve};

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
    let squeezed = if listed.is_empty() { axes_of_size_one(op, shape)? } else { listed };
    let kept = (0..shape.rank()).filter(|axis| !squeezed.contains(axis));
    op.emit_first(Reshape::sized(kept.map(|axis| shape[axis]).collect()), 1)
}

/// These decide a rank. So a dynamic size whose default is 1 must be fixed, and any other is assumed never to be 1.
fn axes_of_size_one(op: &mut Op<'_, '_>, shape: Dims) -> Result<Vec<usize>> {
    let mut assumptions = Vec::new();
    for &size in shape.iter().filter(|size| size.is_dynamic()) {
        let dimensions = dimensions_of(&op.builder.graph);
        op.builder.budget().references(dimensions.entries().len())?;
        if Sizes::new(dimensions).size(size) == Ok(1) {
            op.builder.require_fixed(&[size])?;
        }
        let is_one = Dim::from(size).less(2) - Dim::from(size).less(1);
        assumptions.push([is_one, 0.into()]);
    }
    let name = op.name();
    op.builder.assume_equal(&name, &assumptions)?;
    Ok((0..shape.rank()).filter(|&axis| shape[axis] == 1).collect())
}

pub fn expand_dims(op: &mut Op<'_, '_>) -> Result<()> {
    let mut dims = op.shape(0)?.to_vec();
    dims.insert(resolve(op.axis(1)?, dims.len() + 1)?, 1.into());
    op.emit_first(Reshape::sized(dims), 1)
}
