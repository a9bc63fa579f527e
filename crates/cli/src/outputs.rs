//! Results as text, as JSON and as files.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use ulna::{DataType, Session, Tensor, TensorInfo};

use crate::terminal::printable;
use crate::{files, npy};

/// How many values are shown of an output that holds no classes.
const SHOWN_VALUES: usize = 8;

/// A tensor as it is stored or, if asked for, as the floats that its quantized numbers stand for.
pub fn as_asked(tensor: &Tensor, dequantize: bool) -> Result<Cow<'_, Tensor>> {
    let converts = dequantize && tensor.info().is_quantized();
    Ok(if converts { Cow::Owned(tensor.encode(DataType::F32)?) } else { Cow::Borrowed(tensor) })
}

/// Writes the outputs as `0.npy`, `1.npy` and so on.
pub fn save(session: &Session, dequantize: bool, folder: &Path) -> Result<()> {
    files::fill_folder(folder, |folder| {
        session.outputs().enumerate().try_for_each(|(position, tensor)| {
            npy::write(&*as_asked(tensor, dequantize)?, File::create(folder.join(format!("{position}.npy")))?)
        })
    })
}

/// Writes the results of every layer, and an index. A layer's name could be anything, so no file is named after it.
pub fn dump_layers(session: &Session, dequantize: bool, folder: &Path) -> Result<()> {
    files::fill_folder(folder, |folder| {
        let mut index = Vec::new();
        for (node, results) in session.layers() {
            for (result, tensor) in results.iter().enumerate() {
                let kind = node.layer().kind();
                let tensor = as_asked(tensor, dequantize)?;
                let suffix = if results.len() > 1 { format!("_{result}") } else { String::new() };
                let file = format!("{:04}_{kind}{suffix}.npy", node.index());
                npy::write(&tensor, File::create(folder.join(&file))?)?;
                let tensor = describe(&node.name, tensor.info());
                index.push(json!({ "file": file, "layer": node.index(), "kind": kind, "tensor": tensor }));
            }
        }
        Ok(fs::write(folder.join("layers.json"), format!("{:#}\n", Value::from(index)))?)
    })
}

/// How all JSON describes a named tensor.
pub fn describe(name: &str, info: &TensorInfo) -> Value {
    let quantization = info.quantization().map(|quantization| {
        let (scales, zero_points): (Vec<_>, Vec<_>) =
            quantization.params().iter().map(|params| (params.scale, params.zero_point)).unzip();
        json!({ "scales": scales, "zero_points": zero_points, "axis": quantization.axis() })
    });
    json!({ "name": name, "type": info.data_type().to_string(), "shape": *info.shape(), "quantization": quantization })
}

/// All stored values, in a flat list.
pub fn values(tensor: &Tensor) -> Value {
    match tensor.data_type() {
        DataType::Bool => tensor.to_i64().into_iter().map(|stored| stored != 0).collect(),
        other if other.is_integer() => tensor.to_i64().into(),
        _ => tensor.to_f32().into(),
    }
}

/// The number of classes, if an output could be their scores.
pub fn class_count(output: &TensorInfo) -> Option<usize> {
    let is_vector = output.shape().iter().filter(|&&dim| dim != 1).count() == 1;
    (is_vector && (output.data_type().is_float() || output.is_quantized())).then(|| output.elements())
}

pub struct Class<'a> {
    pub number: usize,
    pub score: f32,
    pub label: Option<&'a str>,
}

pub fn best_classes<'a>(scores: &Tensor, labels: &[&'a str], top: usize) -> Vec<Class<'a>> {
    let class = |(number, score)| Class { number, score, label: labels.get(number).copied() };
    let mut classes: Vec<_> = scores.to_f32().into_iter().enumerate().map(class).collect();
    classes.sort_by(|a, b| b.score.total_cmp(&a.score));
    classes.truncate(top);
    classes
}

pub fn print_classes(classes: &[Class<'_>], out: &mut impl Write) -> Result<()> {
    for Class { number, score, label } in classes {
        let label = label.map_or(String::new(), |label| format!("  {}", printable(label)));
        writeln!(out, "{score:>10.4}  {number:>5}{label}")?;
    }
    Ok(())
}

/// Prints the first of the numbers that a tensor stands for.
pub fn print_values(tensor: &Tensor, out: &mut impl Write) -> Result<()> {
    let (info, data_type) = (tensor.info(), tensor.data_type());
    let values: Vec<_> = if data_type.is_integer() && info.quantization().is_none() {
        tensor.to_i64().iter().take(SHOWN_VALUES + 1).map(i64::to_string).collect()
    } else {
        tensor.to_f32().iter().take(SHOWN_VALUES + 1).map(|value| format!("{value:?}")).collect()
    };
    let (shown, rest) = values.split_at(values.len().min(SHOWN_VALUES));
    Ok(writeln!(out, "  {}{}", shown.join(" "), if rest.is_empty() { "" } else { " ..." })?)
}
