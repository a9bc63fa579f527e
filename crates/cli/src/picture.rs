//! PNG and JPEG files as inputs.

use std::io::{BufRead, Seek};

use anyhow::{Context, Result, bail, ensure};
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageDecoder, ImageReader, Limits, Pixel};
use ulna::tflite::InputInfo;
use ulna::{DataType, Tensor, TensorInfo};

/// How a picture's values from 0 to 255 become an input's.
#[derive(clap::Args)]
pub struct Normalization {
    /// What is subtracted from a picture's values (0 to 255): one number, or one for each channel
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
            let grid = input.grid();
            let default = match input.data_type() {
                // Black is the least stored number and white the greatest.
                DataType::U8 => (grid.zero_point as f32, 1.0 / grid.scale),
                DataType::I8 => (grid.zero_point as f32 + 128.0, 1.0 / grid.scale),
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

/// A picture, turned as its EXIF data says.
pub fn decode(file: impl BufRead + Seek) -> Result<DynamicImage> {
    let reader = ImageReader::new(file).with_guessed_format()?;
    match reader.format() {
        Some(format) if format.reading_enabled() => {}
        Some(format) => bail!("expected an .npy, PNG or JPEG file, found a {format:?} picture"),
        None => bail!("expected an .npy, PNG or JPEG file, found none of these"),
    }
    let decode = || {
        let mut decoder = reader.into_decoder()?;
        Limits::default().reserve(decoder.total_bytes())?;
        let orientation = decoder.orientation()?;
        let mut picture = DynamicImage::from_decoder(decoder)?;
        picture.apply_orientation(orientation);
        image::ImageResult::Ok(picture)
    };
    decode().map_err(|error| anyhow::anyhow!("the picture cannot be decoded: {error}"))
}

/// The axes along which an input holds a picture.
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
            _ => bail!("a picture needs an input such as [1,height,width,3], but this one is {input}"),
        };
        Ok(Self { height, width: height + 1, channels })
    }
}

/// An input's shape for a picture, whose size decides where the model leaves it open.
pub fn shape(picture: &DynamicImage, input: &InputInfo) -> Result<Vec<usize>> {
    let (axes, mut shape) = (Axes::of(&input.info)?, input.info.shape().to_vec());
    for (axis, size) in [(axes.height, picture.height()), (axes.width, picture.width())] {
        if input.open[axis] {
            shape[axis] = size as usize;
        }
    }
    Ok(shape)
}

/// Stretches a picture to an input's size. Unless the input has four channels, white shows through transparent parts.
pub fn write_into(picture: &DynamicImage, normalization: &Normalization, input: &mut Tensor) -> Result<()> {
    let (axes, shape) = (Axes::of(input.info())?, input.shape());
    let channels = axes.channels.map_or(1, |axis| shape[axis]);
    let normalization = normalization.per_channel(input.info(), channels)?;

    let mut pixels = picture.to_rgba8();
    if channels < 4 {
        for pixel in pixels.pixels_mut() {
            let alpha = u16::from(pixel[3]);
            pixel.apply_without_alpha(|value| 255 - ((u16::from(255 - value) * alpha + 127) / 255) as u8);
        }
    }
    let pixels = imageops::resize(&pixels, shape[axes.width] as u32, shape[axes.height] as u32, FilterType::Triangle);

    let strides = shape.strides();
    let channel_stride = axes.channels.map_or(0, |axis| strides[axis]);
    let mut reals = vec![0.0; shape.elements()];
    for (x, y, pixel) in pixels.enumerate_pixels() {
        let first = y as usize * strides[axes.height] + x as usize * strides[axes.width];
        for (channel, (mean, std)) in normalization.iter().enumerate() {
            let value = if channels == 1 { pixel.to_luma()[0] } else { pixel[channel] };
            reals[first + channel * channel_stride] = (f32::from(value) - mean) / std;
        }
    }
    input.set_f32(&reals).context("the input cannot hold a picture")
}
