//! The names of classes: text with one on each line.

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use zip::ZipArchive;

use crate::files;

pub struct Labels(Vec<String>);

impl Labels {
    /// The labels in a file, which must fit one of the numbers of `classes`; or else whatever the model brings.
    pub fn find(path: Option<&Path>, model: &[u8], classes: &[usize]) -> Result<Vec<Self>> {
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

    /// The text files in the zip archive that may be appended to a model.
    fn from_model(model: &[u8]) -> Vec<Self> {
        let Ok(mut archive) = ZipArchive::new(Cursor::new(model)) else { return Vec::new() };
        (0..archive.len()).filter_map(|index| Self::read(archive.by_index(index).ok()?).ok()).collect()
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
