//! PNG and JPEG files as inputs.

use std::fs;
use std::io::{BufRead, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Pixel};
use ulna::{DataType, InputInfo, Limits, Tensor, TensorInfo};

use super::sized;
use crate::files;

/// More than cameras give. Each takes 8 bytes while it is scaled.
const MAX_PIXELS: u64 = 128_000_000;
/// Pixels are scaled with 16 bits, in which one LSB of 8 bits is this many.
const FINE_PER_LSB: f32 = 257.0;

/// How an image's values from 0 to 255 become an input's.
#[derive(clap::Args)]
pub struct Normalization {
    /// What is subtracted from an image's values (0 to 255): one number, or one for each channel
    #[arg(long, value_name = "M[,M,M]", value_delimiter = ',', allow_negative_numbers = true)]
    mean: Vec<f32>,
    /// What they are then divided by. With neither option, floats run from -1 to 1 and 8-bit inputs over their range
    #[arg(long, value_name = "S[,S,S]", value_delimiter = ',')]
    std: Vec<f32>,
}

impl Normalization {
    pub fn is_given(&self) -> bool {
        !(self.mean.is_empty() && self.std.is_empty())
    }

    /// The mean and the divisor of each channel.
    fn per_channel(&self, input: &TensorInfo, channels: usize) -> Result<Vec<(f32, f32)>> {
        if !self.is_given() {
            let params = input.quant_params();
            let default = match input.data_type() {
                // Black is the least stored number and white the greatest.
                DataType::U8 => (params.zero_point as f32, 1.0 / params.scale),
                DataType::I8 => (params.zero_point as f32 + 128.0, 1.0 / params.scale),
                other if other.is_float() || input.is_quantized() => (127.5, 127.5),
                _ => (0.0, 1.0),
            };
            return Ok(vec![default; channels]);
        }
        let each = |option: &str, values: &[f32], default: f32| {
            ensure!(values.iter().all(|value| value.is_finite()), "{option} must be finite, but is {values:?}");
            match *values {
                [] => Ok(vec![default; channels]),
                [all] => Ok(vec![all; channels]),
                _ if values.len() == channels => Ok(values.to_vec()),
                _ => bail!("{option} has {} numbers, but the input has {channels} channels", values.len()),
            }
        };
        ensure!(!self.std.contains(&0.0), "--std must not be zero");
        Ok(each("--mean", &self.mean, 0.0)?.into_iter().zip(each("--std", &self.std, 1.0)?).collect())
    }
}

/// The images in a folder, by name. Hidden files, such as those that macOS leaves beside others, are none.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.with_context(|| folder.display().to_string())?.into_iter();
    let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    // A format that cannot be decoded is listed too, so that it is reported and not passed over.
    let is_image = |path: &PathBuf| ImageFormat::from_extension(files::extension(path)).is_some() && !path.is_dir();
    let mut images: Vec<_> = visible.map(|entry| entry.path()).filter(is_image).collect();
    ensure!(!images.is_empty(), "{}: the folder holds no PNG or JPEG files", folder.display());
    images.sort();
    Ok(images)
}

/// An image, stretched to an input's size. Where that is dynamic, the image keeps its own.
pub fn read(
    file: impl BufRead + Seek,
    format: ImageFormat,
    input: &InputInfo,
    normalization: &Normalization,
    limits: &Limits,
) -> Result<Tensor> {
    let axes = Axes::of(&input.info)?;
    let mut shape = input.info.shape().to_vec();
    let image = decode(file, format).map_err(|error| anyhow!("the image cannot be decoded: {error}"))?;
    for (axis, size) in [(axes.height, image.height()), (axes.width, image.width())] {
        if input.open[axis] {
            shape[axis] = size as usize;
        }
    }
    to_tensor(image, &axes, normalization, sized(input, &shape, limits)?)
}

/// An image, turned as its EXIF data says.
fn decode(file: impl BufRead + Seek, format: ImageFormat) -> Result<DynamicImage> {
    let mut decoder = ImageReader::with_format(file, format).into_decoder()?;
    let (width, height) = decoder.dimensions();
    let pixels = u64::from(width) * u64::from(height);
    ensure!(pixels <= MAX_PIXELS, "{width} by {height} is past the limit of {MAX_PIXELS} pixels");
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image)
}

/// The axes along which an input holds an image.
struct Axes {
    height: usize,
    width: usize,
    channels: Option<usize>,
}

impl Axes {
    fn of(input: &TensorInfo) -> Result<Self> {
        let (height, channels) = match *input.shape() {
            [1, _, _, 1 | 3 | 4] => (1, Some(3)),
            [1, 1 | 3 | 4, _, _] => (2, Some(1)),
            [_, _, 1 | 3 | 4] => (0, Some(2)),
            [1 | 3 | 4, _, _] => (1, Some(0)),
            [(2..), (2..)] => (0, None),
            _ => bail!("an image needs an input such as [1,height,width,3], but this one is {input}"),
        };
        Ok(Self { height, width: height + 1, channels })
    }
}

/// Unless the input has four channels, white shows through transparent parts.
fn to_tensor(image: DynamicImage, axes: &Axes, normalization: &Normalization, input: TensorInfo) -> Result<Tensor> {
    let shape = input.shape();
    let channels = axes.channels.map_or(1, |axis| shape[axis]);
    let normalization = normalization.per_channel(&input, channels)?;

    let mut pixels = image.into_rgba16();
    if channels < 4 {
        for pixel in pixels.pixels_mut() {
            let (white, alpha) = (u16::MAX, u32::from(pixel[3]));
            pixel.apply_without_alpha(|value| white - (u32::from(white - value) * alpha / u32::from(white)) as u16);
        }
    }
    let pixels = imageops::resize(&pixels, shape[axes.width] as u32, shape[axes.height] as u32, FilterType::Triangle);

    let strides = shape.strides();
    let channel_stride = axes.channels.map_or(0, |axis| strides[axis]);
    let mut values = vec![0.0; shape.elements()];
    for (x, y, pixel) in pixels.enumerate_pixels() {
        let first = y as usize * strides[axes.height] + x as usize * strides[axes.width];
        for (channel, (mean, std)) in normalization.iter().enumerate() {
            let value = if channels == 1 { pixel.to_luma()[0] } else { pixel[channel] };
            values[first + channel * channel_stride] = (f32::from(value) / FINE_PER_LSB - mean) / std;
        }
    }
    Tensor::from_f32(input, &values).context("the input cannot hold an image")
}
