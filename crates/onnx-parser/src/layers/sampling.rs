//! Sampling between pixels: the filters, and the operators that sample at given points.

use ulna_core::layers::WeightedGather;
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

/// The positions that samples are made of, and their weights. Both are `[batch, taps, samples]`.
#[derive(Clone, Copy)]
pub struct Taps<'b> {
    pub positions: Value<'b>,
    pub weights: Value<'b>,
}

impl<'b> Taps<'b> {
    /// The whole positions around exact ones, which are `[batch, 1, samples]`.
    pub fn around(exact: Value<'b>, filter: Filter) -> Result<Self> {
        let (builder, data_type) = (exact.builder, exact.data_type());
        let Filter::Blend(kernel) = filter else {
            let weights = builder.scalar(1.0, data_type)?.broadcast(exact.dims())?;
            return Ok(Self { positions: exact.round()?, weights });
        };
        let offsets = builder.iota(2 * kernel.radius(), data_type)?.sub(kernel.radius() - 1)?;
        let positions = exact.floor()?.add(offsets.along(1, 3)?)?;
        Ok(Self { positions, weights: kernel.weight(exact.sub(positions)?)? })
    }

    /// The same with all positions within an axis. Without a border, what lies beyond its ends is zero.
    pub fn within(self, extent: &Dim, border: Option<Border>) -> Result<Self> {
        let inside = self.positions.folded_into(extent.clone(), border.unwrap_or(Border::Edge))?;
        let weights = match border {
            Some(_) => self.weights,
            None => self.weights.keep_if(inside.equal(self.positions)?, 0)?,
        };
        Ok(Self { positions: inside.cast(DataType::I32)?, weights })
    }

    /// Each tap with each of those along a further, inner axis of some extent.
    pub fn times(self, inner: Self, extent: &Dim) -> Result<Self> {
        let positions = self.positions.mul(extent)?.unsqueeze(2)?.add(inner.positions.unsqueeze(1)?)?;
        let weights = self.weights.unsqueeze(2)?.mul(inner.weights.unsqueeze(1)?)?;
        Ok(Self { positions: positions.merge_axes(1..3)?, weights: weights.merge_axes(1..3)? })
    }

    /// Samples an axis of floats.
    pub fn apply(self, x: Value<'b>, axis: usize) -> Result<Value<'b>> {
        let operands = [x, self.positions.cast(DataType::I32)?, self.weights.cast(x.data_type())?];
        x.builder.layer(WeightedGather::new(axis as i32), &operands)
    }
}

struct GridSampling {
    filter: Filter,
    aligns_corners: bool,
    /// `None` for zeros.
    border: Option<Border>,
}

impl GridSampling {
    fn read(op: &Op<'_>) -> Result<Self> {
        let aligns_corners = op.flag("align_corners", false)?;
        let mirror = if aligns_corners { Border::Reflect } else { Border::Symmetric };
        let borders = [("zeros", None), ("border", Some(Border::Edge)), ("reflection", Some(mirror))];
        Ok(Self {
            filter: Filter::read(op, "linear", -0.75)?,
            aligns_corners,
            border: op.choice("padding_mode", &borders)?,
        })
    }

    /// The taps along one axis, for coordinates that run from -1 to 1 over its extent.
    fn taps<'b>(&self, coordinates: Value<'b>, extent: &Dim) -> Result<Taps<'b>> {
        let unit = coordinates.add(1)?.mul(0.5)?;
        let exact = if self.aligns_corners { unit.mul(extent.clone() - 1)? } else { unit.mul(extent)?.sub(0.5)? };
        Taps::around(exact, self.filter)?.within(extent, self.border)
    }
}

pub fn grid_sample<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let [x, grid] = op.inputs()?;
    let (sampling, rank) = (GridSampling::read(op)?, x.rank());
    require!(rank > 2 && grid.rank() == rank, "{} is no grid for {}", grid.info(), x.info());
    let points = grid.to_float()?.split_axis(rank - 1, dims![rank - 2])?.merge_axes(1..rank - 1)?;
    // A point has its coordinates from the innermost axis outwards.
    let coordinates = points.transpose([0, 2, 1])?;
    let mut taps = sampling.taps(coordinates.slice(1, rank - 3, 1)?, &x.size(2)?)?;
    for axis in 3..rank {
        let extent = x.size(axis as i64)?;
        taps = taps.times(sampling.taps(coordinates.slice(1, rank - 1 - axis, 1)?, &extent)?, &extent)?;
    }
    let pixels = x.to_float()?.to_channels_last()?.merge_axes(1..rank - 1)?;
    let samples = taps.apply(pixels, 1)?.split_axis(1, grid.dims()[1..rank - 1].to_vec())?;
    samples.to_channels_first()?.cast(x.data_type())
}

pub fn affine_grid<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let [matrices, sizes] = op.inputs()?;
    let aligns_corners = op.flag("align_corners", false)?;
    let sizes = sizes.numbers()?;
    require!(matches!(sizes.len(), 4 | 5), "it takes 4 or 5 sizes, not {}", sizes.len());
    let extents = &sizes[2..];
    let mut columns = Vec::new();
    for (axis, extent) in extents.iter().enumerate().rev() {
        let doubled = op.builder.iota(extent, matrices.float_type())?.mul(2)?;
        let shifted =
            if aligns_corners { doubled.div((extent.clone() - 1).max(1))? } else { doubled.add(1)?.div(extent)? };
        columns.push(shifted.sub(1)?.along(axis, extents.len())?.broadcast(extents.to_vec())?.flatten()?);
    }
    let points = stack(&columns, 1)?.pad(1, [0.into(), 1.into()], 1.0)?;
    matrices.in_float(|matrices| points.matmul(matrices, true))?.split_axis(1, extents.to_vec())
}
