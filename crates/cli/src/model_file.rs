//! A model's file, in any format, with the signature and the input shapes that were asked for.

use std::cell::{OnceCell, RefCell};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ulna::{Key, Limits, Loader, ModelData, Network, Port, Session, SignatureInfo, Tensor};
use ulna_support::Metadata;

use crate::limits::LimitFlags;
use crate::terminal;

#[derive(clap::Args)]
pub struct ModelOptions {
    /// The .tflite, .onnx or .ulna file
    #[arg(index = 1, required = true, help_heading = None)]
    model: Option<PathBuf>,
    /// The signature to use [default: the first]
    #[arg(long, value_name = "NAME", help_heading = "Model")]
    pub signature: Option<String>,
    /// The shape of an input, in which fixed dimensions may change too; without a name, of the next input in order
    #[arg(long = "shape", value_name = "[NAME=]1,224,224,3", value_parser = parse_shape, help_heading = "Model")]
    shapes: Vec<(Option<String>, Vec<usize>)>,
    /// The seed of the model's random operators [default: the file's, or a new one]
    #[arg(long, value_name = "N", help_heading = "Model")]
    seed: Option<u64>,
    /// Maps the file instead of copying it; it must then not be overwritten until the command ends
    #[arg(long, conflicts_with = "no_mmap", help_heading = "Model")]
    mmap: bool,
    /// Reads the file into memory instead of copying it to a temporary file
    #[arg(long, help_heading = "Model")]
    no_mmap: bool,
    #[command(flatten)]
    limits: LimitFlags,
}

fn parse_shape(text: &str) -> Result<(Option<String>, Vec<usize>)> {
    let (name, dims) = text.rsplit_once('=').map_or((None, text), |(name, dims)| (Some(name.into()), dims));
    let dims = dims.trim_matches(['[', ']']).split([',', 'x']).map(|dim| dim.trim().parse());
    Ok((name, dims.collect::<Result<_, _>>().context("expected sizes such as 1,224,224,3")?))
}

pub struct ModelFile {
    path: PathBuf,
    pub data: ModelData,
    pub limits: Limits,
    seed: Option<u64>,
    /// As the file has them.
    pub signatures: Vec<SignatureInfo>,
    pub chosen: usize,
    /// Those of the chosen signature. What `--shape` has decided is no longer dynamic.
    pub inputs: Vec<Port>,
    /// The positions of the inputs that `--shape` has not changed, though it has one like them.
    unshaped: Vec<usize>,
    metadata: OnceCell<Metadata>,
    warnings: RefCell<Vec<String>>,
}

impl ModelOptions {
    pub fn has_shapes(&self) -> bool {
        !self.shapes.is_empty()
    }

    pub fn open(&self) -> Result<ModelFile> {
        let limits = self.limits.limits();
        let path = self.model.clone().context("no model is given")?;
        let mut loader = Loader::new().limits(limits);
        if self.mmap || self.no_mmap {
            loader = loader.mmap(self.mmap);
        }
        let data = loader.open(&path)?;
        let signatures = loader.describe(&data.bytes).with_context(|| path.display().to_string())?;
        let key = self.signature.as_deref().map_or(Key::Position(0), Key::Name);
        let chosen = key.find("signature", signatures.iter().map(|signature| &*signature.name))?;
        let stored = &signatures[chosen].inputs;
        let (inputs, given) = self.with_shapes(stored.clone())?;
        let is_like_given = |input: &Port| {
            let mut shaped = stored.iter().zip(&given).filter(|&(_, &given)| given);
            shaped.any(|(other, _)| input.dynamic_axes().contains(&true) || input.info.shape() == other.info.shape())
        };
        let unshaped =
            (0..stored.len()).filter(|&position| !given[position] && is_like_given(&stored[position])).collect();
        let (seed, metadata, warnings) = (self.seed, OnceCell::new(), RefCell::default());
        Ok(ModelFile { path, data, limits, seed, signatures, chosen, inputs, unshaped, metadata, warnings })
    }

