//! Resize: by the layer where that samples the same points, and else axis by axis.

use ulna_core::layers::{self, ResizeMethod, UnaryOperation};
use ulna_core::{DataType, Dim, Tensor};
use ulna_import::Result;

use super::sampling::{Filter, Kernel, Taps};
use crate::operator::{Op, missing};
use crate::value::{Value, same};

/// A scale that is a fraction with this denominator gives a size by integer arithmetic alone.
const SCALE_DENOMINATOR: i32 = 256;

/// A position within this distance of a half counts as one, as in ONNX Runtime. Dividing by a rounded scale moves it.
const TIE_TOLERANCE: f32 = 1e-6;

/// Where a position of the result lies in the input.
#[derive(Clone, Copy, PartialEq)]
enum Mapping {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    TfHalfPixel,
    Crop,
}

#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
    /// Up where an axis shrinks, and else down: that of the opsets before 11.
    Legacy,
}

struct Sampling {
    filter: Filter,
    mapping: Mapping,
    rounding: Rounding,
    antialias: bool,
    excludes_outside: bool,
    extrapolation: f32,
}

/// What becomes of one axis.
struct Stretch<'b> {
    axis: usize,
    size: Dim,
    /// A scalar. It need not be the ratio of the sizes.
    scale: Value<'b>,
    /// Whether it is that ratio.
    is_exact: bool,
    /// The start and the end of what is cropped, from 0 to 1.
    region: Option<[Value<'b>; 2]>,
}

pub fn upsample<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let scales = match op.floats("scales")? {
        Some(scales) => op.builder.constant(Tensor::from_values([scales.len()], scales)?)?,
        None => op.input(1)?,
    };
    let (x, filter) = (op.input(0)?, Filter::read(op, "nearest", -0.75)?);
    let (mapping, rounding) = (Mapping::Asymmetric, Rounding::Legacy);
    let sampling =
        Sampling { filter, mapping, rounding, antialias: false, excludes_outside: false, extrapolation: 0.0 };
    sampling.apply(x, by_scales(x, &Vec::from_iter(0..x.rank()), scales)?)
}

pub fn resize<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    if !op.since(11) {
        return upsample(op);
    }
    let (x, sampling) = (op.input(0)?, Sampling::read(op)?);
    let axes = match op.integers("axes")?.filter(|axes| !axes.is_empty()) {
        Some(axes) => axes.iter().map(|&axis| x.axis(axis)).collect::<Result<_>>()?,
        None => Vec::from_iter(0..x.rank()),
    };
    let policies = [("stretch", None), ("not_larger", Some(false)), ("not_smaller", Some(true))];
    let policy = op.choice("keep_aspect_ratio_policy", &policies)?;
    let mut stretches = match (op.non_empty(2)?, op.non_empty(3)?) {
        (Some(scales), None) => by_scales(x, &axes, scales)?,
        (None, Some(sizes)) => by_sizes(x, &axes, sizes.numbers()?, policy)?,
        _ => return Err("it must have either scales or sizes".into()),
    };
    let region = op.non_empty(1)?;
    if sampling.mapping == Mapping::Crop {
        let region = region.ok_or_else(|| missing("roi"))?.to_f32()?.reshape(dims![2 * axes.len()])?;
        for (at, stretch) in stretches.iter_mut().enumerate() {
            stretch.region = Some([region.element(at)?, region.element(axes.len() + at)?]);
        }
    }
    sampling.apply(x, stretches)
}

fn by_scales<'b>(x: Value<'b>, axes: &[usize], scales: Value<'b>) -> Result<Vec<Stretch<'b>>> {
    let scales = scales.reshape(dims![axes.len()])?;
    let mut stretches = Vec::new();
    for (at, &axis) in axes.iter().enumerate() {
        let (scale, extent) = (scales.element(at)?.to_f32()?, x.size(axis as i64)?);
        let known = scale.as_float();
        require!(known.is_none_or(|scale| scale > 0.0 && scale.is_finite()), "a scale is not positive");
        let size = match known.map(|scale| (scale, scale * SCALE_DENOMINATOR as f32)) {
            Some((whole, _)) if whole.fract() == 0.0 => extent.clone() * whole as i64,
            Some((_, parts)) if parts.fract() == 0.0 => extent.clone() * parts as i64 / SCALE_DENOMINATOR,
            _ => scale.mul(&extent)?.cast(DataType::I64)?.number()?,
        };
        let is_exact = known.is_some_and(|scale| (scale * extent.fixed().unwrap_or(1) as f32).fract() == 0.0);
        stretches.push(Stretch { axis, size, scale, is_exact, region: None });
    }
    Ok(stretches)
}

