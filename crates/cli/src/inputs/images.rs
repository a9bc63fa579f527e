//! Images as inputs.

use std::io::{BufRead, Seek};

use anyhow::{Context, Result};
use image::DynamicImage;
use ulna::{Port, Tensor, TensorInfo};
use ulna_support::{ImageInput, Normalization, decode_image};

use super::sized;
use crate::model_file::ModelFile;

/// How an image's values from 0 to 255 become an input's.
#[derive(clap::Args)]
pub struct NormalizationFlags {
    /// What is subtracted from an image's values (0 to 255): one number, or one for each channel
    #[arg(long, value_name = "M[,M,M]", value_delimiter = ',', allow_negative_numbers = true)]
    mean: Vec<f32>,
    /// What they are then divided by. With neither option, the model's own are used; without those, floats run from -1 to 1
    /// and 8-bit inputs over their range
    #[arg(long, value_name = "S[,S,S]", value_delimiter = ',')]
    std: Vec<f32>,
}

impl NormalizationFlags {
    pub fn given(&self) -> Option<Normalization> {
        let or = |values: &[f32], default| if values.is_empty() { vec![default] } else { values.to_vec() };
        (!self.mean.is_empty() || !self.std.is_empty())
            .then(|| Normalization::new(or(&self.mean, 0.0), or(&self.std, 1.0)))
    }
}

/// An image, and the tensor of the input at `position`. Where that is dynamic, the image keeps its own size
/// unless the model asks for one.
pub fn read(
    file: impl BufRead + Seek,
    model: &ModelFile,
    position: usize,
    flags: &NormalizationFlags,
) -> Result<(DynamicImage, Tensor)> {
    let port: &Port = &model.inputs[position];
    let (image, declared) = (decode_image(file)?, model.metadata().inputs.get(position));
    let size = declared.and_then(|it| it.size).unwrap_or([image.width() as usize, image.height() as usize]);
    let input = ImageInput::dynamic(&port.info, &port.dynamic_axes(), size)?;
    let info = sized(port, &input.info().shape(), &model.limits)?;
    let tensor = match flags.given() {
        Some(given) => {
            let values = input.values(&image, &given).context("--mean and --std")?;
            if let Some(harm) = harm(&values, &info) {
                model.warn(format!(
                    "--mean and --std {harm}; they apply to values from 0 to 255, so multiply figures for 0 to 1 by 255"
                ));
            }
            Tensor::from_f32(info, &values).context("the input cannot hold an image")?
        }
        None => input.tensor(&image, declared.and_then(|it| it.normalization.as_ref()))?,
    };
    Ok((image, tensor))
}

/// What befalls most of an image, if that cannot have been meant.
fn harm(values: &[f32], input: &TensorInfo) -> Option<&'static str> {
    let (harm, range) = if input.data_type().is_float() {
        ("put much of the image past ±255", -256.0..=256.0)
    } else {
        let ((least, greatest), params) = (input.data_type().limits(), input.quant_params());
        ("clip most of the image", params.dequantize(least) - params.scale..=params.dequantize(greatest) + params.scale)
    };
    let outside = values.iter().filter(|value| !range.contains(value)).count();
    // Floats are not clipped, so a dark image shows the mistake only in its bright parts.
    (outside > values.len() / if input.data_type().is_float() { 10 } else { 2 }).then_some(harm)
}
