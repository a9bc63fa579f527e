//! The names of classes.

use std::collections::{BTreeMap, HashMap};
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
    require!(
        bytes.len() as u64 <= MAX_TEXT_BYTES,
        TooLarge,
        "it is past the limit of {} MiB for text",
        MAX_TEXT_BYTES >> 20
    );
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&bytes);
    require!(!malformed, Damaged, "it is not {} text", encoding.name());
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The names of classes, in the order of their numbers.
#[derive(Clone, Debug, PartialEq)]
pub struct Labels {
    /// One on each line.
    text: String,
    /// Whether the file has given each line its number, as a dictionary does.
    is_numbered: bool,
}

impl Labels {
    /// Reads at most 2²⁰ of them from UTF-8, or UTF-16 with a byte-order mark. The text has one on each line, or is a JSON
    /// list of names, or a dictionary of numbers and names.
    pub fn read(file: impl Read) -> Result<Self, Error> {
        let text = read_text(file)?;
        let this = if looks_like_json(text.trim()) {
            Self::from_json(&text)?
        } else {
            Self { text: text.trim_end().into(), is_numbered: false }
        };
        require!(this.lines().nth(MOST_LABELS).is_none(), TooLarge, "it is past the limit of {MOST_LABELS} labels");
        Ok(this)
    }

    fn from_json(text: &str) -> Result<Self, Error> {
        if text.trim_start().starts_with('[') {
            let names: Vec<String> = serde_json::from_str(text)
                .map_err(|error| Error::Damaged(format!("it is no JSON list of names: {error}")))?;
            return Ok(Self::from_names(&names, false));
        }
        let numbered = match json_dictionary(text) {
            Ok(numbered) => numbered,
            Err(error) => {
                let refusal = Error::Damaged(format!("it is no JSON dictionary of numbers and names: {error}"));
                return Self::from_dictionary(text).ok_or(refusal);
            }
        };
        let mut names = Vec::new();
        for (number, name) in numbered {
            require!(number < MOST_LABELS, TooLarge, "class {number} is past the limit of {MOST_LABELS} labels");
            names.resize(number, String::new());
            names.push(name);
        }
        Ok(Self::from_names(&names, true))
    }

    fn from_names(names: &[String], is_numbered: bool) -> Self {
        let text = names.iter().map(|name| name.replace('\n', " ") + "\n").collect();
        Self { text, is_numbered }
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
        Some(Self::from_names(&names, true))
    }

    /// The number of lines that are not blank.
    pub fn count(&self) -> usize {
        self.named().count()
    }

    fn lines(&self) -> impl Iterator<Item = &str> {
        self.text.lines().map(str::trim).map(unquoted)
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
        if self.is_numbered {
            return self.lines().enumerate().filter(|(_, name)| !name.is_empty()).collect();
        }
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

/// A line without the quotes that a spreadsheet puts around a name with a comma, or that a list in a program has.
fn unquoted(line: &str) -> &str {
    let quoted = line.strip_suffix(',').unwrap_or(line);
    quoted.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(line)
}

/// Lines may begin with a bracket too, as a vocabulary does with `[PAD]`.
fn looks_like_json(text: &str) -> bool {
    let Some(inside) = text.strip_prefix(['[', '{']).map(str::trim_start) else { return false };
    let begins_with_number = inside.starts_with(|c: char| c.is_ascii_digit());
    inside.starts_with(['"', '\'', '[', '{']) || (begins_with_number && text.ends_with([']', '}']))
}

/// `{"0": "tench"}`, `{"tench": 0}`, or Keras's `{"0": ["n01440764", "tench"]}`.
fn json_dictionary(text: &str) -> serde_json::Result<BTreeMap<usize, String>> {
    if let Ok(numbers) = serde_json::from_str::<BTreeMap<String, usize>>(text) {
        return Ok(numbers.into_iter().map(|(name, number)| (number, name)).collect());
    }
    if let Ok(pairs) = serde_json::from_str::<BTreeMap<usize, [String; 2]>>(text) {
        return Ok(pairs.into_iter().map(|(number, [_, name])| (number, name)).collect());
    }
    serde_json::from_str(text)
}
