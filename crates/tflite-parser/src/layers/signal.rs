//! Audio features and other fixed transforms, as GEMMs and Fourier transforms.

use std::f64::consts::{PI, TAU};

use ulna_core::layers::*;
use ulna_core::{DataType, Dim, ValueId};
use ulna_import::Result;

use crate::flexbuffer::Options;
use crate::operator::Op;

/// From `[samples, channels]` to `[channels, frames, bins]`: the Fourier transform of each Hann-windowed frame.
pub fn spectrogram(op: &mut Op<'_, '_>) -> Result<()> {
    let options = Options::read(op.custom_options()?)?;
    let (length, stride) = (options.size("window_size")?, options.size("stride")?);
    require!(
        (2..1 << 30).contains(&length) && (1..1 << 31).contains(&stride),
        "it cannot take frames of {length} at a stride of {stride}"
    );
    let ([samples, channels], audio) = (op.dims(0)?, op.input(0)?);
    let frames = op.builder.size(((samples - length) / stride + 1).max(0))?;
    let padded = length.next_power_of_two();

    let starts = op.multiples(stride, frames)?;
    let starts = op.reshape(starts, [frames, 1.into(), 1.into()])?;
    let offsets = op.multiples(1, length.into())?;
    let positions = op.binary(BinaryOperation::Add, starts, offsets)?;
    let hann = op.float_constant(&[length], |at| (0.5 - 0.5 * (TAU * at as f64 / length as f64).cos()) as f32)?;
    let audio = op.add(Transpose::new(vec![1, 0]), &[audio])?;
    let framed = op.add(Gather::new().axis(1), &[audio, positions])?;
    let windowed = op.binary(BinaryOperation::Mul, framed, hann)?;
    let spectrum = op.add(Rfft2d::new([1, padded]), &[windowed])?;
    let mut magnitudes = op.add(ElementwiseUnary::new(UnaryOperation::Abs), &[spectrum])?;
    if options.flag("magnitude_squared") {
        magnitudes = op.add(Activation::new(ActivationFunction::Square), &[magnitudes])?;
    }
    op.emit(Reshape::sized(vec![channels, frames, (padded / 2 + 1).into()]), &[magnitudes])
}

/// Operands: squared magnitudes `[channels, frames, bins]`, the sample rate. The DCT of the logarithms of mel bands.
pub fn mfcc(op: &mut Op<'_, '_>) -> Result<()> {
    /// Keeps the logarithm of a silent band finite.
    const FLOOR: Clamp = Clamp { min: 1e-12, ..Clamp::NONE };
    let options = Options::read(op.custom_options()?)?;
    let (bands, coefficients) = (options.size("filterbank_channel_count")?, options.size("dct_coefficient_count")?);
    require!((1..=bands).contains(&coefficients), "{bands} bands do not give {coefficients} coefficients");
    // LiteRT reads these as whole numbers.
    let hertz = [options.size("lower_frequency_limit")?, options.size("upper_frequency_limit")?];
    require!(hertz[0] < hertz[1], "the range from {} to {} Hz is empty", hertz[0], hertz[1]);

    let filters = mel_filters(op, bands, hertz.map(|limit| limit as f64))?;
    let cosine = |at: usize| (PI * (at / bands) as f64 * ((at % bands) as f64 + 0.5) / bands as f64).cos();
    let dct = op.float_constant(&[coefficients, bands], |at| ((2.0 / bands as f64).sqrt() * cosine(at)) as f32)?;
    let power = op.input(0)?;
    let magnitudes = op.add(ElementwiseUnary::new(UnaryOperation::Sqrt), &[power])?;
    let energies = op.add(FullyConnected::new().keep_dims(true).clamp(FLOOR), &[magnitudes, filters])?;
    let logarithms = op.add(ElementwiseUnary::new(UnaryOperation::Log), &[energies])?;
    op.emit(FullyConnected::new().keep_dims(true), &[logarithms, dct])
}

