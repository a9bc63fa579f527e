//! WAV files as inputs.

use std::io::{Cursor, Read, Seek, SeekFrom};
use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail, ensure};
use hound::{SampleFormat, WavReader};
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler};
use ulna::{DataType, InputInfo, Limits, Tensor, TensorInfo};

use super::sized;
use crate::model_file::describe;

/// That of nearly all models of speech and sound.
pub const USUAL_RATE: u32 = 16_000;
pub const RATES: RangeInclusive<i64> = 1_000..=768_000;
/// Before and after resampling: 46 minutes at 48 kHz.
const MOST_SAMPLES: u64 = 1 << 27;

pub fn is_wav(start: &[u8]) -> bool {
    start.starts_with(b"RIFF") && start.get(8..12) == Some(b"WAVE")
}

/// Sound in one channel, from -1 to 1, and the input that takes it a frame at a time.
pub struct Sound {
    samples: Vec<f32>,
    rate: u32,
    frame: TensorInfo,
}

impl Sound {
    /// Where the input's length is dynamic, the one frame is the whole sound.
    pub fn read(file: impl Read + Seek, input: &InputInfo, rate: u32, limits: &Limits) -> Result<Self> {
        let mut shape = input.info.shape().to_vec();
        let long: Vec<_> = (0..shape.len()).filter(|&axis| shape[axis] != 1 && !input.open[axis]).collect();
        let info = &input.info;
        let holds_samples = info.data_type().is_float() || info.is_quantized() || info.data_type() == DataType::I16;
        let dynamic = input.open.iter().rposition(|&open| open).filter(|_| long.is_empty());
        if !holds_samples || dynamic.is_none() && (long.len() != 1 || info.elements() == 0) {
            bail!("sound needs an input of samples, such as float32[1,16000], but this one is {}", describe(input));
        }
        let samples = decode(with_true_length(file)?, rate)?;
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

/// A program that writes to a pipe cannot know the length of its samples, and gives one of about 2 or 4 GiB.
fn with_true_length(mut file: impl Read + Seek) -> Result<impl Read> {
    let (size, mut head) = (file.seek(SeekFrom::End(0))?, Vec::new());
    file.rewind()?;
    file.by_ref().take(4096).read_to_end(&mut head)?;
    if let Some(at) = head.windows(8).position(|chunk| chunk.starts_with(b"data")).filter(|at| head[at + 7] >= 0x7f) {
        let length = u32::try_from(size - at as u64 - 8).unwrap_or(u32::MAX);
        head[at + 4..at + 8].copy_from_slice(&length.to_le_bytes());
    }
    Ok(Cursor::new(head).chain(file))
}

/// The mean of the channels, at a rate.
fn decode(file: impl Read, rate: u32) -> Result<Vec<f32>> {
    const DAMAGED: &str = "the WAV file cannot be decoded";
    let mut reader = WavReader::new(file).context(DAMAGED)?;
    let (format, count) = (reader.spec(), u64::from(reader.len()));
    for rate in [format.sample_rate, rate] {
        ensure!(RATES.contains(&rate.into()), "a rate of {rate} Hz is outside {} to {}", RATES.start(), RATES.end());
    }
    let resampled = u64::from(reader.duration()) * u64::from(rate) / u64::from(format.sample_rate);
    ensure!(count.max(resampled) <= MOST_SAMPLES, "the sound is past the limit of {MOST_SAMPLES} samples");
    ensure!(resampled > 0, "the file holds no sound");
    let full_scale = (f32::from(format.bits_per_sample) - 1.0).exp2();
    let all: Result<Vec<f32>, _> = match format.sample_format {
        SampleFormat::Float => reader.samples().collect(),
        SampleFormat::Int => {
            reader.samples().map(|sample| sample.map(|stored: i32| stored as f32 / full_scale)).collect()
        }
    };
    let mean = |channels: &[f32]| channels.iter().sum::<f32>() / channels.len() as f32;
    let mono: Vec<_> = all.context(DAMAGED)?.chunks(format.channels.into()).map(mean).collect();
    if format.sample_rate == rate {
        return Ok(mono);
    }
    let mut resampler = Fft::new(format.sample_rate as usize, rate as usize, 1024, 1, FixedSync::Input)?;
    Ok(resampler.process_all(&InterleavedSlice::new(&mono, 1, mono.len())?, mono.len(), None)?.take_data())
}
