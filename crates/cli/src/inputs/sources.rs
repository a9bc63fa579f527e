//! Which file, or which array of a bundle, each input comes from.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use image::ImageFormat;
use ulna::{DataType, Key, Port};
use zip::ZipArchive;

use crate::files;
use crate::model_file::describe;

#[derive(Clone)]
pub enum Source {
    File(PathBuf),
    /// An array of an `.npz` file, by its position.
    Archived(PathBuf, usize),
}

impl Source {
    pub fn path(&self) -> &Path {
        let (Self::File(path) | Self::Archived(path, _)) = self;
        path
    }
}

/// One `--input`: the position of the input that it names, if it does, and the path.
pub type Argument = (Option<usize>, PathBuf);

/// Takes `NAME=FILE` apart. Both names and paths may hold an `=`.
pub fn split_name(argument: &Path, inputs: &[Port]) -> Result<Argument> {
    let Some(text) = argument.to_str() else { return Ok((None, argument.into())) };
    let splits = inputs
        .iter()
        .enumerate()
        .filter_map(|(position, input)| Some((position, text.strip_prefix(&input.name)?.strip_prefix('=')?)));
    if let Some((position, path)) = splits.min_by_key(|(_, path)| path.len()) {
        return Ok((Some(position), path.into()));
    }
    if let Some((name, _)) = text.split_once('=').filter(|(_, path)| !argument.exists() && Path::new(path).exists()) {
        Key::Name(name).find("input", inputs.iter().map(|input| &*input.name))?;
    }
    Ok((None, argument.into()))
}

/// The source of each input, in the model's order. Files without a name go to the inputs that are not named. Those that
/// are `optional` get one only by name.
pub fn assign(arguments: &[Argument], inputs: &[Port], optional: &[usize]) -> Result<Vec<Option<Source>>> {
    let mut sources = vec![None; inputs.len()];
    for (position, path) in arguments.iter().filter_map(|(position, path)| Some(((*position)?, path))) {
        let source = single(path, inputs, position)?;
        ensure!(sources[position].replace(source).is_none(), "--input is given twice for {:?}", inputs[position].name);
    }
    let unnamed: Vec<_> = arguments.iter().filter(|(position, _)| position.is_none()).map(|(_, path)| path).collect();
    let left: Vec<_> = (0..inputs.len()).filter(|at| sources[*at].is_none() && !optional.contains(at)).collect();
    if let ([path], [_, _, ..]) = (&unnamed[..], &left[..])
        && let Some(bundle) = Bundle::open(path).with_context(|| path.display().to_string())?
    {
        for position in left {
            sources[position] = Some(bundle.find(inputs, position).with_context(|| bundle.lacks(&inputs[position]))?);
        }
        return Ok(sources);
    }
    if unnamed.len() != left.len() {
        let list: Vec<_> = inputs.iter().map(|input| format!("{:?} {}", input.name, describe(input))).collect();
        let expected = arguments.len() - unnamed.len() + left.len();
        bail!("expected {expected} --input ({}), found {}", list.join(", "), arguments.len());
    }
    for (position, path) in left.into_iter().zip(unnamed) {
        sources[position] = Some(single(path, inputs, position)?);
    }
    Ok(sources)
}

/// A file for one input. Of an `.npz` file that is the only array, or else the input's own.
fn single(path: &Path, inputs: &[Port], position: usize) -> Result<Source> {
    // The arrays of an `.npz` file are then the items of a sequence.
    if inputs[position].info.data_type() == DataType::Tensor {
        return Ok(Source::File(path.into()));
    }
    let bundle = path.is_file().then(|| Bundle::open(path)).transpose().with_context(|| path.display().to_string())?;
    match bundle.flatten() {
        None => Ok(Source::File(path.into())),
        Some(bundle) if bundle.arrays.len() == 1 => Ok(bundle.arrays[0].1.clone()),
        Some(bundle) => bundle.find(inputs, position).with_context(|| bundle.lacks(&inputs[position])),
    }
}

/// Named arrays: an `.npz` file, or a folder of `.npy` files.
struct Bundle<'a> {
    path: &'a Path,
    arrays: Vec<(String, Source)>,
}

impl<'a> Bundle<'a> {
    fn open(path: &'a Path) -> Result<Option<Self>> {
        let mut start = Vec::new();
        let arrays = if path.is_dir() {
            let arrays = visible_files(path)?.into_iter().filter(|file| files::extension(file) == "npy");
            arrays
                .map(|file| (file.file_stem().unwrap_or_default().to_string_lossy().into(), Source::File(file)))
                .collect()
        } else if path.is_file() && File::open(path)?.take(4).read_to_end(&mut start).is_ok() && start == b"PK\x03\x04"
        {
            let mut archive = ZipArchive::new(File::open(path)?).context("the .npz file is damaged")?;
            let mut entry = |index| {
                let name = String::from_utf8_lossy(archive.by_index_raw(index)?.name_raw()).into_owned();
                anyhow::Ok((name.strip_suffix(".npy").unwrap_or(&name).into(), Source::Archived(path.into(), index)))
            };
            (0..).map_while(|index| entry(index).ok()).collect()
        } else {
            return Ok(None);
        };
        Ok(Some(Self { path, arrays }))
    }

    /// The array with an input's name, or else its position, as `np.savez` and `--output-dir` number them.
    fn find(&self, inputs: &[Port], position: usize) -> Option<Source> {
        let names = [inputs[position].name.clone(), format!("arr_{position}"), position.to_string()];
        names.iter().find_map(|name| self.arrays.iter().find(|array| array.0 == *name)).map(|array| array.1.clone())
    }

    fn lacks(&self, input: &Port) -> String {
        let names: Vec<_> = self.arrays.iter().take(8).map(|array| &array.0).collect();
        format!("{}: there is no array for input {:?}, only {names:?}", self.path.display(), input.name)
    }
}

/// Whether a folder has an array for each of several inputs, and so is for one run.
pub fn is_bundle(folder: &Path, inputs: &[Port]) -> bool {
    let has_all = |bundle: Bundle<'_>| (0..inputs.len()).all(|position| bundle.find(inputs, position).is_some());
    inputs.len() > 1 && Bundle::open(folder).ok().flatten().is_some_and(has_all)
}

/// The images in a folder by name or, if it has none, its arrays and sounds; and what they are called.
pub fn list(folder: &Path) -> Result<(Vec<PathBuf>, &'static str)> {
    let all = visible_files(folder).with_context(|| folder.display().to_string())?;
    // A format that cannot be decoded is listed too, so that it is reported and not passed over.
    let (images, mut others): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|path| ImageFormat::from_extension(files::extension(path)).is_some());
    others.retain(|path| matches!(&*files::extension(path), "npy" | "npz" | "wav"));
    ensure!(
        images.len() + others.len() > 0,
        "{}: the folder holds no images, and no .npy, .npz or .wav files",
        folder.display()
    );
    Ok(if images.is_empty() { (others, "files") } else { (images, "images") })
}

/// By name. Hidden files, such as those that macOS leaves beside others, are none.
fn visible_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?.into_iter();
    let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut files: Vec<_> = visible.map(|entry| entry.path()).filter(|path| !path.is_dir()).collect();
    files.sort();
    Ok(files)
}
