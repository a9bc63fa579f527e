//! `ulna run`

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ulna::{Session, Tensor, TensorInfo};

use crate::labels::Labels;
use crate::load::{self, Loaded};
use crate::{npy, printable};

/// How many values are shown of an output that holds no classes.
const SHOWN_VALUES: usize = 8;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    setup: load::Setup,
    /// Writes the outputs there as 0.npy, 1.npy, ...
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// A text file with one class on each line [default: the one in the model's appended zip]
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// How many classes to print
    #[arg(long, value_name = "N", default_value_t = 5)]
    top: usize,
}

pub fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let mut loaded = arguments.setup.load(false)?;
    let labels = labels(arguments.labels.as_deref(), &loaded)?;
    loaded.session.run()?;
    if let Some(folder) = &arguments.output_dir {
        save(&loaded.session, folder).with_context(|| format!("cannot write the outputs to {}", folder.display()))?;
    }
    loaded.warn();

    for (port, tensor) in loaded.model.outputs().iter().zip(loaded.session.outputs()) {
        writeln!(out, "{}: {}", printable(&port.name), port.info)?;
        let classes = class_count(&port.info);
        let names = classes.and_then(|classes| labels.iter().find_map(|labels| labels.for_classes(classes)));
        if names.is_some() || classes.is_some() && loaded.has_picture {
            print_classes(tensor, &names.unwrap_or_default(), arguments.top, out)?;
        } else {
            print_values(tensor, out)?;
        }
    }
    Ok(())
}

/// The number of classes, if an output could be their scores.
fn class_count(output: &TensorInfo) -> Option<usize> {
    let is_vector = output.shape().iter().filter(|&&dim| dim != 1).count() == 1;
    (is_vector && (output.data_type().is_float() || output.is_quantized())).then(|| output.elements())
}

/// The labels in a file, which must fit an output; or else whatever the model brings.
fn labels(path: Option<&Path>, loaded: &Loaded) -> Result<Vec<Labels>> {
    let classes: Vec<_> = loaded.model.outputs().iter().filter_map(|port| class_count(&port.info)).collect();
    let Some(path) = path else {
        return Ok(if classes.is_empty() { Vec::new() } else { Labels::from_model(&loaded.file) });
    };
    let labels = Labels::from_file(path).with_context(|| path.display().to_string())?;
    ensure!(!classes.is_empty(), "--labels needs an output that is one list of scores, and the model has none");
    ensure!(
        classes.iter().any(|&classes| labels.for_classes(classes).is_some()),
        "{}: expected {} labels, one on each line, found {}",
        path.display(),
        classes.iter().map(usize::to_string).collect::<Vec<_>>().join(" or "),
        labels.count()
    );
    Ok(vec![labels])
}

fn print_classes(scores: &Tensor, names: &[&str], top: usize, out: &mut impl Write) -> Result<()> {
    let mut ranked: Vec<_> = scores.to_f32().into_iter().enumerate().collect();
    ranked.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    for (class, score) in ranked.into_iter().take(top) {
        let name = names.get(class).map_or(String::new(), |name| format!("  {}", printable(name)));
        writeln!(out, "{score:>10.4}  {class:>5}{name}")?;
    }
    Ok(())
}

fn print_values(tensor: &Tensor, out: &mut impl Write) -> Result<()> {
    let (info, data_type) = (tensor.info(), tensor.data_type());
    let values: Vec<_> = if data_type.is_integer() && info.quantization().is_none() {
        tensor.to_i64().iter().take(SHOWN_VALUES + 1).map(i64::to_string).collect()
    } else {
        tensor.to_f32().iter().take(SHOWN_VALUES + 1).map(|value| format!("{value:?}")).collect()
    };
    let (shown, rest) = values.split_at(values.len().min(SHOWN_VALUES));
    Ok(writeln!(out, "  {}{}", shown.join(" "), if rest.is_empty() { "" } else { " ..." })?)
}

/// Writes all outputs in full before any gets its name.
fn save(session: &Session, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let staging = tempfile::tempdir_in(folder)?;
    let names: Vec<_> = (0..session.outputs().len()).map(|position| format!("{position}.npy")).collect();
    for (name, tensor) in names.iter().zip(session.outputs()) {
        npy::write(tensor, File::create(staging.path().join(name))?)?;
    }
    Ok(names.iter().try_for_each(|name| fs::rename(staging.path().join(name), folder.join(name)))?)
}
