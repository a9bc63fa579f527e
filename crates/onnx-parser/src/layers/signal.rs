//! Windows and Fourier transforms. A transform is a product with a matrix, which is constant for a fixed length.

use std::f64::consts::TAU;

use ulna_core::layers::UnaryOperation;
use ulna_core::{DataType, Dim};
use ulna_import::Result;

use super::indexing::positions_from;
use crate::operator::Op;
use crate::value::{Value, same, stack};

/// A sum of harmonics with these amplitudes.
pub fn cosine_window<'b>(op: &Op<'b>, amplitudes: &[f64]) -> Result<Value<'b>> {
    let size = op.input(0)?.number()?;
    let period = (size.clone() - i32::from(!op.flag("periodic", true)?)).max(1);
    let stored = op.data_type("output_datatype")?.unwrap_or(DataType::F32);
    let computed = if stored == DataType::F64 { stored } else { DataType::F32 };
    let angles = op.builder.iota(&size, computed)?.mul(TAU)?.div(period)?;
    let add = |sum: Value<'b>, (harmonic, &amplitude): (usize, &f64)| {
        sum.add(angles.mul(harmonic)?.unary(UnaryOperation::Cos)?.mul(amplitude)?)
    };
    let window = amplitudes.iter().enumerate().try_fold(op.builder.scalar(0.0, computed)?, add)?;
    window.cast(stored)
}

pub fn hamming_window<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let amplitudes = match op.since(29) {
        true => [op.float("alpha", 0.54)?, -op.float("beta", 0.46)?].map(f64::from),
        false => [25.0 / 46.0, -21.0 / 46.0],
    };
    cosine_window(op, &amplitudes)
}

/// The real parts, and the imaginary ones if there are any.
type Parts<'b> = (Value<'b>, Option<Value<'b>>);

/// Takes apart a tensor whose last axis has one part or two.
fn parts<'b>(x: Value<'b>, arrange: impl Fn(Value<'b>) -> Result<Value<'b>>) -> Result<Parts<'b>> {
    let (last, count) = (x.axis(-1)?, x.builder.fixed(x.size(-1)?)?);
    require!(matches!(count, 1 | 2), "the last axis of {} holds neither real nor complex numbers", x.info());
    let part = |part| arrange(x.index(last, part)?.to_float()?);
    Ok((part(0)?, (count == 2).then(|| part(1)).transpose()?))
}

/// The first `count` terms of the transform of a length, along the last axis. `sign` is that of the exponent.
fn transform<'b>((real, imaginary): Parts<'b>, length: &Dim, count: &Dim, sign: f64) -> Result<[Value<'b>; 2]> {
    let iota = |count: &Dim| real.builder.iota(count, DataType::I64);
    // Whole turns are dropped while the numbers are still exact.
    let phases = iota(count)?.unsqueeze(1)?.mul(iota(&real.size(-1)?)?)?.modulo(length)?;
    let angles = phases.cast(real.data_type())?.div(length)?.mul(sign * TAU)?;
    let (cosines, sines) = (angles.unary(UnaryOperation::Cos)?, angles.unary(UnaryOperation::Sin)?);
    let of_real = [real.matmul(cosines, true)?, real.matmul(sines, true)?];
    let Some(imaginary) = imaginary else { return Ok(of_real) };
    Ok([of_real[0].sub(imaginary.matmul(sines, true)?)?, of_real[1].add(imaginary.matmul(cosines, true)?)?])
}

pub fn dft<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let (x, is_inverse, is_onesided) = (op.input(0)?, op.flag("inverse", false)?, op.flag("onesided", false)?);
    let axis = match op.optional(2)? {
        Some(axis) => axis.scalar()?.axes(x.rank())?.remove(0),
        None => op.axis(x, if op.since(20) { -2 } else { 1 })?.into(),
    };
    require!(axis != x.axis(-1)?.into(), "the last axis holds the parts of a number, and cannot be transformed");
    let rows = parts(x, |part| part.around(&axis)?.transpose([0, 2, 1]))?;
    let (given, is_half_spectrum) = (rows.0.size(2)?, is_inverse && is_onesided);
    let natural = if is_half_spectrum { (given - 1) * 2 } else { given };
    let length = op.builder.settled(op.optional(1)?.map_or(Ok(natural), Value::number)?)?;
    let half = length.clone() / 2 + 1;
    let (used, count) = match (is_inverse, is_onesided) {
        (true, true) => (half, length.clone()),
        (false, true) => (length.clone(), half),
        (_, false) => (length.clone(), length.clone()),
    };
    let prepare = |part: Value<'b>| {
        let part = part.slice(2, 0, part.size(2)?.min(&used))?;
        if !is_half_spectrum {
            return Ok(part);
        }
        // A term also stands for its mirror image, unless it is its own.
        let has_twin = op.builder.iota(part.size(2)?, DataType::I64)?.mul(2)?.modulo(&length)?.differs_from(0)?;
        part.mul(has_twin.cast(part.data_type())?.add(1)?)
    };
    let rows = (prepare(rows.0)?, rows.1.map(prepare).transpose()?);
    let results = transform(rows, &length, &count, if is_inverse { 1.0 } else { -1.0 })?;
    let results = &results[..if is_half_spectrum { 1 } else { 2 }];
    let result = stack(results, 3)?.transpose([0, 2, 1, 3])?;
    let result = if is_inverse { result.div(length)? } else { result };
    let sizes =
        x.dims().into_iter().take(x.rank() - 1).enumerate().map(|(at, size)| same(at, &axis).select(&count, size));
    result.reshape(sizes.chain([results.len().into()]).collect())?.cast(x.data_type())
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
    let frames = parts(signal, |part| {
        let frames = part.gather(1, positions)?;
        window.map_or(Ok(frames), |window| frames.mul(window.cast(frames.data_type())?))
    })?;
    let count = if op.flag("onesided", true)? { length.clone() / 2 + 1 } else { length.clone() };
    stack(&transform(frames, &length, &count, -1.0)?, 3)?.cast(signal.data_type())
}
