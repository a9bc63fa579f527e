//! Lists of numbers as inputs: what Arm NN's ExecuteNetwork reads, and what spreadsheets, JSON and NumPy write.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use ulna::{DataType, Limits, Port, Tensor};

use super::numbers::{Conversion, Numbers};
use super::{FORMATS, sized};

/// The count never decides a dynamic dimension: a list with decimal commas would pass for a batch of two.
pub fn read(file: impl Read, input: &Port, conversion: &Conversion, limits: &Limits) -> Result<Tensor> {
    let info = sized(input, &input.info.shape(), limits)?;
    let text = ulna_support::read_text(file).context(FORMATS)?.replace('\u{2212}', "-");
    ensure!(!text.contains('\0'), "{FORMATS}, found binary data");

    let floats = words(&text).map(|(line, word)| match word.parse::<f64>() {
        Ok(number) if number.is_infinite() && word.contains(|c: char| c.is_ascii_digit()) => {
            bail!("line {line}: {} is too large for a float", shown(word))
        }
        parsed => parsed.ok().with_context(|| format!("line {line}: {} is not a number", shown(word))),
    });
    let floats: Vec<_> = floats.collect::<Result<_>>()?;
    let expected = info.elements() * if info.data_type() == DataType::Complex64 { 2 } else { 1 };
    if floats.len() != expected {
        let advice = likely_cause(&text, floats.len() > expected, input).map_or(String::new(), |it| format!("; {it}"));
        bail!("input {:?} {info} takes {expected} numbers, but the file has {}{advice}", input.name, floats.len());
    }
    let integers = words(&text).map(|(_, word)| word.parse()).collect::<Result<_, _>>();
    conversion.store(integers.map_or(Numbers::Floats(floats), Numbers::Integers), info, &input.name)
}

/// Why a list may have too many numbers, or too few.
fn likely_cause(text: &str, too_many: bool, input: &Port) -> Option<String> {
    let has_gap = |line: &str| line.trim_end_matches([',', ';']).split([',', ';']).any(|cell| cell.trim().is_empty());
    let gap = (1..).zip(text.lines()).find(|(_, line)| words(line).next().is_some() && has_gap(line));
    match gap {
        Some((line, _)) if !too_many => Some(format!("line {line} has an empty cell")),
        _ if too_many && text.contains(',') && !text.contains('.') => {
            Some("a comma separates numbers, so decimals need a point".into())
        }
        _ => input.dynamic_axes().contains(&true).then(|| "--shape sets dynamic dimensions".into()),
    }
}

/// Each word, with the number of its line. Truth values become numbers. A spreadsheet's `#N/A` is no comment.
fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = (1..).zip(text.lines()).filter(|(_, line)| line.split_whitespace().next() != Some("#"));
    lines.flat_map(|(number, line)| {
        let words = line.split(|c: char| c.is_whitespace() || ",;:[]\"".contains(c)).filter(|word| !word.is_empty());
        words.map(move |word| match word {
            "false" | "False" | "FALSE" => (number, "0"),
            "true" | "True" | "TRUE" => (number, "1"),
            _ => (number, word),
        })
    })
}

fn shown(word: &str) -> String {
    format!("{:?}", word.chars().take(40).collect::<String>())
}
