//! Windows, mel filters and Fourier transforms.

use std::f64::consts::TAU;

use ulna_core::DataType;
use ulna_core::layers::UnaryOperation;
use ulna_import::Result;

use super::fourier::{Complex, Direction, transform};
use super::indexing::positions_from;
use crate::operator::Op;
use crate::value::{Value, same, stack};

/// Where the mel scale turns from linear to logarithmic.
const MEL_BREAK_HERTZ: f64 = 700.0;

/// A sum of harmonics with these amplitudes.
pub fn cosine_window<'b>(op: &Op<'b>, amplitudes: &[f64]) -> Result<Value<'b>> {
    let size = op.input(0)?.number()?;
    let period = (size.clone() - i32::from(!op.flag("periodic", true)?)).max(1);
    let stored = op.data_type("output_datatype")?.unwrap_or(DataType::F32);
    let computed = if stored == DataType::F64 { stored } else { DataType::F32 };
    let angles = op.builder.iota(&size, computed)?.mul(TAU)?.div(period)?;
    let mut window = op.builder.scalar(0.0, computed)?;
    for (harmonic, &amplitude) in amplitudes.iter().enumerate() {
        window = window.add(angles.mul(harmonic)?.unary(UnaryOperation::Cos)?.mul(amplitude)?)?;
    }
    window.cast(stored)
}

pub fn hamming_window<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let amplitudes = match op.since(29) {
        true => [op.float("alpha", 0.54)?, -op.float("beta", 0.46)?].map(f64::from),
        false => [25.0 / 46.0, -21.0 / 46.0],
    };
    cosine_window(op, &amplitudes)
}

/// `[frequencies, bands]`: triangles whose corners are evenly spaced on the mel scale, and rounded down to a bin.
pub fn mel_weights<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let [bands, length, rate, lowest, highest] = op.inputs()?;
    let (bands, length) = (bands.number()?, length.number()?);
    // The scale's own factor cancels.
    let to_mel = |hertz: Value<'b>| hertz.scalar()?.cast(DataType::F64)?.div(MEL_BREAK_HERTZ)?.add(1)?.log();
    let (first, last) = (to_mel(lowest)?, to_mel(highest)?);
    let step = last.sub(first)?.div(bands.clone() + 2)?;
    let mels = op.builder.iota(bands.clone() + 2, DataType::F64)?.mul(step)?.add(first)?;
    let hertz = mels.exp()?.sub(1)?.mul(MEL_BREAK_HERTZ)?;
    let corners = hertz.mul(length.clone() + 1)?.div(rate.scalar()?.cast(DataType::F64)?)?.floor()?;

    let (left, peak) = (corners.slice(0, 0, &bands)?, corners.slice(0, 1, &bands)?);
    let right = corners.slice(0, 2, &bands)?;
    let bins = op.builder.iota(length / 2 + 1, DataType::F64)?.unsqueeze(1)?;
    let rising = bins.sub(left)?.div(peak.sub(left)?.max(1)?)?;
    let falling = right.sub(bins)?.div(right.sub(peak)?.max(1)?)?;
    let weights = rising.min(falling)?.max(0)?.replace_if(bins.equal(peak)?, 1)?;
    weights.cast(op.data_type("output_datatype")?.unwrap_or(DataType::F32))
}

/// Takes apart a tensor whose last axis has one part or two.
fn complex(x: Value<'_>) -> Result<Complex<'_>> {
    let (last, count) = (x.axis(-1)?, x.builder.fixed(x.size(-1)?)?);
    require!(matches!(count, 1 | 2), "the last axis of {} holds neither real nor complex numbers", x.info());
    let imaginary = if count == 2 { Some(x.index(last, 1)?.to_float()?) } else { None };
    Ok(Complex { real: x.index(last, 0)?.to_float()?, imaginary })
}

/// The parts along a new last axis.
fn joined(Complex { real, imaginary }: Complex<'_>) -> Result<Value<'_>> {
    let mut parts = vec![real];
    parts.extend(imaginary);
    stack(&parts, real.rank())
}

pub fn dft<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let (x, is_inverse, is_onesided) = (op.input(0)?, op.flag("inverse", false)?, op.flag("onesided", false)?);
    let axis = match op.optional(2)? {
        Some(axis) => axis.scalar()?.axes(x.rank())?.remove(0),
        None => op.axis(x, if op.since(20) { -2 } else { 1 })?.into(),
    };
    require!(axis != x.axis(-1)?.into(), "the last axis holds the parts of a number, and cannot be transformed");
    let rows = complex(x)?.map(|part| part.around(&axis)?.transpose([0, 2, 1]))?;
    let (given, is_half_spectrum) = (rows.real.size(2)?, is_inverse && is_onesided);
    let length = op.builder.settled(match op.optional(1)? {
        Some(length) => length.number()?,
        None if is_half_spectrum => (given.clone() - 1) * 2,
        None => given.clone(),
    })?;
    let half = length.clone() / 2 + 1;
    let (used, count) = match (is_inverse, is_onesided) {
        (true, true) => (half, length.clone()),
        (false, true) => (length.clone(), half),
        (_, false) => (length.clone(), length.clone()),
    };
    let used = given.min(used);
    let mut rows = rows.map(|part| part.slice(2, 0, &used))?;
    if is_half_spectrum {
        // A term also stands for its mirror image, unless it is its own.
        let has_twin = op.builder.iota(used, DataType::I64)?.mul(2)?.modulo(&length)?.differs_from(0)?;
        let factors = has_twin.cast(rows.real.data_type())?.add(1)?;
        rows = rows.map(|part| part.mul(factors))?;
    }
    let mut terms = transform(rows, &length, &count, if is_inverse { Direction::Inverse } else { Direction::Forward })?;
    if is_half_spectrum {
        terms.imaginary = None;
    }
    let mut result = joined(terms)?.transpose([0, 2, 1, 3])?;
    if is_inverse {
        result = result.div(length)?;
    }
    let mut sizes = Vec::new();
    for (at, size) in x.dims()[..x.rank() - 1].iter().enumerate() {
        sizes.push(same(at, &axis).select(&count, size));
    }
    sizes.push(result.size(3)?);
    result.reshape(sizes)?.cast(x.data_type())
}

pub fn stft<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let ([signal, step], window) = (op.inputs()?, op.optional(2)?);
    let signal = if signal.rank() == 2 { signal.unsqueeze(2)? } else { signal };
    let ([_, samples, _], step) = (signal.sizes()?, step.number()?);
    let length = match op.optional(3)? {
        Some(length) => length.number()?,
        None => window.ok_or("it has neither a window nor a frame length")?.size(0)?,
    };
    let starts = op.builder.iota((samples - &length) / &step + 1, DataType::I32)?.mul(step)?;
    let positions = positions_from(starts, length.clone())?;
    let mut frames = complex(signal)?.map(|part| part.gather(1, positions))?;
    if let Some(window) = window {
        frames = frames.map(|part| part.mul(window.cast(part.data_type())?))?;
    }
    let count = if op.flag("onesided", true)? { length.clone() / 2 + 1 } else { length.clone() };
    joined(transform(frames, &length, &count, Direction::Forward)?)?.cast(signal.data_type())
}
