//! `ulna run`

use std::fs;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use image::DynamicImage;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ulna::{Key, Port, Session, Tensor};
use ulna_support::{ImageInput, Metadata, class_count};

use crate::compilation::Compilation;
use crate::findings::{Circumstances, FindingOptions};
use crate::inputs::sources::{self, Argument};
use crate::inputs::{InputOptions, Inputs, Sound, feed};
use crate::limits::message_with_flag;
use crate::model_file::{ModelFile, ModelOptions};
use crate::report::Report;
use crate::{drawing, outputs};

/// How many of a folder's unreadable files the message names.
const NAMED_FAILURES: usize = 5;

#[derive(clap::Args)]
#[command(mut_arg("inputs", |inputs| {
    let help = format!("{}. One may be a folder of such files", inputs.get_help().cloned().unwrap_or_default());
    inputs.help(help)
}))]
pub struct Arguments {
    /// Writes the outputs there as 0.npy, 1.npy, ...
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Draws the boxes, keypoints or mask over the image. For a folder of images, this is a folder too
    #[arg(long, value_name = "FILE")]
    draw: Option<PathBuf>,
    /// Writes the results of every layer there
    #[arg(long, value_name = "DIR")]
    dump_layers: Option<PathBuf>,
    /// Gives quantized results as floats
    #[arg(long)]
    dequantize: bool,
    /// Makes an output an input of a sound's next frame. Without a file, that input starts at zero
    #[arg(long, value_name = "OUTPUT=INPUT", value_parser = parse_binding)]
    bind: Vec<(String, String)>,
    #[command(flatten)]
    findings: FindingOptions,
    #[command(flatten)]
    inputs: InputOptions,
    #[command(flatten)]
    compilation: Compilation,
    #[command(flatten)]
    model: ModelOptions,
}

fn parse_binding(text: &str) -> Result<(String, String)> {
    text.split_once('=').map(|(output, input)| (output.into(), input.into())).context("expected OUTPUT=INPUT")
}

pub fn run(arguments: &Arguments, json: bool, out: &mut impl Write) -> Result<()> {
    let model = arguments.model.open()?;
    let input =
        |(_, name): &(String, String)| Key::Name(name).find("input", model.inputs.iter().map(|input| &*input.name));
    let bound = arguments.bind.iter().map(input).collect::<Result<Vec<_>, _>>().context("--bind")?;
    let files = arguments.inputs.arguments(&model)?;
    let mut runner = Runner { arguments, model: &model, json, bound, session: None, metadata: None };
    let is_for_one_run = |path| files.len() == 1 && sources::is_bundle(path, &model.inputs);
    match files.iter().position(|(_, path)| path.is_dir() && !is_for_one_run(path)) {
        Some(folder) => runner.run_folder(files, folder, out)?,
        None => {
            arguments.draw.as_deref().map(drawing::format).transpose()?;
            runner.run(arguments.inputs.read(&files, &model, &runner.bound)?, None, out)?;
        }
    }
    model.print_warnings(runner.session.as_ref().map_or(&[], |session| session.model().warnings()));
    Ok(())
}

struct Runner<'a> {
    arguments: &'a Arguments,
    model: &'a ModelFile,
    json: bool,
    /// The positions of the inputs of `--bind`.
    bound: Vec<usize>,
    /// Kept for as long as the inputs change only in dynamic dimensions.
    session: Option<Session>,
    /// With the labels that are given.
    metadata: Option<Metadata>,
}

/// What is being run.
#[derive(Clone, Copy)]
struct Subject<'a> {
    /// Its path, if it is one of a folder.
    file: Option<&'a Path>,
    image: Option<&'a DynamicImage>,
    input_size: Option<[usize; 2]>,
    seconds: Option<f64>,
}

impl Subject<'_> {
    /// Where its own files go within a folder.
    fn within(self, folder: &Path) -> PathBuf {
        self.file.and_then(Path::file_name).map_or(folder.into(), |name| folder.join(name))
    }
}

