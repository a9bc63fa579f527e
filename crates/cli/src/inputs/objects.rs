//! Inputs that are strings, sequences, optionals or maps.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use ulna::{DataType, Limits, Map, Object, Port, Tensor, TensorInfo};
use zip::ZipArchive;

use crate::npy::{self, Array};

pub fn read(mut file: BufReader<File>, input: &Port, limits: &Limits) -> Result<Tensor> {
    let (data_type, is_scalar) = (input.info.data_type(), input.info.rank() == 0);
    let start = file.fill_buf()?;
    let (is_npy, is_npz) = (start.starts_with(npy::MAGIC), start.starts_with(b"PK"));
    Ok(match data_type {
        DataType::String if is_npy => strings(Array::open(file)?, input, limits)?,
        DataType::String => {
            let (mut shape, mut texts) = (Vec::new(), Vec::new());
            let lists = json(file, "an .npy file of strings, or JSON")?;
            flatten(&lists, 0, &mut shape, &mut texts)?;
            shaped(Tensor::from_strings(shape, texts).context("its lists differ in length")?, input)?
        }
        DataType::Map => maps(&json(file, "an object in JSON")?, is_scalar)?,
        _ if is_npy && is_scalar => Tensor::from_optional(Some(Array::open(file)?.into_tensor(limits)?))?,
        _ if is_npz && is_scalar => Tensor::from_optional(Some(sequence(file, limits)?))?,
        _ if is_npz => sequence(file, limits)?,
        _ if is_scalar && json(file, "an .npy file, an .npz file or null")?.is_null() => Tensor::from_optional(None)?,
        _ => bail!("input {:?} takes its tensors from an .npz file", input.name),
    })
}

pub fn strings(array: Array<impl Read>, input: &Port, limits: &Limits) -> Result<Tensor> {
    let tensor = array.into_tensor(limits)?;
    ensure!(
        tensor.data_type() == DataType::String,
        "input {:?} takes strings, but the file holds {}",
        input.name,
        tensor.info()
    );
    shaped(tensor, input)
}

fn shaped(strings: Tensor, input: &Port) -> Result<Tensor> {
    let shape = super::array::shape_for(input, &strings.shape());
    let shape = shape
        .with_context(|| format!("input {:?} is {}, but the file holds {}", input.name, input.info, strings.info()))?;
    Ok(strings.reinterpret(TensorInfo::new(shape, DataType::String)?)?)
}

/// The arrays of an `.npz` file, in its order.
fn sequence(file: BufReader<File>, limits: &Limits) -> Result<Tensor> {
    let (mut archive, mut items) = (ZipArchive::new(file).context("the .npz file is damaged")?, Vec::new());
    for index in 0..archive.len() {
        items.push(Array::open(archive.by_index(index)?)?.into_tensor(limits)?);
    }
    Ok(Tensor::from_sequence(items)?)
}

fn json(file: impl Read, expected: &str) -> Result<Value> {
    serde_json::from_str(&ulna_support::read_text(file)?).with_context(|| format!("expected {expected}"))
}

/// Collects the strings of nested lists, and the shape that those have.
fn flatten<'a>(value: &'a Value, depth: usize, shape: &mut Vec<usize>, texts: &mut Vec<&'a str>) -> Result<()> {
    match value {
        Value::String(text) if depth == shape.len() => texts.push(text),
        Value::Array(items) => {
            if depth == shape.len() && texts.is_empty() {
                shape.push(items.len());
            }
            ensure!(shape.get(depth) == Some(&items.len()), "its lists differ in length");
            items.iter().try_for_each(|item| flatten(item, depth + 1, shape, texts))?;
        }
        _ => bail!("expected lists of strings, found {:.40}", value.to_string()),
    }
    Ok(())
}

fn maps(value: &Value, is_single: bool) -> Result<Tensor> {
    if is_single {
        return Ok(Tensor::from_map(map(value)?)?);
    }
    let listed = value.as_array().context("expected a list of objects")?;
    let objects = listed.iter().map(|each| map(each).map(Object::Map)).collect::<Result<Vec<_>>>()?;
    Ok(Tensor::from_objects(TensorInfo::new([objects.len()], DataType::Map)?, objects)?)
}

/// JSON's keys are strings. A model whose keys are integers reads them from those.
fn map(value: &Value) -> Result<Map> {
    let entries = value.as_object().context("expected an object")?;
    let (count, keys) = (entries.len(), Tensor::from_strings([entries.len()], entries.keys().map(String::as_str))?);
    let values = if let Some(integers) = entries.values().map(Value::as_i64).collect::<Option<Vec<_>>>() {
        Tensor::from_values([count], &integers)?
    } else if let Some(floats) = entries.values().map(Value::as_f64).collect::<Option<Vec<_>>>() {
        Tensor::from_values([count], &floats)?
    } else {
        let texts: Option<Vec<_>> = entries.values().map(Value::as_str).collect();
        Tensor::from_strings([count], texts.context("a map's values must be all numbers or all strings")?)?
    };
    Ok(Map::new(keys, values)?)
}
