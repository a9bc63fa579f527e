//! The names of classes: text with one on each line.

use std::io::{Cursor, Read};
use std::path::Path;

use anyhow::{Result, ensure};
use zip::ZipArchive;

/// Far more than the labels of any model take.
const MAX_BYTES: u64 = 64 << 20;

pub struct Labels(Vec<String>);

impl Labels {
    pub fn from_file(path: &Path) -> Result<Self> {
        Self::read(std::fs::File::open(path)?)
    }

    /// The text files in the zip archive that may be appended to a model.
    pub fn from_model(model: &[u8]) -> Vec<Self> {
        let Ok(mut archive) = ZipArchive::new(Cursor::new(model)) else { return Vec::new() };
        (0..archive.len()).filter_map(|index| Self::read(archive.by_index(index).ok()?).ok()).collect()
    }

    fn read(file: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "the labels are past the limit of {} MiB", MAX_BYTES >> 20);
        let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!malformed, "the labels are not {} text; save them as UTF-8", encoding.name());
        let text = text.replace("\r\n", "\n");
        Ok(Self(text.trim_end().split_terminator(['\n', '\r']).map(|line| line.trim().into()).collect()))
    }

    /// The number of lines that are not blank.
    pub fn count(&self) -> usize {
        self.0.iter().filter(|line| !line.is_empty()).count()
    }

    /// One name for each class, if there are that many. A blank line is a class without a name only if it has to be.
    pub fn for_classes(&self, classes: usize) -> Option<Vec<&str>> {
        let keep_blanks = self.0.len() == classes;
        let names: Vec<_> = self.0.iter().map(String::as_str).filter(|line| keep_blanks || !line.is_empty()).collect();
        (names.len() == classes).then_some(names)
    }
}
