//! `ulna run`

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use ulna::{Port, Session, Tensor};

use crate::compilation::Compilation;
use crate::inputs::{InputOptions, Inputs, feed, images};
use crate::labels::Labels;
use crate::limits::message_with_flag;
use crate::model_file::{ModelFile, ModelOptions};
use crate::outputs::{self, Class, class_count};
use crate::terminal::{printable, warn};

/// How many of a folder's unreadable images the message names.
const NAMED_FAILURES: usize = 5;

#[derive(clap::Args)]
#[command(mut_arg("inputs", |inputs| {
    let help = format!("{}. One may be a folder of images", inputs.get_help().cloned().unwrap_or_default());
    inputs.help(help)
}))]
pub struct Arguments {
    /// Writes the outputs there as 0.npy, 1.npy, ...
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Writes the results of every layer there
    #[arg(long, value_name = "DIR")]
    dump_layers: Option<PathBuf>,
    /// Gives quantized results as floats
    #[arg(long)]
    dequantize: bool,
    /// A text file with one class on each line [default: the one in the model's appended zip]
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// How many classes to print
    #[arg(long, value_name = "N", default_value_t = 5)]
    top: usize,
    #[command(flatten)]
    inputs: InputOptions,
    #[command(flatten)]
    compilation: Compilation,
    #[command(flatten)]
    model: ModelOptions,
}

pub fn run(arguments: &Arguments, json: bool, out: &mut impl Write) -> Result<()> {
    let model = arguments.model.open()?;
    let paths = arguments.inputs.paths(&model.inputs)?;
    let mut runner = Runner { arguments, model: &model, json, loaded: None };
    match paths.iter().position(|path| path.is_dir()) {
        Some(folder) => runner.run_folder(paths, folder, out)?,
        None => {
            let report = runner.run(arguments.inputs.read(&paths, &model)?, None)?;
            out.write_all(&report)?;
        }
    }
    runner.loaded.iter().for_each(|loaded| warn(loaded.session.model().warnings()));
    Ok(())
}

struct Runner<'a> {
    arguments: &'a Arguments,
    model: &'a ModelFile,
    json: bool,
    /// Kept for as long as the inputs change only in dynamic dimensions.
    loaded: Option<Loaded>,
}

struct Loaded {
    session: Session,
    /// With the numbers of classes for which they were chosen.
    labels: Option<(Vec<usize>, Vec<Labels>)>,
}