/// With `covers`, all axes get one scale: the greatest that is asked for if it is true, and else the least.
fn by_sizes<'b>(x: Value<'b>, axes: &[usize], sizes: Vec<Dim>, covers: Option<bool>) -> Result<Vec<Stretch<'b>>> {
    require!(sizes.len() == axes.len(), "{} sizes do not fit {} axes", sizes.len(), axes.len());
    let mut stretches = Vec::new();
    for (&axis, size) in axes.iter().zip(sizes) {
        let extent = x.size(axis as i64)?;
        let scale = match size == extent {
            true => x.builder.scalar(1.0, DataType::F32)?,
            false => x.builder.number(&size, DataType::F32)?.div(extent)?,
        };
        stretches.push(Stretch { axis, size, scale, is_exact: true, region: None });
    }
    if let (Some(covers), [first, others @ ..]) = (covers, &stretches[..]) {
        let mut scale = first.scale;
        for other in others {
            scale = if covers { scale.max(other.scale)? } else { scale.min(other.scale)? };
        }
        for stretch in &mut stretches {
            let size = scale.mul(x.size(stretch.axis as i64)?)?.add(0.5)?.cast(DataType::I64)?.number()?;
            *stretch = Stretch { size, scale, is_exact: false, ..*stretch };
        }
    }
    Ok(stretches)
}

/// 1 if nothing is cropped and no size changes, and else 0.
fn keeps_all_sizes(x: Value<'_>, stretches: &[Stretch<'_>]) -> Dim {
    let mut all = Dim::from(1);
    for Stretch { axis, size, region, .. } in stretches {
        let extent = Dim::from(x.shape()[*axis]);
        all = all * if region.is_some() { 0.into() } else { same(size, extent) };
    }
    all
}

impl Sampling {
    fn read(op: &Op<'_>) -> Result<Self> {
        let mappings = [
            ("half_pixel", Mapping::HalfPixel),
            ("half_pixel_symmetric", Mapping::HalfPixelSymmetric),
            ("pytorch_half_pixel", Mapping::PytorchHalfPixel),
            ("align_corners", Mapping::AlignCorners),
            ("asymmetric", Mapping::Asymmetric),
            ("tf_half_pixel_for_nn", Mapping::TfHalfPixel),
            ("tf_crop_and_resize", Mapping::Crop),
        ];
        let roundings = [
            ("round_prefer_floor", Rounding::HalfDown),
            ("round_prefer_ceil", Rounding::HalfUp),
            ("floor", Rounding::Down),
            ("ceil", Rounding::Up),
        ];
        Ok(Self {
            filter: Filter::read(op, "nearest", op.float("cubic_coeff_a", -0.75)?)?,
            mapping: op.choice("coordinate_transformation_mode", &mappings)?,
            rounding: op.choice("nearest_mode", &roundings)?,
            antialias: op.flag("antialias", false)?,
            excludes_outside: op.flag("exclude_outside", false)?,
            extrapolation: op.float("extrapolation_value", 0.0)?,
        })
    }

