//! Sampling between pixels: the filters, and the operators that sample at given points.

use ulna_core::{DataType, Dim};
use ulna_import::Result;

use crate::operator::Op;
use crate::value::{Border, Value, stack};

#[derive(Clone, Copy)]
pub enum Filter {
    Nearest,
    Blend(Kernel),
}

#[derive(Clone, Copy)]
pub enum Kernel {
    Linear,
    /// Keys' cubic, with its slope at a distance of 1.
    Cubic(f32),
}

impl Filter {
    pub fn read(op: &Op<'_>, default: &str, slope: f32) -> Result<Self> {
        match op.text("mode")?.as_deref().unwrap_or(default) {
            "nearest" => Ok(Self::Nearest),
            "linear" | "bilinear" => Ok(Self::Blend(Kernel::Linear)),
            "cubic" | "bicubic" => Ok(Self::Blend(Kernel::Cubic(slope))),
            other => Err(format!("attribute \"mode\" is {other:?}, but must be nearest, linear or cubic").into()),
        }
    }
}

impl Kernel {
    /// The distance from which its weight is zero.
    pub fn radius(self) -> usize {
        if let Self::Linear = self { 1 } else { 2 }
    }

    pub fn weight(self, offset: Value<'_>) -> Result<Value<'_>> {
        let distance = offset.abs()?.min(self.radius())?;
        let Self::Cubic(slope) = self else { return distance.sub_from(1) };
        let near = distance.mul(slope + 2.0)?.sub(slope + 3.0)?.mul(distance.square()?)?.add(1)?;
        let far = distance.sub(1)?.mul(distance.sub(2)?.square()?)?.mul(slope)?;
        near.keep_if(distance.at_most(1)?, far)
    }
}

/// The elements that one corner of each point takes, and their weights.
#[derive(Clone, Copy)]
struct Corner<'b> {
    positions: Value<'b>,
    weights: Value<'b>,
}

pub fn grid_sample<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let ([x, grid], aligns) = (op.inputs()?, op.flag("align_corners", false)?);
    let (filter, mirror) =
        (Filter::read(op, "linear", -0.75)?, if aligns { Border::Reflect } else { Border::Symmetric });
    let border =
        op.choice("padding_mode", &[("zeros", None), ("border", Some(Border::Edge)), ("reflection", Some(mirror))])?;
    let rank = x.rank();
    require!(rank > 2 && grid.rank() == rank, "{} is no grid for {}", grid.info(), x.info());
    let points = grid.to_float()?.split_axis(rank - 1, dims![rank - 2])?.merge_axes(1..rank - 1)?;

    let images = op.builder.iota(x.size(0)?, DataType::I32)?.unsqueeze(1)?;
    let mut corners = vec![Corner { positions: images, weights: op.builder.scalar(1.0, points.data_type())? }];
    for axis in 2..rank {
        let (extent, unit) = (x.size(axis as i64)?, points.index(2, rank - 1 - axis)?.add(1)?.mul(0.5)?);
        let exact = if aligns { unit.mul(extent.clone() - 1)? } else { unit.mul(&extent)?.sub(0.5)? };
        let mut next = Vec::new();
        for Corner { positions, mut weights } in neighbours(exact, filter)? {
            if border.is_none() {
                weights = weights.keep_if(positions.is_within(&extent)?, 0)?;
            }
            let inside = positions.folded_into(extent.clone(), border.unwrap_or(Border::Edge))?.cast(DataType::I32)?;
            for corner in &corners {
                let positions = corner.positions.mul(&extent)?.add(inside)?;
                next.push(Corner { positions, weights: corner.weights.mul(weights)? });
            }
        }
        corners = next;
    }
    let result = x.to_channels_last()?.merge_axes(0..rank - 1)?.in_float(|pixels| {
        let term = |corner: &Corner<'b>| {
            pixels.gather(0, corner.positions)?.mul(corner.weights.cast(pixels.data_type())?.unsqueeze(2)?)
        };
        corners[1..].iter().try_fold(term(&corners[0])?, |sum, corner| sum.add(term(corner)?))
    })?;
    result.split_axis(1, grid.dims()[1..rank - 1].to_vec())?.to_channels_first()
}

/// The whole positions around some exact ones.
fn neighbours(exact: Value<'_>, filter: Filter) -> Result<Vec<Corner<'_>>> {
    let Filter::Blend(kernel) = filter else {
        let weights = exact.builder.scalar(1.0, exact.data_type())?.broadcast(exact.dims())?;
        return Ok(vec![Corner { positions: exact.round()?, weights }]);
    };
    let (before, radius) = (exact.floor()?, kernel.radius() as i32);
    let corner = |offset: i32| {
        let positions = before.add(offset)?;
        Ok(Corner { positions, weights: kernel.weight(exact.sub(positions)?)? })
    };
    (1 - radius..=radius).map(corner).collect()
}

pub fn affine_grid<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let ([matrices, sizes], aligns) = (op.inputs()?, op.flag("align_corners", false)?);
    let sizes = sizes.numbers()?;
    require!(matches!(sizes.len(), 4 | 5), "it takes 4 or 5 sizes, not {}", sizes.len());
    let extents = &sizes[2..];
    let coordinate = |axis: usize| {
        let (extent, doubled) = (&extents[axis], op.builder.iota(&extents[axis], matrices.float_type())?.mul(2)?);
        let shifted = if aligns { doubled.div((extent.clone() - 1).max(1))? } else { doubled.add(1)?.div(extent)? };
        shifted.sub(1)?.along(axis, extents.len())?.broadcast(extents.to_vec())?.flatten()
    };
    let points = stack(&(0..extents.len()).rev().map(coordinate).collect::<Result<Vec<_>>>()?, 1)?;
    let points = points.pad(1, [Dim::from(0), 1.into()], 1.0)?;
    matrices.in_float(|matrices| points.matmul(matrices, true))?.split_axis(1, extents.to_vec())
}