impl Runner<'_> {
    /// Runs once for each image in the folder among `paths`. One that cannot be read does not stop the others.
    fn run_folder(&mut self, mut paths: Vec<PathBuf>, folder: usize, out: &mut impl Write) -> Result<()> {
        let images = images::list(&paths[folder])?;
        let style = ProgressStyle::with_template("{bar:40} {pos}/{len} images, {eta} left")?;
        let progress = ProgressBar::new(images.len() as u64).with_style(style).with_finish(ProgressFinish::AndClear);
        let mut failures = Vec::new();
        for image in &images {
            paths[folder].clone_from(image);
            match self.arguments.inputs.read(&paths, self.model) {
                Ok(inputs) => {
                    let report = self.run(inputs, Some(image))?;
                    progress.suspend(|| out.write_all(&report))?;
                }
                Err(error) => failures.push(message_with_flag(&error)),
            }
            progress.inc(1);
        }
        let failed = failures.len();
        failures.dedup();
        failures.truncate(NAMED_FAILURES);
        if failed > 0 {
            bail!("{failed} of {} images did not run: {}", images.len(), failures.join("; "));
        }
        Ok(())
    }

    /// Runs from a fresh state, writes the files, and gives what is to be printed.
    fn run(&mut self, inputs: Inputs, image: Option<&Path>) -> Result<Vec<u8>> {
        let (arguments, model, json) = (self.arguments, self.model, self.json);
        let Loaded { session, labels } = self.load(&inputs.tensors)?;
        session.reset();
        feed(session, inputs.tensors)?;
        session.run()?;
        let classes: Vec<_> = session.outputs().filter_map(|output| class_count(output.info())).collect();
        let (_, labels) = match labels.take().filter(|(known, _)| *known == classes) {
            Some(known) => labels.insert(known),
            None => labels.insert((classes.clone(), Labels::find(arguments.labels.as_deref(), model, &classes)?)),
        };

        let own = |folder: &PathBuf| image.and_then(Path::file_name).map_or(folder.clone(), |name| folder.join(name));
        if let Some(folder) = &arguments.dump_layers {
            outputs::dump_layers(session, arguments.dequantize, &own(folder))?;
        }
        if let Some(folder) = &arguments.output_dir {
            outputs::save(session, arguments.dequantize, &own(folder))?;
        }

        let mut results = Vec::new();
        for (port, tensor) in session.signature().outputs.iter().zip(session.outputs()) {
            let count = class_count(tensor.info());
            let names = count.and_then(|count| labels.iter().find_map(|labels| labels.for_classes(count)));
            let holds_classes = names.is_some() || count.is_some() && inputs.has_image;
            let classes =
                holds_classes.then(|| outputs::best_classes(tensor, &names.unwrap_or_default(), arguments.top));
            results.push((&*port.name, outputs::as_asked(tensor, arguments.dequantize)?, classes));
        }
        let results = results.iter().map(|(name, tensor, classes)| (*name, &**tensor, classes.as_deref()));
        let image = image.map(Path::to_string_lossy);
        if json { Ok(to_json(image.as_deref(), results)) } else { to_text(image.as_deref(), results) }
    }

    fn load(&mut self, tensors: &[Tensor]) -> Result<&mut Loaded> {
        let takes = |(port, tensor): (&Port, &Tensor)| {
            let (own, given) = (port.info.shape(), tensor.shape());
            own.rank() == given.rank()
                && (0..own.rank()).all(|axis| own[axis] == given[axis] || port.dimensions[axis].is_some())
        };
        let suits = |loaded: &Loaded| loaded.session.signature().inputs.iter().zip(tensors).all(takes);
        if let Some(loaded) = self.loaded.take().filter(suits) {
            return Ok(self.loaded.insert(loaded));
        }
        let loader = self.arguments.compilation.loader().keep_layers(self.arguments.dump_layers.is_some());
        let session = self.model.session(loader, tensors)?;
        Ok(self.loaded.insert(Loaded { session, labels: None }))
    }
}

/// An output's name and tensor, and its best classes if it holds scores.
type Output<'a> = (&'a str, &'a Tensor, Option<&'a [Class<'a>]>);

fn to_text<'a>(image: Option<&str>, results: impl Iterator<Item = Output<'a>>) -> Result<Vec<u8>> {
    let mut text = image.map_or(String::new(), |image| format!("== {}\n", printable(image))).into_bytes();
    for (name, tensor, classes) in results {
        writeln!(text, "{}: {}", printable(name), tensor.info())?;
        match classes {
            Some(classes) => outputs::print_classes(classes, &mut text)?,
            None => outputs::print_values(tensor, &mut text)?,
        }
    }
    Ok(text)
}

fn to_json<'a>(image: Option<&str>, results: impl Iterator<Item = Output<'a>>) -> Vec<u8> {
    let outputs = results.map(|(name, tensor, classes)| {
        let mut output = outputs::describe(name, tensor.info());
        output["values"] = outputs::values(tensor);
        if let Some(classes) = classes {
            let describe = |it: &Class<'_>| json!({ "class": it.number, "score": it.score, "label": it.label });
            output["classes"] = classes.iter().map(describe).collect();
        }
        output
    });
    format!("{}\n", json!({ "picture": image, "outputs": outputs.collect::<Vec<_>>() })).into_bytes()
}
