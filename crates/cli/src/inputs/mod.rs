//! From `--input` to tensors.

mod array;
mod images;
mod numbers;
mod objects;
mod sound;
pub mod sources;
mod text;
mod wav;

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use image::DynamicImage;
use ulna::{DataType, Limits, Port, Session, Tensor, TensorInfo, f16};
use zip::ZipArchive;

pub use self::sound::Sound;
use self::sources::{Argument, Source};
use crate::model_file::ModelFile;
use crate::npy;

const FORMATS: &str = "expected .npy, .npz, PNG, JPEG, BMP, WebP, WAV or numbers as text";

#[derive(clap::Args)]
#[command(next_help_heading = "Inputs")]
pub struct InputOptions {
    /// An .npy or .npz file, an image, a WAV file or numbers as text; one for each input, by name or in the model's order
    #[arg(long = "input", value_name = "[NAME=]FILE")]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    conversion: numbers::Conversion,
    #[command(flatten)]
    normalization: images::NormalizationFlags,
    /// What sound is resampled to [default: the model's own rate, or 16000]
    #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(sound::RATES))]
    sample_rate: Option<u32>,
}

/// A tensor for each input of a signature, and what they were made of.
#[derive(Default)]
pub struct Inputs {
    pub tensors: Vec<Tensor>,
    /// The first image, with its input's position.
    pub image: Option<(usize, DynamicImage)>,
    /// Likewise. The tensor is its first frame.
    pub sound: Option<(usize, Sound)>,
}

impl InputOptions {
    pub fn arguments(&self, model: &ModelFile) -> Result<Vec<Argument>> {
        self.inputs.iter().map(|argument| sources::split_name(argument, &model.inputs)).collect()
    }

    /// Reads a file for each input. Those that are `optional` are zeros without one.
    pub fn read(&self, arguments: &[Argument], model: &ModelFile, optional: &[usize]) -> Result<Inputs> {
        let mut inputs = Inputs::default();
        for (source, input) in sources::assign(arguments, &model.inputs, optional)?.iter().zip(&model.inputs) {
            let tensor = match source {
                Some(source) => {
                    self.read_next(source, model, &mut inputs).with_context(|| source.path().display().to_string())?
                }
                None => zeros(input, &model.limits)?,
            };
            inputs.tensors.push(tensor);
        }
        self.check_flags(&inputs).map(|()| inputs)
    }

    fn check_flags(&self, inputs: &Inputs) -> Result<()> {
        ensure!(
            inputs.image.is_some() || self.normalization.given().is_none(),
            "--mean and --std apply to images, and none is given"
        );
        ensure!(
            inputs.sound.is_some() || self.sample_rate.is_none(),
            "--sample-rate applies to WAV files, and none is given"
        );
        Ok(())
    }

    /// The files' tensors or, if no file is given, seeded noise.
    pub fn read_or_invent(&self, model: &ModelFile) -> Result<Vec<Tensor>> {
        if !self.inputs.is_empty() {
            return Ok(self.read(&self.arguments(model)?, model, &[])?.tensors);
        }
        self.check_flags(&Inputs::default())?;
        noise(&model.inputs, &model.limits)
    }

    /// The tensor of the next input. A file's contents decide its format, not its name.
    fn read_next(&self, source: &Source, model: &ModelFile, inputs: &mut Inputs) -> Result<Tensor> {
        let position = inputs.tensors.len();
        let (input, limits) = (&model.inputs[position], &model.limits);
        ensure!(!source.path().is_dir(), "{FORMATS}, found a folder; `ulna run` takes one folder, and runs each file");
        let mut file = BufReader::new(File::open(source.path())?);
        if let Source::Archived(_, index) = *source {
            return array::read(
                npy::Array::open(ZipArchive::new(file)?.by_index(index)?)?,
                input,
                &self.conversion,
                limits,
            );
        }
        if input.info.data_type().is_object() {
            return objects::read(file, input, limits);
        }
        let start = file.fill_buf()?;
        ensure!(!start.is_empty(), "{FORMATS}, found an empty file");
        if start.starts_with(npy::MAGIC) {
            return array::read(npy::Array::open(file)?, input, &self.conversion, limits);
        }
        if wav::is_wav(start) {
            ensure!(inputs.sound.is_none(), "only one input can be a WAV file");
            let declared = || model.metadata().inputs.get(position)?.sample_rate;
            let sound =
                Sound::read(file, input, self.sample_rate.or_else(declared).unwrap_or(sound::USUAL_RATE), limits)?;
            if !sound.suits_its_input() {
                model.warn(
                    "the input holds no negative numbers, so the model may expect a spectrogram, and not samples"
                        .into(),
                );
            }
            return inputs.sound.insert((position, sound)).1.frame(0);
        }
        match image::guess_format(start) {
            Ok(format) if format.reading_enabled() => {
                let (image, tensor) = images::read(file, model, position, &self.normalization)?;
                inputs.image.get_or_insert((position, image));
                Ok(tensor)
            }
            Ok(format) => bail!("{FORMATS}, found an image in {format:?} format"),
            Err(_) => text::read(file, input, &self.conversion, limits),
        }
    }
}

/// Makes tensors the inputs of a session.
pub fn feed(session: &mut Session, tensors: Vec<Tensor>) -> Result<()> {
    Ok(tensors.into_iter().enumerate().try_for_each(|(position, tensor)| session.set_input(position, tensor))?)
}

/// Seeded noise for each input.
pub fn noise(inputs: &[Port], limits: &Limits) -> Result<Vec<Tensor>> {
    let mut random = fastrand::Rng::with_seed(0);
    let mut tensors = Vec::new();
    for input in inputs {
        let (data_type, is_scalar) = (input.info.data_type(), input.info.rank() == 0);
        let has_default = data_type != DataType::Map && (data_type != DataType::Tensor || is_scalar);
        ensure!(has_default, "input {:?} is a sequence or a map, so it needs --input", input.name);
        let mut tensor = zeros(input, limits)?;
        fill_with_noise(&mut tensor, &mut random)?;
        tensors.push(tensor);
    }
    Ok(tensors)
}

fn zeros(input: &Port, limits: &Limits) -> Result<Tensor> {
    Ok(Tensor::zeros(sized(input, &input.info.shape(), limits)?)?)
}

/// An input with a shape that is within the limits.
fn sized(input: &Port, shape: &[usize], limits: &Limits) -> Result<TensorInfo> {
    let info = input.info.with_shape(shape)?;
    limits.check_tensor(&info, format_args!("input {:?}", input.name))?;
    Ok(info)
}

/// Floats from -1 to 1, and 8-bit and 16-bit numbers of their whole range. The rest may be indices, and stay zero.
fn fill_with_noise(tensor: &mut Tensor, random: &mut fastrand::Rng) -> Result<()> {
    match tensor.data_type() {
        DataType::F64 => tensor.values_mut()?.fill_with(|| random.f64() * 2.0 - 1.0),
        DataType::F32 => tensor.values_mut()?.fill_with(|| random.f32() * 2.0 - 1.0),
        DataType::F16 => tensor.values_mut()?.fill_with(|| f16::from_f32(random.f32() * 2.0 - 1.0)),
        DataType::I8 | DataType::U8 | DataType::I16 | DataType::U16 => random.fill(tensor.bytes_mut()),
        _ => {}
    }
    Ok(())
}
