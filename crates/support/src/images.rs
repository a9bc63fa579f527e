//! Images as inputs.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;

use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Pixel};
use ulna_core::{Shape, Tensor, TensorInfo};
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, JpegScale};

use crate::{Error, Normalization};

/// More than cameras give. Each takes 8 bytes while it is scaled.
const MAX_PIXELS: u64 = 128_000_000;
/// Pixels are scaled with 16 bits, in which one LSB of 8 bits is this many.
const FINE_PER_LSB: f32 = 257.0;

/// Reads a file with [`decode_image`].
pub fn open_image(path: impl AsRef<Path>) -> Result<DynamicImage, Error> {
    decode_image(BufReader::new(File::open(path)?))
}

/// Decodes a PNG, JPEG, BMP or WebP image of at most 128 million pixels, and turns it as its EXIF data says. One that is
/// cut off is refused.
pub fn decode_image(mut file: impl BufRead + Seek) -> Result<DynamicImage, Error> {
    let damaged = |error: ImageError| Error::Image(error.to_string().trim_end().into());
    let start = file.stream_position()?;
    let reader = ImageReader::new(&mut file).with_guessed_format()?;
    let format = reader.format();
    let mut decoder = reader.into_decoder().map_err(damaged)?;
    let (width, height) = decoder.dimensions();
    if !(1..=MAX_PIXELS).contains(&(u64::from(width) * u64::from(height))) {
        let message = format!("{width} by {height} is past the limit of {MAX_PIXELS} pixels, or empty");
        return Err(if width == 0 || height == 0 { Error::Image(message) } else { Error::TooLarge(message) });
    }
    let orientation = decoder.orientation().map_err(damaged)?;
    let mut image = DynamicImage::from_decoder(decoder).map_err(damaged)?;
    if format == Some(ImageFormat::Jpeg) {
        file.seek(SeekFrom::Start(start))?;
        check_jpeg_scans(file).map_err(|error| Error::Image(format!("the JPEG is cut off or damaged: {error}")))?;
    }
    image.apply_orientation(orientation);
    Ok(image)
}

/// `image` fills in what a JPEG lacks with grey, and has no option against that. So its decoder reads the file once
/// more, strictly and at the smallest scale.
fn check_jpeg_scans(file: impl BufRead + Seek) -> Result<(), DecodeErrors> {
    let options = DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX);
    let options = options.jpeg_set_scale(JpegScale::Eighth);
    // Stray bytes between the headers are common, and harm no pixel.
    let mut decoder = JpegDecoder::new_with_options(file, options.set_strict_mode(false));
    decoder.decode_headers()?;
    decoder.set_options(options.set_strict_mode(true));
    decoder.decode()?;
    Ok(())
}

/// An input that holds one image of 1, 3 or 4 channels, which come last or first.
#[derive(Clone, Debug)]
pub struct ImageInput {
    info: TensorInfo,
    shape: Shape,
    /// The axis of the width follows it.
    height_axis: usize,
    channel_axis: Option<usize>,
}

impl ImageInput {
    /// Refuses an input of any other shape.
    pub fn new(info: &TensorInfo) -> Result<Self, Error> {
        let Some(shape) = info.fixed_shape() else { return Err(Error::Unsuitable("the input has no size yet".into())) };
        let (height_axis, channel_axis) = match *shape {
            [1, _, _, 1 | 3 | 4] => (1, Some(3)),
            [1, 1 | 3 | 4, _, _] => (2, Some(1)),
            [_, _, 1 | 3 | 4] => (0, Some(2)),
            [1 | 3 | 4, _, _] => (1, Some(0)),
            [(2..), (2..)] => (0, None),
            _ => {
                return Err(Error::Unsuitable(format!(
                    "an image needs an input such as [1,height,width,3], but this one is {info}"
                )));
            }
        };
        Ok(Self { info: info.clone(), shape, height_axis, channel_axis })
    }

    /// The input's width and height.
    pub fn size(&self) -> [usize; 2] {
        [self.height_axis + 1, self.height_axis].map(|axis| self.shape[axis])
    }

    /// Like [`Self::new`], for an input with `dynamic` axes, of which the width and the height take a `size`.
    pub fn dynamic(info: &TensorInfo, dynamic: &[bool], size: [usize; 2]) -> Result<Self, Error> {
        let is_dynamic = |axis: usize| dynamic.get(axis) == Some(&true);
        let with_shape = |shape: &[usize]| info.with_shape(shape).map_err(|error| Error::Unsuitable(error.to_string()));
        // A dynamic axis is stored as 1, and must not pass for the channels. The first of four is the batch.
        let (mut shape, first) = (info.fixed_shape().unwrap_or_default().to_vec(), usize::from(info.rank() == 4));
        let unlike_channels: Vec<_> =
            (0..shape.len()).map(|axis| if axis >= first && is_dynamic(axis) { 2 } else { shape[axis] }).collect();
        let this = Self::new(&with_shape(&unlike_channels)?).or_else(|_| Self::new(info))?;
        for (axis, size) in (this.height_axis..).zip([size[1], size[0]]).filter(|&(axis, _)| is_dynamic(axis)) {
            shape[axis] = size;
        }
        let shape = Shape::new(shape).map_err(|error| Error::Unsuitable(error.to_string()))?;
        Ok(Self { info: with_shape(&shape)?, shape, ..this })
    }

    /// The input's shape and encoding.
    pub fn info(&self) -> &TensorInfo {
        &self.info
    }

    /// An image, stretched to the input's size, normalized [as is usual](Normalization::usual_for) or as given, and
    /// quantized if the input is. Unless the input has four channels, white shows through transparent parts.
    pub fn tensor(&self, image: &DynamicImage, normalization: Option<&Normalization>) -> Result<Tensor, Error> {
        let values = self.values(image, normalization.unwrap_or(&Normalization::usual_for(&self.info)))?;
        Tensor::from_f32(self.info.clone(), &values)
            .map_err(|error| Error::Unsuitable(format!("the input cannot hold an image: {error}")))
    }

    /// The same before it is quantized.
    pub fn values(&self, image: &DynamicImage, normalization: &Normalization) -> Result<Vec<f32>, Error> {
        let (shape, [width, height]) = (self.shape, self.size());
        let channels = self.channel_axis.map_or(1, |axis| shape[axis]);
        let normalization = normalization.per_channel(channels)?;

        let mut pixels = image.to_rgba16();
        if channels < 4 {
            for pixel in pixels.pixels_mut() {
                let (white, alpha) = (u16::MAX, u32::from(pixel[3]));
                pixel.apply_without_alpha(|value| white - (u32::from(white - value) * alpha / u32::from(white)) as u16);
            }
        }
        let pixels = imageops::resize(&pixels, width as u32, height as u32, FilterType::Triangle);

        let strides = shape.strides();
        let channel_stride = self.channel_axis.map_or(0, |axis| strides[axis]);
        let mut values = vec![0.0; shape.elements()];
        for (x, y, pixel) in pixels.enumerate_pixels() {
            let first = y as usize * strides[self.height_axis] + x as usize * strides[self.height_axis + 1];
            for (channel, (mean, std)) in normalization.iter().enumerate() {
                let value = if channels == 1 { pixel.to_luma()[0] } else { pixel[channel] };
                values[first + channel * channel_stride] = (f32::from(value) / FINE_PER_LSB - mean) / std;
            }
        }
        Ok(values)
    }
}
