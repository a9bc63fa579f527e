//! Sound as an input.

use std::io::{Read, Seek};
use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail, ensure};
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Async, FixedAsync, Resampler, SincInterpolationParameters, SincInterpolationType, WindowFunction};
use ulna::{DataType, Limits, Port, Tensor, TensorInfo};

use super::sized;
use super::wav::WavFile;
use crate::model_file::describe;

/// That of nearly all models of speech and sound.
pub const USUAL_RATE: u32 = 16_000;
pub const RATES: RangeInclusive<i64> = 1_000..=768_000;
/// Before and after resampling: 46 minutes at 48 kHz.
const MOST_SAMPLES: u64 = 1 << 27;

/// Sound in one channel, from -1 to 1, and the input that takes it a frame at a time.
pub struct Sound {
    samples: Vec<f32>,
    rate: u32,
    frame: TensorInfo,
}

impl Sound {
    /// Where the input's length is dynamic, the one frame is the whole sound.
    pub fn read(file: impl Read + Seek, input: &Port, rate: u32, limits: &Limits) -> Result<Self> {
        let mut shape = input.info.shape().to_vec();
        let long: Vec<_> =
            (0..shape.len()).filter(|&axis| shape[axis] != 1 && input.dimensions[axis].is_none()).collect();
        let info = &input.info;
        let holds_samples = info.data_type().is_float() || info.is_quantized() || info.data_type() == DataType::I16;
        let dynamic = if long.is_empty() { input.dimensions.iter().rposition(Option::is_some) } else { None };
        if !holds_samples || dynamic.is_none() && (long.len() != 1 || info.elements() == 0) {
            bail!("sound needs an input of samples, such as float32[1,16000], but this one is {}", describe(input));
        }
        let samples = decode(file, rate)?;
        if let Some(axis) = dynamic {
            shape[axis] = samples.len();
        }
        Ok(Self { samples, rate, frame: sized(input, &shape, limits)? })
    }

    /// Whether the input has room for samples of both signs. One for a spectrogram seldom has.
    pub fn suits_its_input(&self) -> bool {
        !self.frame.is_quantized() || self.frame.quant_params().dequantize(self.frame.data_type().limits().0) < 0.0
    }

    pub fn frames(&self) -> usize {
        self.samples.len().div_ceil(self.frame.elements())
    }

    /// When a frame begins.
    pub fn seconds(&self, frame: usize) -> f64 {
        (frame * self.frame.elements()) as f64 / f64::from(self.rate)
    }

    /// The last one is filled up with silence.
    pub fn frame(&self, frame: usize) -> Result<Tensor> {
        let length = self.frame.elements();
        let gain = if self.frame.data_type() == DataType::I16 && !self.frame.is_quantized() { 32_768.0 } else { 1.0 };
        let samples = self.samples[frame * length..].iter().map(|sample| gain * sample).chain(std::iter::repeat(0.0));
        Ok(Tensor::from_f32(self.frame.clone(), &samples.take(length).collect::<Vec<_>>())?)
    }
}

/// The mean of the channels, at a rate.
fn decode(file: impl Read + Seek, rate: u32) -> Result<Vec<f32>> {
    const DAMAGED: &str = "the WAV file cannot be decoded";
    let wav = WavFile::open(file).context(DAMAGED)?;
    let (own_rate, channels) = (wav.sample_rate(), wav.channels());
    for rate in [own_rate, rate] {
        ensure!(RATES.contains(&rate.into()), "a rate of {rate} Hz is outside {} to {}", RATES.start(), RATES.end());
    }
    let count = wav.length() * channels as u64;
    let resampled = wav.length().saturating_mul(rate.into()) / u64::from(own_rate);
    ensure!(count.max(resampled) <= MOST_SAMPLES, "the sound is past the limit of {MOST_SAMPLES} samples");
    ensure!(resampled > 0, "the file holds no sound");
    let all = wav.samples().context(DAMAGED)?;
    let mono: Vec<_> = all.chunks(channels).map(|samples| samples.iter().sum::<f32>() / channels as f32).collect();
    if own_rate == rate { Ok(mono) } else { resample(&mono, own_rate, rate) }
}

fn resample(samples: &[f32], from: u32, to: u32) -> Result<Vec<f32>> {
    // The filter spans 256 samples at the lower rate, and is tabulated at 256 points between two of them.
    let stretch = from.div_ceil(to) as usize;
    let filter = SincInterpolationParameters::new(256 * stretch, WindowFunction::BlackmanHarris2)
        .oversampling_factor(256_usize.div_ceil(stretch).max(2))
        .interpolation(SincInterpolationType::Linear);
    let ratio = f64::from(to) / f64::from(from);
    let mut resampler = Async::new_sinc(ratio, 1.0, &filter, 1024 * stretch, 1, FixedAsync::Input)?;
    // The resampler's results come up to a sample early. After some silence, that can be cut to half a sample.
    let padded = [&vec![0.0; stretch], samples].concat();
    let early = 1.0 - (filter.sinc_len as f64 * ratio / 2.0).fract();
    let silence = (stretch as f64 * ratio - early).round() as usize;
    let results = resampler.process_all(&InterleavedSlice::new(&padded, 1, padded.len())?, padded.len(), None)?;
    let length = (samples.len() as u64 * u64::from(to)).div_ceil(from.into()) as usize;
    Ok(results.take_data().into_iter().skip(silence).take(length).collect())
}
