//! From `--input` to tensors.

mod array;
pub mod images;
mod numbers;
mod text;

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ulna::{DataType, InputInfo, Key, Limits, Session, Tensor, TensorInfo, f16};

use crate::model_file::{ModelFile, describe};
use crate::npy;

const FORMATS: &str = "expected .npy, PNG, JPEG or numbers as text";

#[derive(clap::Args)]
#[command(next_help_heading = "Inputs")]
pub struct InputOptions {
    /// An .npy, PNG or JPEG file, or numbers as text; one for each input, by name or in the model's order
    #[arg(long = "input", value_name = "[NAME=]FILE")]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    conversion: numbers::Conversion,
    #[command(flatten)]
    normalization: images::Normalization,
}

/// A tensor for each input of a signature.
pub struct Inputs {
    pub tensors: Vec<Tensor>,
    pub has_image: bool,
}

impl InputOptions {
    /// The file of each input, in the model's order. Files without a name go to the inputs that are not named.
    pub fn paths(&self, inputs: &[InputInfo]) -> Result<Vec<PathBuf>> {
        let (mut named, mut unnamed) = (vec![None; inputs.len()], Vec::new());
        for argument in &self.inputs {
            match split_name(argument, inputs)? {
                Some((position, path)) => {
                    let name = &inputs[position].name;
                    ensure!(named[position].replace(path).is_none(), "--input is given twice for {name:?}");
                }
                None => unnamed.push(argument.as_path()),
            }
        }
        if self.inputs.len() != inputs.len() {
            let list: Vec<_> = inputs.iter().map(|input| format!("{:?} {}", input.name, describe(input))).collect();
            bail!("expected {} --input ({}), found {}", inputs.len(), list.join(", "), self.inputs.len());
        }
        let mut unnamed = unnamed.into_iter();
        Ok(named.into_iter().filter_map(|path| path.or_else(|| unnamed.next())).map(PathBuf::from).collect())
    }

    /// Reads one file for each input.
    pub fn read(&self, paths: &[PathBuf], model: &ModelFile) -> Result<Inputs> {
        let mut inputs = Inputs { tensors: Vec::new(), has_image: false };
        for (path, input) in paths.iter().zip(&model.inputs) {
            let read = self.read_one(path, input, &model.limits);
            let (tensor, is_image) = read.with_context(|| path.display().to_string())?;
            inputs.tensors.push(tensor);
            inputs.has_image |= is_image;
        }
        let normalizes = self.normalization.is_given();
        ensure!(inputs.has_image || !normalizes, "--mean and --std apply to images, and none is given");
        Ok(inputs)
    }

    /// The files' tensors or, if no file is given, seeded noise.
    pub fn read_or_invent(&self, model: &ModelFile) -> Result<Vec<Tensor>> {
        let paths = if self.inputs.is_empty() { Vec::new() } else { self.paths(&model.inputs)? };
        let mut tensors = self.read(&paths, model)?.tensors;
        let mut random = fastrand::Rng::with_seed(0);
        for input in &model.inputs[tensors.len()..] {
            let mut tensor = Tensor::zeros(sized(input, &input.info.shape(), &model.limits)?)?;
            fill_with_noise(&mut tensor, &mut random)?;
            tensors.push(tensor);
        }
        Ok(tensors)
    }

    /// A file's tensor, and whether it was an image. The contents decide the format, not the name.
    fn read_one(&self, path: &Path, input: &InputInfo, limits: &Limits) -> Result<(Tensor, bool)> {
        ensure!(!path.is_dir(), "{FORMATS}, found a folder; `ulna run` takes one folder of images");
        let mut file = BufReader::new(File::open(path)?);
        let start = file.fill_buf()?;
        ensure!(!start.is_empty(), "{FORMATS}, found an empty file");
        if start.starts_with(npy::MAGIC) {
            return Ok((array::read(npy::Array::open(file)?, input, &self.conversion, limits)?, false));
        }
        match image::guess_format(start) {
            Ok(format) if format.reading_enabled() => {
                Ok((images::read(file, format, input, &self.normalization, limits)?, true))
            }
            Ok(format) => bail!("{FORMATS}, found an image in {format:?} format"),
            Err(_) => Ok((text::read(file, input, &self.conversion, limits)?, false)),
        }
    }
}

/// Makes tensors the inputs of a session.
pub fn feed(session: &mut Session, tensors: Vec<Tensor>) -> Result<()> {
    Ok(tensors.into_iter().enumerate().try_for_each(|(position, tensor)| session.set_input(position, tensor))?)
}

/// The input that `NAME=FILE` names, and the file. Both names and paths may hold an `=`.
fn split_name<'a>(argument: &'a Path, inputs: &[InputInfo]) -> Result<Option<(usize, &'a Path)>> {
    let Some(text) = argument.to_str() else { return Ok(None) };
    let splits = inputs
        .iter()
        .enumerate()
        .filter_map(|(position, input)| Some((position, text.strip_prefix(&input.name)?.strip_prefix('=')?)));
    if let Some((position, path)) = splits.min_by_key(|(_, path)| path.len()) {
        return Ok(Some((position, Path::new(path))));
    }
    if let Some((name, _)) = text.split_once('=').filter(|(_, path)| !argument.exists() && Path::new(path).exists()) {
        Key::Name(name).find("input", inputs.iter().map(|input| &*input.name))?;
    }
    Ok(None)
}

/// An input with a shape that is within the limits.
fn sized(input: &InputInfo, shape: &[usize], limits: &Limits) -> Result<TensorInfo> {
    let info = input.info.with_shape(shape)?;
    limits.check_tensor(&info, format_args!("input {:?}", input.name))?;
    Ok(info)
}

/// Floats from -1 to 1, and 8-bit and 16-bit numbers of their whole range. The rest may be indices, and stay zero.
fn fill_with_noise(tensor: &mut Tensor, random: &mut fastrand::Rng) -> Result<()> {
    match tensor.data_type() {
        DataType::F32 => tensor.values_mut()?.fill_with(|| random.f32() * 2.0 - 1.0),
        DataType::F16 => tensor.values_mut()?.fill_with(|| f16::from_f32(random.f32() * 2.0 - 1.0)),
        DataType::I8 | DataType::U8 | DataType::I16 => random.fill(tensor.bytes_mut()),
        _ => {}
    }
    Ok(())
}
