//! The samples of a WAV file.

use std::io::{Read, Seek, SeekFrom};

use anyhow::{Result, ensure};
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use waveadapter::{FmtChunk, WavReader};

/// A program that writes to a pipe cannot know the length of its samples, and gives one of about 2 or 4 GiB.
const UNKNOWN_LENGTH: u64 = 0x7f00_0000;
/// The format code of integers.
const PCM: u16 = 1;

pub fn is_wav(start: &[u8]) -> bool {
    matches!(start.get(..4), Some(b"RIFF" | b"RF64" | b"BW64")) && start.get(8..12) == Some(b"WAVE")
}

pub struct WavFile<R: Read + Seek> {
    reader: WavReader<R>,
    length: u64,
}

impl<R: Read + Seek> WavFile<R> {
    /// Reads the header. A file that is cut off, or compressed, is refused.
    pub fn open(mut file: R) -> Result<Self> {
        let file_size = file.seek(SeekFrom::End(0))?;
        let reader = WavReader::new(file)?;
        let params = reader.params();
        ensure!(
            params.sample_format().is_some() || integer_width(&params.fmt).is_some(),
            "format {:#06x} with {} bits is not PCM, float, A-law or µ-law",
            format_code(&params.fmt),
            params.fmt.bits_per_sample
        );
        let (declared, present) = (params.data_length, file_size.saturating_sub(params.data_offset));
        ensure!(
            declared <= present || declared >= UNKNOWN_LENGTH,
            "it is cut off after {present} of {declared} bytes of samples"
        );
        let length = declared.min(present) / params.frame_bytes() as u64;
        Ok(Self { reader, length })
    }

    pub fn sample_rate(&self) -> u32 {
        self.reader.params().fmt.sample_rate
    }

    pub fn channels(&self) -> usize {
        self.reader.channels()
    }

    /// The number of samples in each channel.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// From -1 to 1, and interleaved.
    pub fn samples(mut self) -> Result<Vec<f32>> {
        let (channels, length) = (self.channels(), self.length as usize);
        if let Some(width) = integer_width(&self.reader.params().fmt) {
            let mut bytes = Vec::new();
            self.reader.read_raw_interleaved(length, &mut bytes)?;
            return Ok(bytes.chunks_exact(width).map(fraction).collect());
        }
        let mut samples = vec![0.0; channels * length];
        self.reader.read_into_float(&mut InterleavedSlice::new_mut(&mut samples, channels, length)?)?;
        Ok(samples)
    }
}

/// That of an extensible header begins its subformat.
fn format_code(format: &FmtChunk) -> u16 {
    format.sub_format().map_or(format.format_code, |guid| u16::from_le_bytes([guid[0], guid[1]]))
}

/// The bytes that each sample takes, if they are signed integers. The reader converts only those with 16, 24 or 32 valid
/// bits, but there may be any number, such as 20 in 24.
fn integer_width(format: &FmtChunk) -> Option<usize> {
    let width = usize::from(format.block_align / format.channels);
    let fits = format.block_align.is_multiple_of(format.channels) && usize::from(format.bits_per_sample) <= 8 * width;
    if format_code(format) == PCM && fits && (2..=4).contains(&width) { Some(width) } else { None }
}

/// The valid bits are the highest, so their number makes no difference.
fn fraction(sample: &[u8]) -> f32 {
    let mut word = [0; 4];
    word[4 - sample.len()..].copy_from_slice(sample);
    i32::from_le_bytes(word) as f32 / -(i32::MIN as f32)
}
