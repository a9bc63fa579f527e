use ulna_core::layers::Comparison;
use ulna_core::{BackendError, DataType, Tensor, TensorInfo};

use super::elementwise::pairs;
use crate::Result;
use crate::values::{from_doubles, from_integers};

/// The significant digits with which ONNX Runtime writes a float.
const DIGITS: i32 = 8;

fn strings(tensor: &Tensor) -> Vec<&str> {
    tensor.strings().unwrap_or_default()
}

pub fn compare(layer: &Comparison, a: &Tensor, b: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    from_integers(output, pairs(strings, a, b, output).map(|(a, b)| layer.operation.evaluate(a, b).into()))
}

pub fn joined_bytes(a: &Tensor, b: &Tensor, output: &TensorInfo) -> u64 {
    pairs(strings, a, b, output).map(|(a, b)| (a.len() + b.len()) as u64).sum()
}

pub fn join(a: &Tensor, b: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    Ok(Tensor::from_strings(output.shape(), pairs(strings, a, b, output).map(|(a, b)| [a, b].concat()))?)
}

/// Numbers as strings.
pub fn write(input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let texts: Vec<_> = match input.data_type() {
        DataType::U64 => input.values::<u64>()?.iter().map(u64::to_string).collect(),
        from if from.is_integer() || from == DataType::Bool => input.to_i64().iter().map(i64::to_string).collect(),
        _ => input.to_f64().into_iter().map(write_float).collect(),
    };
    Ok(Tensor::from_strings(output.shape(), texts)?)
}

/// As C's `%g` does.
fn write_float(value: f64) -> String {
    if value.is_infinite() {
        return if value > 0.0 { "INF" } else { "-INF" }.into();
    }
    let scientific = format!("{value:.*e}", DIGITS as usize - 1);
    let Some((fraction, exponent)) = scientific.split_once('e') else { return "NaN".into() };
    let exponent: i32 = exponent.parse().unwrap_or_default();
    if (-4..DIGITS).contains(&exponent) {
        return without_trailing_zeros(&format!("{value:.*}", (DIGITS - 1 - exponent) as usize)).into();
    }
    format!("{}e{exponent:+03}", without_trailing_zeros(fraction))
}

fn without_trailing_zeros(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}

/// Strings as numbers.
pub fn parse(input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let refusal = |text: &str| BackendError::new(format!("{text:.40?} is no number"));
    let texts = strings(input).into_iter().map(str::trim);
    if output.data_type().is_integer() || output.data_type() == DataType::Bool {
        let integers = texts.map(|text| parse_integer(text).ok_or_else(|| refusal(text)));
        return from_integers(output, integers.collect::<Result<Vec<_>>>()?);
    }
    let floats = texts.map(|text| text.parse::<f64>().map_err(|_| refusal(text)));
    from_doubles(output, floats.collect::<Result<Vec<_>>>()?)
}

/// A fraction is cut off, and the upper half of `u64` wraps round.
fn parse_integer(text: &str) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !fraction.bytes().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    whole.parse::<i64>().ok().or_else(|| Some(whole.parse::<u64>().ok()? as i64))
}