/// `[bands, bins]`: triangles that are evenly spaced in mels between two frequencies. They are layers, since the sample
/// rate may be an input of the model; where it is constant, constant folding leaves only their result.
fn mel_filters(op: &mut Op<'_, '_>, bands: usize, [lower, upper]: [f64; 2]) -> Result<ValueId> {
    use BinaryOperation::{Add, Div, Mul, Sub};
    let ([_, _, bins], rate) = (op.dims(0)?, op.input(1)?);
    let bins = op.builder.require_fixed(&[bins])?[0];
    require!(bins > 1, "a spectrum of {bins} bins has no bands");
    let rate = op.cast(rate, DataType::F32)?;
    let rate = op.reshape_fixed(rate, [])?;
    let bin_width = 0.5 / (bins - 1) as f64;

    // Mels are proportional to ln(700 + Hz). A position counts bands from the lower limit.
    let spacing = ((700.0 + upper) / (700.0 + lower)).ln() / (bands + 1) as f64;
    let slopes = op.float_constant(&[bins], |bin| (bin as f64 * bin_width / (700.0 + lower)) as f32)?;
    let offset = op.float_constant(&[], |_| (700.0 / (700.0 + lower)) as f32)?;
    let spacing = op.float_constant(&[], |_| spacing as f32)?;
    let ratios = op.binary(Mul, slopes, rate)?;
    let ratios = op.binary(Add, ratios, offset)?;
    let logarithms = op.add(ElementwiseUnary::new(UnaryOperation::Log), &[ratios])?;
    let positions = op.binary(Div, logarithms, spacing)?;

    // A bin counts only if all of it lies above the lower limit.
    let edges = op.float_constant(&[bins], |bin| ((bin as f64 - 0.5) * bin_width) as f32)?;
    let edges = op.binary(Mul, edges, rate)?;
    let lower = op.float_constant(&[], |_| lower as f32)?;
    let counts = op.add(Comparison::new(ComparisonOperation::Greater), &[edges, lower])?;
    let peaks = op.cast(counts, DataType::F32)?;

    let centres = op.float_constant(&[bands, 1], |band| (band + 1) as f32)?;
    let distances = op.binary(Sub, positions, centres)?;
    let distances = op.add(ElementwiseUnary::new(UnaryOperation::Abs), &[distances])?;
    op.add(ElementwiseBinary::new(Sub).clamp(Clamp::RELU), &[peaks, distances])
}

/// The orthonormal Walsh–Hadamard transform of each run of `hadamard_size` elements along the last axis.
pub fn hadamard_rotation(op: &mut Op<'_, '_>) -> Result<()> {
    /// A large Hadamard matrix is the Kronecker product of small ones, which are applied in turn.
    const LARGEST_FACTOR: usize = 64;
    let size = Options::read(op.custom_options()?)?.size("hadamard_size")?;
    let (shape, mut result) = (op.shape(0)?, op.input(0)?);
    let last = op.builder.require_fixed(shape.last().copied().as_slice())?;
    let fits = size.is_power_of_two() && last.first().is_some_and(|last| last % size == 0);
    require!(fits, "the last axis of {shape} is not made of runs of {size}, or that is no power of two");
    let mut done = 1;
    while done < size {
        let factor = LARGEST_FACTOR.min(size / done);
        let sign = |at: usize| if ((at / factor) & (at % factor)).count_ones().is_multiple_of(2) { 1.0 } else { -1.0 };
        let matrix = op.float_constant(&[factor, factor], |at| sign(at) / (factor as f32).sqrt())?;
        result = if done == 1 {
            op.add(FullyConnected::new(), &[result, matrix])?
        } else {
            let columns =
                op.reshape_to(result, [Dim::product(&shape) / (factor * done), factor.into(), done.into()])?;
            op.add(BatchMatMul::new(), &[matrix, columns])?
        };
        done *= factor;
    }
    op.emit(Reshape::sized(shape.to_vec()), &[result])
}
