//! What `run` and `bench` share: from the arguments to a session whose inputs are set.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use image::DynamicImage;
use ulna::tflite::{self, InputInfo};
use ulna::{Buffer, Key, Loader, Model, Session};

use crate::{npy, picture, printable};

#[derive(clap::Args)]
pub struct Setup {
    /// The .tflite file
    model: PathBuf,
    /// An .npy, PNG or JPEG file; one for each input, in the model's order
    #[arg(long = "input", value_name = "FILE")]
    pub inputs: Vec<PathBuf>,
    /// The backends to use, the most preferred first [default: the fastest CPU backend, then cpu-ref]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    backends: Vec<String>,
    /// The most threads to use [default: one for each fast core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Lets float layers compute in f16 where that is faster, at the cost of precision
    #[arg(long)]
    allow_f16: bool,
    /// The signature to run [default: the first]
    #[arg(long, value_name = "NAME")]
    signature: Option<String>,
    /// The shape of an input that the model leaves open; without a name, of the next input in order
    #[arg(long = "shape", value_name = "[NAME=]1,224,224,3", value_parser = parse_shape)]
    shapes: Vec<(Option<String>, Vec<usize>)>,
    /// How often the body of a loop may run [default: 100000]
    #[arg(long, value_name = "N")]
    max_iterations: Option<u64>,
    #[command(flatten)]
    normalization: picture::Normalization,
}

fn parse_shape(text: &str) -> Result<(Option<String>, Vec<usize>)> {
    let (name, dims) = text.rsplit_once('=').map_or((None, text), |(name, dims)| (Some(name.into()), dims));
    let dims = dims.trim_matches(['[', ']']).split([',', 'x']).map(|dim| dim.trim().parse());
    Ok((name, dims.collect::<Result<_, _>>().context("expected sizes such as 1,224,224,3")?))
}

/// An input file that has been opened.
enum Source {
    Array(npy::Array<BufReader<File>>),
    Picture(DynamicImage),
}

impl Source {
    fn open(path: &Path) -> Result<Self> {
        let mut reader = BufReader::new(File::open(path)?);
        match reader.fill_buf()? {
            [] => bail!("expected an .npy, PNG or JPEG file, found an empty one"),
            start if start.starts_with(npy::MAGIC) => Ok(Self::Array(npy::Array::open(reader)?)),
            _ => Ok(Self::Picture(picture::decode(reader)?)),
        }
    }

    /// The shape that the file asks of an input.
    fn shape(&self, input: &InputInfo) -> Result<Vec<usize>> {
        let array = match self {
            Self::Array(array) => array,
            Self::Picture(picture) => return picture::shape(picture, input),
        };
        let suits = array.type_name() == input.info.data_type().to_string() && fits(input, &array.shape());
        ensure!(suits, "input {:?} must be {}, but the file holds {array}", input.name, describe(input));
        Ok(array.shape())
    }
}

/// A model that is ready to run.
pub struct Loaded {
    pub file: Buffer,
    pub model: Model,
    pub session: Session,
    /// From opening the model's file to having the session.
    pub time: Duration,
    pub has_picture: bool,
}

impl Loaded {
    /// Prints the model's warnings. That waits for success, so that a failure has one message.
    pub fn warn(&self) {
        self.model.warnings().iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
    }
}

impl Setup {
    /// Loads the model and sets the inputs. With `inputs_optional`, there may also be none at all.
    pub fn load(&self, inputs_optional: bool) -> Result<Loaded> {
        let named = |path: &Path| path.display().to_string();
        let sources = self.inputs.iter().map(|path| Source::open(path).with_context(|| named(path)));
        let sources: Vec<_> = sources.collect::<Result<_>>()?;

        let start = Instant::now();
        let file = tflite::read_file(&self.model)?;
        let signatures = tflite::describe(&file).with_context(|| named(&self.model))?;
        let chosen = self.signature.as_deref().map_or(Key::Position(0), Key::Name);
        let signature = &signatures[chosen.find("signature", signatures.iter().map(|signature| &*signature.name))?];
        let inputs = &signature.inputs;
        if sources.len() != inputs.len() && !(inputs_optional && sources.is_empty()) {
            let list: Vec<_> = inputs.iter().map(|input| format!("{:?} {}", input.name, describe(input))).collect();
            bail!("expected {} --input ({}), found {}", inputs.len(), list.join(", "), sources.len());
        }

        let mut shapes = self.given_shapes(inputs)?;
        for (((source, path), input), shape) in sources.iter().zip(&self.inputs).zip(inputs).zip(&mut shapes) {
            shape.get_or_insert(source.shape(input).with_context(|| named(path))?);
        }
        let mut loader = self.loader().signature(&signature.name);
        for (input, shape) in inputs.iter().zip(shapes) {
            if let Some(shape) = shape.filter(|shape| **shape != *input.info.shape()) {
                loader = loader.input_shape(&input.name, shape);
            }
        }
        let model = loader.load_bytes(file.clone()).with_context(|| named(&self.model))?;
        let mut session = model.session()?;
        let time = start.elapsed();

        let has_picture = sources.iter().any(|source| matches!(source, Source::Picture(_)));
        ensure!(has_picture || !self.normalization.is_given(), "--mean and --std apply to pictures, and none is given");
        for (position, (source, path)) in sources.into_iter().zip(&self.inputs).enumerate() {
            let tensor = session.input_mut(position)?;
            match source {
                Source::Array(array) => array.read_into(tensor),
                Source::Picture(picture) => picture::write_into(&picture, &self.normalization, tensor),
            }
            .with_context(|| named(path))?;
        }
        Ok(Loaded { file, model, session, time, has_picture })
    }

    /// A loader with the options that are not particular to the model.
    pub fn loader(&self) -> Loader {
        let mut loader = Loader::new().allow_f16(self.allow_f16);
        if !self.backends.is_empty() {
            loader = loader.backends(self.backends.iter().map(|id| id.trim()));
        }
        if let Some(threads) = self.threads {
            loader = loader.threads(threads.get());
        }
        if let Some(limit) = self.max_iterations {
            loader = loader.max_iterations(limit);
        }
        loader
    }

    /// For each input, the shape that `--shape` gives it.
    fn given_shapes(&self, inputs: &[InputInfo]) -> Result<Vec<Option<Vec<usize>>>> {
        let mut shapes = vec![None; inputs.len()];
        for (position, (name, shape)) in self.shapes.iter().enumerate() {
            let key = name.as_deref().map_or(Key::Position(position), Key::Name);
            let position = key.find("input", inputs.iter().map(|input| &*input.name)).context("--shape")?;
            let input = &inputs[position];
            ensure!(fits(input, shape), "input {:?} must be {}, but --shape is {shape:?}", input.name, describe(input));
            ensure!(shapes[position].replace(shape.clone()).is_none(), "--shape is given twice for {:?}", input.name);
        }
        Ok(shapes)
    }
}

/// Whether a shape differs from an input's only where that is open.
fn fits(input: &InputInfo, shape: &[usize]) -> bool {
    let stored = input.info.shape();
    shape.len() == stored.rank() && (0..shape.len()).all(|axis| shape[axis] == stored[axis] || input.open[axis])
}

/// An input's type and shape, with `?` for each open dimension.
fn describe(input: &InputInfo) -> String {
    let dim = |(size, &open): (&usize, &bool)| if open { "?".into() } else { size.to_string() };
    let dims: Vec<_> = input.info.shape().iter().zip(&input.open).map(dim).collect();
    format!("{}[{}]", input.info.data_type(), dims.join(","))
}