    fn apply<'b>(&self, x: Value<'b>, mut stretches: Vec<Stretch<'b>>) -> Result<Value<'b>> {
        stretches.retain(|stretch| stretch.scale.as_float() != Some(1.0) || stretch.region.is_some());
        stretches.sort_by_key(|stretch| stretch.axis);
        // If no size changes, ONNX Runtime copies, whatever the scales.
        let is_copy = x.builder.settled(keeps_all_sizes(x, &stretches))?;
        if is_copy.fixed() == Some(1) {
            return Ok(x);
        }
        if let Some(layer) = self.as_layer(x, &stretches)? {
            return x.to_channels_last()?.apply(layer)?.to_channels_first();
        }
        let is_blend = matches!(self.filter, Filter::Blend(_));
        let blends_integers = is_blend && !x.data_type().is_float();
        // ONNX Runtime's antialiasing rounds integers after each axis, from the last one on. Its plain blends truncate.
        let rounds = blends_integers && self.antialias;
        // The last axis is the slowest to resample, so it is best done while the tensor is smallest.
        let enlarges = stretches.iter().all(|stretch| stretch.scale.as_float().is_some_and(|scale| scale > 1.0));
        if rounds || enlarges && !blends_integers {
            stretches.reverse();
        }
        let (least, greatest) = x.data_type().limits();
        let mut result = if is_blend { x.to_float()? } else { x };
        for stretch in &stretches {
            result = self.along(result, stretch, &is_copy)?;
            if rounds {
                result = result.add(0.5)?.floor()?.clamp(least, greatest)?;
            }
        }
        if blends_integers && !rounds {
            result = result.clamp(least, greatest)?;
        }
        result.cast(x.data_type())
    }