impl Runner<'_> {
    /// Runs once for each file in the folder among `files`. One that cannot be read does not stop the others.
    fn run_folder(&mut self, mut files: Vec<Argument>, folder: usize, out: &mut impl Write) -> Result<()> {
        let (listed, noun) = sources::list(&files[folder].1)?;
        if let Some(drawings) = &self.arguments.draw {
            fs::create_dir_all(drawings).with_context(|| format!("cannot write to {}", drawings.display()))?;
            ensure!(drawings.canonicalize()? != files[folder].1.canonicalize()?, "--draw would overwrite the images");
        }
        let style = ProgressStyle::with_template(&format!("{{bar:40}} {{pos}}/{{len}} {noun}, {{eta}} left"))?;
        let progress = ProgressBar::new(listed.len() as u64).with_style(style).with_finish(ProgressFinish::AndClear);
        let mut failures = Vec::new();
        for file in &listed {
            files[folder].1.clone_from(file);
            match self.arguments.inputs.read(&files, self.model, &self.bound) {
                Ok(inputs) => self.run(inputs, Some(file), &mut Beside(&progress, &mut *out))?,
                Err(error) => failures.push(message_with_flag(&error)),
            }
            progress.inc(1);
        }
        let failed = failures.len();
        failures.dedup();
        failures.truncate(NAMED_FAILURES);
        if failed > 0 {
            bail!("{failed} of {} {noun} did not run: {}", listed.len(), failures.join("; "));
        }
        Ok(())
    }

    /// Runs from a fresh state, writes the files, and prints the results.
    fn run(&mut self, inputs: Inputs, file: Option<&Path>, out: &mut impl Write) -> Result<()> {
        let (arguments, Inputs { tensors, image, sound }) = (self.arguments, inputs);
        ensure!(image.is_some() || arguments.draw.is_none(), "--draw needs an input that is an image");
        ensure!(sound.is_some() || self.bound.is_empty(), "--bind needs an input that is a WAV file");
        let shaped = tensors[image.as_ref().map_or(0, |image| image.0)..]
            .iter()
            .find_map(|tensor| ImageInput::new(tensor.info()).ok());
        let image = image.as_ref().map(|image| &image.1);
        let subject = Subject { file, image, input_size: shaped.map(|input| input.size()), seconds: None };

        let mut session = self.load(&tensors)?;
        session.reset();
        feed(&mut session, tensors)?;
        let mut out = BufWriter::new(out);
        match sound.filter(|(_, sound)| sound.frames() > 1) {
            Some((input, sound)) => self.stream(&mut session, (input, &sound), subject, &mut out)?,
            None => {
                session.run()?;
                self.report(&session, subject, &mut out)?;
            }
        }
        self.session = Some(session);
        Ok(out.flush()?)
    }

    /// Runs frame after frame, and keeps the state. The saved outputs get a first axis of frames.
    fn stream(
        &mut self,
        session: &mut Session,
        (input, sound): (usize, &Sound),
        subject: Subject<'_>,
        out: &mut impl Write,
    ) -> Result<()> {
        let mut saved: Vec<Tensor> = Vec::new();
        for frame in 0..sound.frames() {
            session.set_input(input, sound.frame(frame)?)?;
            session.run()?;
            self.report(session, Subject { seconds: Some(sound.seconds(frame)), ..subject }, out)?;
            if self.arguments.output_dir.is_some() {
                for (position, output) in session.outputs().enumerate() {
                    let (output, frames) = (outputs::as_asked(output, self.arguments.dequantize)?, sound.frames());
                    ensure!(
                        !output.data_type().is_object(),
                        "output {position} holds no numbers, so its frames cannot be saved"
                    );
                    let info = ulna::TensorInfo::new([&[frames], &*output.shape()].concat(), output.data_type())?;
                    if frame == 0 {
                        self.model.limits.check_tensor(&info, format_args!("all frames of output {position}"))?;
                        saved.push(Tensor::zeros(info.clone())?);
                    }
                    ensure!(
                        *saved[position].info() == info,
                        "output {position} changes its shape, so its frames cannot be saved"
                    );
                    saved[position].bytes_mut()[frame * output.bytes().len()..][..output.bytes().len()]
                        .copy_from_slice(output.bytes());
                }
            }
            for ((output, _), &input) in self.arguments.bind.iter().zip(&self.bound) {
                let state = session.output(&**output).context("--bind")?.clone();
                session.set_input(input, state).context("--bind")?;
            }
        }
        self.save(session, saved.iter(), subject)
    }

    fn save<'t>(
        &self,
        session: &Session,
        results: impl Iterator<Item = &'t Tensor>,
        subject: Subject<'_>,
    ) -> Result<()> {
        let Arguments { dump_layers, output_dir, dequantize, .. } = self.arguments;
        dump_layers
            .iter()
            .try_for_each(|folder| outputs::dump_layers(session, *dequantize, &subject.within(folder)))?;
        output_dir.as_ref().map_or(Ok(()), |folder| outputs::save(results, *dequantize, &subject.within(folder)))
    }

    /// Prints what one run has found. Unless it was a frame, its files are written first.
    fn report(&mut self, session: &Session, subject: Subject<'_>, out: &mut impl Write) -> Result<()> {
        let (arguments, tensors) = (self.arguments, Vec::from_iter(session.outputs()));
        let may_mean_more =
            subject.input_size.is_some() || tensors.iter().any(|tensor| class_count(tensor.info()).is_some());
        if self.metadata.is_none() {
            let own = if may_mean_more { self.model.metadata().clone() } else { Metadata::default() };
            self.metadata = Some(arguments.findings.relabel(own)?);
        }
        let circumstances = Circumstances {
            metadata: self.metadata.as_ref().expect("it has just been read"),
            input_size: subject.input_size,
            has_image: subject.image.is_some(),
            wants_mask: arguments.draw.is_some(),
        };
        let findings = arguments.findings.find(&tensors, &circumstances)?;
        if let Some((image, path)) = subject.image.zip(arguments.draw.as_ref()) {
            drawing::draw(image, &findings, &subject.within(path))?;
        }
        if subject.seconds.is_none() {
            self.save(session, session.outputs(), subject)?;
        }

        let named = session.signature().outputs.iter().zip(session.outputs());
        let shown = named.map(|(port, tensor)| Ok((&*port.name, outputs::as_asked(tensor, arguments.dequantize)?)));
        let own_size = subject.image.map(|image| [image.width() as usize, image.height() as usize]);
        let report = Report {
            file: subject.file.map(Path::to_string_lossy),
            seconds: subject.seconds,
            outputs: shown.collect::<Result<_>>()?,
            findings: &findings,
            size: own_size.or(subject.input_size).unwrap_or_default().map(|pixels| pixels as f32),
        };
        if self.json { report.write_json(out) } else { report.print(out) }
    }

    fn load(&mut self, tensors: &[Tensor]) -> Result<Session> {
        let takes = |(port, tensor): (&Port, &Tensor)| {
            let (own, given) = (port.info.shape(), tensor.shape());
            own.rank() == given.rank()
                && (0..own.rank()).all(|axis| own[axis] == given[axis] || port.dimensions[axis].is_some())
        };
        let known = self.session.take().filter(|session| session.signature().inputs.iter().zip(tensors).all(takes));
        let loader = self.arguments.compilation.loader().keep_layers(self.arguments.dump_layers.is_some());
        known.map_or_else(|| self.model.session(loader, tensors), Ok)
    }
}

/// Writes without tearing a progress bar.
struct Beside<'a, W>(&'a ProgressBar, W);

impl<W: Write> Write for Beside<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.suspend(|| self.1.write(bytes))
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.1.flush()
    }
}
