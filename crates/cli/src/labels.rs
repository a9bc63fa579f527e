//! The names of classes: text with one on each line.

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ulna::serializer;
use zip::ZipArchive;

use crate::files;
use crate::model_file::ModelFile;

/// How the names begin under which a `.ulna` file keeps the files that were appended to its model.
const FILES: &str = "files/";
/// For all of a model's appended files together.
const MOST_UNZIPPED_BYTES: u64 = 256 << 20;

pub struct Labels(Vec<String>);

impl Labels {
    /// The labels in a file, which must fit one of the numbers of `classes`; or else whatever the model brings.
    pub fn find(path: Option<&Path>, model: &ModelFile, classes: &[usize]) -> Result<Vec<Self>> {
        let Some(path) = path else {
            return Ok(if classes.is_empty() { Vec::new() } else { Self::from_model(model) });
        };
        ensure!(!classes.is_empty(), "--labels needs an output that is one list of scores, and the model has none");
        let read = || {
            let labels = Self::read(File::open(path)?)?;
            let expected = classes.iter().map(usize::to_string).collect::<Vec<_>>().join(" or ");
            let fits = classes.iter().any(|&classes| labels.for_classes(classes).is_some());
            ensure!(fits, "expected {expected} labels, one on each line, found {}", labels.count());
            Ok(vec![labels])
        };
        read().with_context(|| path.display().to_string())
    }

    /// The text files that come with a model.
    fn from_model(model: &ModelFile) -> Vec<Self> {
        let saved = serializer::read(model.bytes.clone(), &model.limits);
        let kept = saved.iter().flat_map(|network| network.metadata()).filter(|(name, _)| name.starts_with(FILES));
        let appended = appended_files(&model.bytes).filter_map(|(_, contents)| Self::read(&*contents.ok()?).ok());
        kept.filter_map(|(_, contents)| Self::read(&**contents).ok()).chain(appended).collect()
    }

    fn read(file: impl Read) -> Result<Self> {
        Ok(Self(files::read_text(file)?.trim_end().lines().map(|line| line.trim().into()).collect()))
    }

    /// The number of lines that are not blank.
    fn count(&self) -> usize {
        self.0.iter().filter(|line| !line.is_empty()).count()
    }

    /// One name for each class, if there are that many. A blank line is a class without a name only if it has to be.
    pub fn for_classes(&self, classes: usize) -> Option<Vec<&str>> {
        let keep_blanks = self.0.len() == classes;
        let names: Vec<_> = self.0.iter().map(String::as_str).filter(|line| keep_blanks || !line.is_empty()).collect();
        (names.len() == classes).then_some(names)
    }
}

/// The files in the zip archive that may be appended to a model, with their names as metadata.
pub fn appended_files(model: &[u8]) -> impl Iterator<Item = (String, Result<Vec<u8>>)> {
    let (mut archive, mut room) = (ZipArchive::new(Cursor::new(model)).ok(), MOST_UNZIPPED_BYTES);
    (0..archive.as_ref().map_or(0, ZipArchive::len)).filter_map(move |index| {
        let file = archive.as_mut()?.by_index(index).ok()?;
        let (name, mut contents) = (format!("{FILES}{}", String::from_utf8_lossy(file.name_raw())), Vec::new());
        let read = || {
            let length = file.take(room + 1).read_to_end(&mut contents)? as u64;
            let fits = length <= room;
            room = room.saturating_sub(length);
            ensure!(fits, "the model's appended files are past the limit of {} MiB", MOST_UNZIPPED_BYTES >> 20);
            Ok(contents)
        };
        let contents = read().with_context(|| format!("cannot unzip {name:?}"));
        Some((name, contents))
    })
}