    fn as_layer(&self, x: Value<'_>, stretches: &[Stretch<'_>]) -> Result<Option<layers::Resize>> {
        use {Mapping::*, Rounding::*};
        let repeats =
            stretches.iter().all(|stretch| stretch.scale.as_float().is_some_and(|scale| scale.fract() == 0.0));
        let has_several = repeats || stretches.iter().all(|stretch| stretch.size.fixed().is_some_and(|size| size > 1));
        let suits = x.rank() == 4 && x.data_type() != DataType::F64;
        if !suits
            || !stretches.iter().all(|stretch| stretch.axis >= 2 && (stretch.is_exact || self.mapping == AlignCorners))
        {
            return Ok(None);
        }
        let mut size = [x.shape()[2], x.shape()[3]];
        for stretch in stretches {
            size[stretch.axis - 2] = x.builder.size(&stretch.size)?;
        }
        let layer = |method| layers::Resize::sized(method, size);
        Ok(match (self.filter, self.mapping, self.rounding) {
            // Where each pixel is only repeated, sampling at the centres keeps clear of rounding errors.
            (Filter::Nearest, Asymmetric | TfHalfPixel, Down | Legacy)
            | (Filter::Nearest, HalfPixel | HalfPixelSymmetric | PytorchHalfPixel, HalfDown | HalfUp) => {
                repeats.then(|| layer(ResizeMethod::NearestNeighbor).half_pixel_centers(true))
            }
            (Filter::Blend(Kernel::Linear), mapping, _) if x.data_type().is_float() && (repeats || !self.antialias) => {
                let layer = layer(ResizeMethod::Bilinear);
                match mapping {
                    Asymmetric => Some(layer),
                    AlignCorners => Some(layer.align_corners(true)),
                    HalfPixel | HalfPixelSymmetric => Some(layer.half_pixel_centers(true)),
                    PytorchHalfPixel => has_several.then(|| layer.half_pixel_centers(true)),
                    TfHalfPixel | Crop => None,
                }
            }
            _ => None,
        })
    }

    /// Where each position of the result lies along an axis of the input.
    fn positions<'b>(&self, extent: &Dim, Stretch { size, scale, region, .. }: &Stretch<'b>) -> Result<Value<'b>> {
        let own = scale.builder.iota(size, DataType::F32)?;
        let (last, gaps) = (extent.clone() - 1, (size.clone() - 1).max(1));
        let centred = || own.add(0.5)?.div(*scale)?.sub(0.5);
        match (self.mapping, *region) {
            (_, Some([start, end])) => {
                // A single sample lies in the middle.
                let steps = own.add(scale.builder.number(size.clone().less(2), DataType::F32)?.mul(0.5)?)?;
                steps.mul(end.sub(start)?)?.mul(&last)?.div(gaps)?.add(start.mul(last)?)
            }
            (Mapping::HalfPixel, _) => centred(),
            (Mapping::HalfPixelSymmetric, _) => {
                // ONNX Runtime rounds in these places, which decides the ties.
                let covered = scale.builder.number(size, DataType::F32)?.div(scale.mul(extent)?)?;
                let offset = covered.sub_from(1)?.mul(extent)?.mul(0.5)?.cast(DataType::F64)?;
                let centres = own.cast(DataType::F64)?.add(0.5)?.div(scale.cast(DataType::F64)?)?;
                centres.add(offset)?.sub(0.5)?.to_f32()
            }
            (Mapping::PytorchHalfPixel, _) => centred()?.mul(Dim::from(1).less(size)),
            (Mapping::AlignCorners, _) => own.mul(last)?.div(gaps),
            (Mapping::TfHalfPixel, _) => own.add(0.5)?.div(*scale),
            (Mapping::Asymmetric | Mapping::Crop, _) => own.div(*scale),
        }
    }

    /// Resamples one axis. `is_copy` is 1 at the input sizes for which the operator only copies, and else 0.
    fn along<'b>(&self, x: Value<'b>, stretch: &Stretch<'b>, is_copy: &Dim) -> Result<Value<'b>> {
        let (axis, extent) = (stretch.axis, x.size(stretch.axis as i64)?);
        let mut positions = self.positions(&extent, stretch)?;
        if is_copy.fixed().is_none() {
            let own = x.builder.iota(&stretch.size, DataType::F32)?;
            positions = positions.replace_if(x.builder.number(is_copy, DataType::Bool)?, own)?;
        }
        let last = extent.clone() - 1;
        let result = match self.filter {
            Filter::Nearest => {
                x.gather(axis, self.nearest(positions, stretch.scale)?.clamp(0, &last)?.cast(DataType::I32)?)?
            }
            Filter::Blend(kernel) => {
                let taps = self.taps(kernel, positions.cast(x.data_type())?, &extent, stretch.scale)?;
                Taps { positions: taps.positions.clamp(0, &last)?, ..taps }.apply(x, axis)?
            }
        };
        if stretch.region.is_none() {
            return Ok(result);
        }
        result.keep_if(positions.at_least(0)?.and(positions.at_most(last)?)?.along(axis, x.rank())?, self.extrapolation)
    }

    fn nearest<'b>(&self, positions: Value<'b>, scale: Value<'b>) -> Result<Value<'b>> {
        let ceil = |x: Value<'b>| x.unary(UnaryOperation::Ceil);
        let past_half = || positions.sub(positions.floor()?)?.sub(0.5);
        match self.rounding {
            Rounding::HalfDown => ceil(positions)?.keep_if(past_half()?.greater(TIE_TOLERANCE)?, positions.floor()?),
            Rounding::HalfUp => ceil(positions)?.keep_if(past_half()?.at_least(-TIE_TOLERANCE)?, positions.floor()?),
            Rounding::Down => positions.floor(),
            Rounding::Up => ceil(positions),
            Rounding::Legacy => ceil(positions)?.keep_if(scale.less(1)?, positions.floor()?),
        }
    }

    /// The whole positions around each position, which may lie outside the axis.
    fn taps<'b>(&self, kernel: Kernel, positions: Value<'b>, extent: &Dim, scale: Value<'b>) -> Result<Taps<'b>> {
        let narrowing = if self.antialias { scale.min(1)? } else { scale.builder.scalar(1.0, DataType::F32)? };
        let data_type = positions.data_type();
        let radius =
            narrowing.recip()?.mul(kernel.radius())?.unary(UnaryOperation::Ceil)?.cast(DataType::I64)?.number()?;
        let offsets = scale.builder.iota(radius.clone() * 2, data_type)?.sub(radius - 1)?;
        let taps = positions.floor()?.add(offsets.unsqueeze(1)?)?;
        let mut weights = kernel.weight(taps.sub(positions)?.mul(narrowing.cast(data_type)?)?)?;
        if self.excludes_outside {
            weights = weights.keep_if(taps.is_within(extent)?, 0)?;
        }
        if self.antialias || self.excludes_outside {
            weights = weights.div(weights.sum(0)?)?;
        }
        Ok(Taps { positions: taps.unsqueeze(0)?, weights: weights.unsqueeze(0)? })
    }
}