    /// The inputs, and which of them have been given a shape.
    fn with_shapes(&self, mut inputs: Vec<Port>) -> Result<(Vec<Port>, Vec<bool>)> {
        let mut given = vec![false; inputs.len()];
        for (position, (name, shape)) in self.shapes.iter().enumerate() {
            let key = name.as_deref().map_or(Key::Position(position), Key::Name);
            let position = key.find("input", inputs.iter().map(|input| &*input.name)).context("--shape")?;
            let input = &mut inputs[position];
            ensure!(!std::mem::replace(&mut given[position], true), "--shape is given twice for {:?}", input.name);
            input.info = input.info.with_shape(shape).context("--shape")?;
            input.dimensions = vec![None; shape.len()];
            input.unknown_rank = false;
        }
        Ok((inputs, given))
    }
}

impl ModelFile {
    /// Tells a loader the limits, the seed and the shapes: those of the tensors, if there are any, or else those asked for.
    pub fn prepare(&self, loader: Loader, tensors: &[Tensor]) -> Loader {
        let mut loader = loader.limits(self.limits);
        if let Some(seed) = self.seed {
            loader = loader.seed(seed);
        }
        self.warn_of_unshaped(tensors);
        for (position, stored) in self.signatures[self.chosen].inputs.iter().enumerate() {
            let shape = tensors.get(position).map_or(self.inputs[position].info.shape(), Tensor::shape);
            if shape != stored.info.shape() {
                loader = loader.input_shape(&stored.name, shape);
            }
        }
        loader
    }

    /// An input whose file has a shape of its own was not left as it was.
    fn warn_of_unshaped(&self, tensors: &[Tensor]) {
        let is_left = |&&position: &&usize| {
            tensors.get(position).is_none_or(|tensor| tensor.shape() == self.inputs[position].info.shape())
        };
        let left = self.unshaped.iter().filter(is_left).map(|&position| &self.inputs[position]);
        let left: Vec<_> = left.map(|input| format!("{:?} is still {}", input.name, input.info)).collect();
        if !left.is_empty() {
            self.warn(format!("--shape is given once for each input, and {}", left.join(" and ")));
        }
    }

    /// Keeps a warning until the command has succeeded.
    pub fn warn(&self, warning: String) {
        let mut warnings = self.warnings.borrow_mut();
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Prints those, and some more.
    pub fn print_warnings(&self, more: &[String]) {
        terminal::warn(&[&self.warnings.take(), more].concat());
    }

    /// What an error begins with. A warning may be its cause.
    fn context(&self) -> String {
        let warnings: String = self.warnings.borrow().iter().map(|warning| format!(" ({warning})")).collect();
        format!("{}{warnings}", self.path.display())
    }

    /// What the model says about itself. It takes a reading of its own, so it is not read until it is asked for.
    pub fn metadata(&self) -> &Metadata {
        self.metadata.get_or_init(|| {
            let loader = Loader::new().limits(self.limits).stand_ins(true).dynamic_shapes(true);
            // If the model cannot be read, loading it will say why.
            let network = loader.signature(&self.signatures[self.chosen].name).parse(self.data.clone());
            network.map(|network| self.metadata_of(&network)).unwrap_or_default()
        })
    }

    /// The same from a network that has been read.
    pub fn metadata_of(&self, network: &Network) -> Metadata {
        let metadata = Metadata::read(network, &self.data.bytes);
        metadata.warnings.iter().for_each(|warning| self.warn(warning.clone()));
        metadata
    }

    /// The network, as a [prepared](Self::prepare) loader reads it.
    pub fn parse(&self, loader: &Loader) -> Result<Network> {
        loader.parse(self.data.clone()).with_context(|| self.context())
    }

    /// The chosen signature, compiled for some inputs.
    pub fn session(&self, loader: Loader, tensors: &[Tensor]) -> Result<Session> {
        let loader = self.prepare(loader, tensors).signature(&self.signatures[self.chosen].name);
        let model = loader.load_bytes(self.data.clone()).with_context(|| self.context())?;
        Ok(model.session()?)
    }
}

/// An input's type and shape, with `?` for each dynamic dimension.
pub fn describe(input: &Port) -> String {
    let dim = |(size, dynamic): (&usize, bool)| if dynamic { "?".into() } else { size.to_string() };
    let dims: Vec<_> = input.info.shape().iter().zip(input.dynamic_axes()).map(dim).collect();
    format!("{}[{}]", input.info.data_type(), dims.join(","))
}
