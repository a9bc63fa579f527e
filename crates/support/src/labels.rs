//! The names of classes.

use std::collections::HashMap;
use std::io::Read;

use crate::Error;
use crate::error::require;

/// Far more than any labels take, or any list of numbers that had better be text.
const MAX_TEXT_BYTES: u64 = 256 << 20;

/// More than any vocabulary has.
const MOST_LABELS: usize = 1 << 20;

/// UTF-8, or UTF-16 with a byte-order mark. All kinds of line ending become `\n`.
pub fn read_text(file: impl Read) -> Result<String, Error> {
    let mut bytes = Vec::new();
    file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)?;
    require!(bytes.len() as u64 <= MAX_TEXT_BYTES, "it is past the limit of {} MiB for text", MAX_TEXT_BYTES >> 20);
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&bytes);
    require!(!malformed, "it is not {} text", encoding.name());
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The names of classes, in the order of their numbers.
#[derive(Clone, Debug, PartialEq)]
pub struct Labels(String);

impl Labels {
    /// Reads text with one on each of at most 2²⁰ lines: UTF-8, or UTF-16 with a byte-order mark.
    pub fn read(file: impl Read) -> Result<Self, Error> {
        let this = Self(read_text(file)?.trim_end().into());
        require!(this.lines().nth(MOST_LABELS).is_none(), "it is past the limit of {MOST_LABELS} labels");
        Ok(this)
    }

    /// Reads a dictionary such as `{0: 'person', 1: 'bicycle'}`, in Python's or JSON's form, as YOLO's exporter writes it.
    pub(crate) fn from_dictionary(text: &str) -> Option<Self> {
        let (mut rest, mut names) = (text.trim_start().strip_prefix('{')?, Vec::<String>::new());
        while !rest.trim_start().starts_with('}') {
            let (key, value) = rest.split_once(':')?;
            let quote = value.trim_start().chars().next().filter(|quote| matches!(quote, '\'' | '"'))?;
            let (name, after) = value.trim_start()[1..].split_once(quote)?;
            if key.trim_matches(|c: char| !c.is_ascii_digit()).parse() != Ok(names.len()) {
                return None;
            }
            names.push(serde_json::from_str(&format!("\"{name}\"")).unwrap_or_else(|_| name.to_owned()));
            rest = after;
        }
        Some(Self(Vec::from_iter(names.iter().map(|name| name.replace('\n', " "))).join("\n")))
    }

    /// The number of lines that are not blank.
    pub fn count(&self) -> usize {
        self.named().count()
    }

    fn lines(&self) -> impl Iterator<Item = &str> {
        self.0.lines().map(str::trim)
    }

    fn named(&self) -> impl Iterator<Item = &str> {
        self.lines().filter(|line| !line.is_empty())
    }

    /// One name for each class, if there are that many. A blank line is a class without a name only if it has to be.
    pub fn for_classes(&self, classes: usize) -> Option<Vec<&str>> {
        let names: Vec<_> =
            if self.lines().count() == classes { self.lines().collect() } else { self.named().collect() };
        (names.len() == classes).then_some(names)
    }

    /// The names by the numbers that a detector gives.
    pub(crate) fn by_number(&self, numbering: Numbering) -> HashMap<usize, &str> {
        let numbered: Option<Vec<_>> = self.named().map(numbered).collect();
        // Where the lines' order decides, `30 km/h` is a name.
        let is_in_order = |lines: &Vec<(usize, &str)>| (0..).zip(lines).all(|(position, line)| position == line.0);
        if let Some(lines) = numbered.filter(|lines| numbering != Numbering::Plain || is_in_order(lines)) {
            return lines.into_iter().collect();
        }
        let first = self.lines().next().unwrap_or_default().to_lowercase();
        let skips =
            numbering == Numbering::WithoutBackground && matches!(&*first, "???" | "background" | "__background__");
        let is_double_spaced = self.lines().skip(1).step_by(2).all(str::is_empty);
        let lines = self.lines().step_by(1 + usize::from(is_double_spaced)).skip(skips.into());
        lines.enumerate().filter(|(_, name)| !name.is_empty()).collect()
    }
}

/// How a detector counts its classes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Numbering {
    /// As its labels are listed, like YOLO.
    Plain,
    /// With gaps, perhaps, and with the background as class 0, like PyTorch's.
    WithBackground,
    /// Likewise, but from the class after the background, like TFLite's.
    WithoutBackground,
}

/// The parts of a line such as `16  cat` or `16: cat`.
fn numbered(line: &str) -> Option<(usize, &str)> {
    let (number, name) = line.split_once([' ', '\t', ':'])?;
    Some((number.parse().ok()?, name.trim_start()))
}
