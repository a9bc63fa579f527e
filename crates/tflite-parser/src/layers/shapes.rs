//! Operators that read, compute or change only shapes.

use ulna_core::layers::{BroadcastTo, Reshape};
use ulna_core::{DataType, Tensor, TensorInfo};

use crate::error::Result;
use crate::operator::{Op, resolve};
use crate::tensors::sizes;

pub fn shape(op: &mut Op<'_, '_>) -> Result<()> {
    let dims: Vec<_> = op.shape(0)?.iter().map(|&dim| dim as i64).collect();
    op.emit_integers(&[dims.len()], &dims)
}

pub fn rank(op: &mut Op<'_, '_>) -> Result<()> {
    let rank = op.shape(0)?.rank();
    op.emit_integers(&[], &[rank as i64])
}

pub fn broadcast_args(op: &mut Op<'_, '_>) -> Result<()> {
    let (a, b) = (op.integers(0)?, op.integers(1)?);
    let (mut dims, short) = if a.len() < b.len() { (b.clone(), &a) } else { (a.clone(), &b) };
    for (dim, &other) in dims.iter_mut().rev().zip(short.iter().rev()) {
        require!(*dim == other || *dim == 1 || other == 1, "shapes {a:?} and {b:?} do not broadcast");
        *dim = if *dim == 1 { other } else { *dim };
    }
    op.emit_integers(&[dims.len()], &dims)
}

pub fn range(op: &mut Op<'_, '_>) -> Result<()> {
    let mut bounds = Vec::new();
    for position in 0..3 {
        let bound = op.constant(position)?;
        require!(bound.info().elements() == 1, "operand {position} is {}, not one number", bound.info());
        bounds.push((bound.to_f32()[0], bound.to_i64()[0]));
    }
    let float = op.encoding(0)?.data_type == DataType::F32;
    let (start, limit, delta) = (bounds[0], bounds[1], bounds[2]);
    require!(delta.0 != 0.0, "its delta is zero");
    let count = if float {
        f64::from((limit.0 - start.0) / delta.0)
    } else {
        limit.1.saturating_sub(start.1) as f64 / delta.1 as f64
    };
    require!(count >= 0.0, "it has {count} elements");
    let count = count.ceil() as usize;
    op.builder.budget().tensor(&TensorInfo::new([count], op.encoding(0)?)?, 20)?;
    if !float {
        return op.emit_integers(
            &[count],
            &(0..count as i64).map(|at| start.1.wrapping_add(at.wrapping_mul(delta.1))).collect::<Vec<_>>(),
        );
    }
    let values: Vec<_> = std::iter::successors(Some(start.0), |value| Some(value + delta.0)).take(count).collect();
    let values = op.builder.graph.constant(Tensor::from_values([count], &values)?);
    op.finish([values])
}

pub fn fill(op: &mut Op<'_, '_>) -> Result<()> {
    let (layer, value) = (BroadcastTo::new(op.sizes(0)?), op.input(1)?);
    op.emit(layer, &[value])
}

/// The target is the second operand if that is a list, and else among the options.
pub fn reshape(op: &mut Op<'_, '_>) -> Result<()> {
    let is_list = op.optional(1)?.is_some_and(|target| op.info(target).shape().rank() == 1);
    let target = match op.table.options_as_reshape_options() {
        Some(options) if !is_list => {
            let target: Vec<_> = options.shape().into_iter().flatten().map(i64::from).collect();
            // Old files write a scalar's shape so.
            if target == [0] { Vec::new() } else { target }
        }
        _ => op.integers(1)?,
    };
    let shape = op.shape(0)?;
    require!(target.iter().filter(|&&dim| dim == -1).count() <= 1, "shape {target:?} has more than one -1");
    let known = sizes(target.iter().copied().filter(|&dim| dim != -1))?;
    // Where both shapes are empty, the -1 is what makes their other dimensions match.
    let count = |dims: &[usize]| {
        let counted = dims.iter().map(|&dim| if known.contains(&0) { dim.max(1) } else { dim });
        counted.fold(1usize, usize::saturating_mul)
    };
    let dims = target.iter().map(|&dim| if dim == -1 { count(&shape) / count(&known) } else { dim as usize });
    op.emit_first(Reshape::new(dims.collect()), 1)
}

pub fn squeeze(op: &mut Op<'_, '_>) -> Result<()> {
    let shape = op.shape(0)?;
    let listed = op.table.options_as_squeeze_options().and_then(|options| options.axes()).unwrap_or_default();
    let listed = listed.iter().map(|axis| resolve(axis, shape.rank())).collect::<Result<Vec<_>>>()?;
    require!(listed.iter().all(|&axis| shape[axis] == 1), "axes {listed:?} of {shape} are not all of size 1");
    let stays = |&axis: &usize| if listed.is_empty() { shape[axis] != 1 } else { !listed.contains(&axis) };
    op.emit_first(Reshape::new((0..shape.rank()).filter(stays).map(|axis| shape[axis]).collect()), 1)
}

pub fn expand_dims(op: &mut Op<'_, '_>) -> Result<()> {
    let mut dims = op.shape(0)?.to_vec();
    dims.insert(resolve(op.axis(1)?, dims.len() + 1)?, 1);
    op.emit_first(Reshape::new(dims), 1)
}
