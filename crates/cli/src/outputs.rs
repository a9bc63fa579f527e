//! Results as files, and tensors in JSON.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufWriter, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use ulna::{DataType, Object, Session, Tensor, TensorInfo};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::{files, npy};

const INDEX: &str = "layers.json";

/// A tensor as it is stored or, if asked for, as the floats that its quantized numbers stand for.
pub fn as_asked(tensor: &Tensor, dequantize: bool) -> Result<Cow<'_, Tensor>> {
    let converts = dequantize && tensor.info().is_quantized();
    Ok(if converts { Cow::Owned(tensor.encode(DataType::F32)?) } else { Cow::Borrowed(tensor) })
}

/// Writes a tensor to a file that is named for its kind, and gives that name. Maps are JSON, and the tensors of a sequence
/// or an optional are the arrays of an `.npz` file.
fn write(tensor: &Tensor, folder: &Path, stem: &str) -> Result<String> {
    let extension = match tensor.data_type() {
        DataType::Tensor => "npz",
        DataType::Map => "json",
        _ => "npy",
    };
    let name = format!("{stem}.{extension}");
    let mut file = BufWriter::new(File::create(folder.join(&name))?);
    match tensor.data_type() {
        DataType::Tensor => write_npz(tensor, &mut file)?,
        DataType::Map => write_values(tensor, &mut file)?,
        _ => npy::write(tensor, &mut file)?,
    }
    file.flush()?;
    Ok(name)
}

fn write_npz(tensors: &Tensor, out: impl Write + Seek) -> Result<()> {
    let mut items = tensors.tensors()?;
    // An optional sequence is written as that sequence.
    if let [only] = items[..]
        && only.data_type() == DataType::Tensor
    {
        items = only.tensors()?;
    }
    let mut archive = ZipWriter::new(out);
    for (position, item) in items.into_iter().enumerate() {
        archive.start_file(format!("arr_{position}.npy"), SimpleFileOptions::default().large_file(true))?;
        npy::write(item, &mut archive)?;
    }
    archive.finish()?;
    Ok(())
}

/// Writes the outputs as `0.npy`, `1.npy` and so on.
pub fn save<'a>(outputs: impl Iterator<Item = &'a Tensor>, dequantize: bool, folder: &Path) -> Result<()> {
    files::fill_folder(folder, |folder| {
        outputs.enumerate().try_for_each(|(position, tensor)| {
            write(&*as_asked(tensor, dequantize)?, folder, &position.to_string()).map(drop)
        })
    })
}

/// Writes the results of every layer, and an index. A layer's name could be anything, so no file is named after it.
/// The files of an earlier dump there are removed.
pub fn dump_layers(session: &Session, dequantize: bool, folder: &Path) -> Result<()> {
    let (mut stale, mut index) = (dumped_files(folder), Vec::new());
    files::fill_folder(folder, |folder| {
        for (node, results) in session.layers() {
            for (result, tensor) in results.iter().enumerate() {
                let kind = node.layer().kind();
                let tensor = as_asked(tensor, dequantize)?;
                let suffix = if results.len() > 1 { format!("_{result}") } else { String::new() };
                let file = write(&tensor, folder, &format!("{:04}_{kind}{suffix}", node.index()))?;
                stale.remove(&file);
                let tensor = describe(&node.name, tensor.info());
                index.push(json!({ "file": file, "layer": node.index(), "kind": kind, "tensor": tensor }));
            }
        }
        Ok(fs::write(folder.join(INDEX), format!("{:#}\n", Value::from(index)))?)
    })?;
    let mut stale = stale.iter().map(|file| folder.join(file)).filter(|path| path.is_file());
    stale.try_for_each(|path| fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display())))
}

/// The files that the index in a folder lists, as far as they are named as a dump's are.
fn dumped_files(folder: &Path) -> BTreeSet<String> {
    let index: Option<Vec<Value>> =
        fs::read(folder.join(INDEX)).ok().and_then(|text| serde_json::from_slice(&text).ok());
    let is_ours = |name: &&str| {
        let stem = [".npy", ".npz", ".json"]
            .iter()
            .find_map(|extension| name.strip_suffix(extension))
            .filter(|stem| stem.starts_with(|c: char| c.is_ascii_digit()));
        stem.is_some_and(|stem| stem.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
    };
    index.iter().flatten().filter_map(|entry| entry["file"].as_str()).filter(is_ours).map(Into::into).collect()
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

/// The elements of a tensor as several of one axis, so that none is converted whole.
fn pieces(tensor: &Tensor) -> impl Iterator<Item = Result<Tensor>> {
    let (data_type, size) = (tensor.data_type(), tensor.data_type().size());
    tensor.bytes().chunks(4096 * size).map(move |bytes| {
        let mut piece = Tensor::zeros(TensorInfo::new([bytes.len() / size], data_type)?)?;
        piece.bytes_mut().copy_from_slice(bytes);
        Ok(piece)
    })
}

/// The stored values of a tensor, in one flat list.
fn to_json(tensor: &Tensor) -> Result<Vec<Value>> {
    Ok(match tensor.data_type() {
        DataType::Bool => tensor.to_i64().into_iter().map(|stored| Value::from(stored != 0)).collect(),
        DataType::U64 => tensor.values::<u64>()?.iter().copied().map(Value::from).collect(),
        DataType::F64 => tensor.to_f64().into_iter().map(Value::from).collect(),
        other if other.is_integer() => tensor.to_i64().into_iter().map(Value::from).collect(),
        other if other.is_object() => tensor.objects().iter().map(object_to_json).collect::<Result<_>>()?,
        _ => tensor.to_f32().into_iter().map(Value::from).collect(),
    })
}

fn object_to_json(object: &Object) -> Result<Value> {
    Ok(match object {
        Object::String(text) => Value::from(&**text),
        Object::Tensor(item) => {
            json!({ "type": item.data_type().to_string(), "shape": *item.shape(), "values": to_json(item)? })
        }
        Object::Map(map) => {
            let keys =
                to_json(map.keys())?.into_iter().map(|key| key.as_str().map_or_else(|| key.to_string(), Into::into));
            keys.zip(to_json(&map.values()?)?).collect()
        }
        _ => Value::Null,
    })
}

/// Writes all stored values as one flat list in JSON.
pub fn write_values(tensor: &Tensor, out: &mut impl Write) -> Result<()> {
    if tensor.data_type().is_object() {
        return Ok(write!(out, "{}", Value::from(to_json(tensor)?))?);
    }
    out.write_all(b"[")?;
    for (index, piece) in pieces(tensor).enumerate() {
        let values = Value::from(to_json(&piece?)?);
        write!(out, "{}{}", if index > 0 { "," } else { "" }, values.to_string().trim_matches(['[', ']']))?;
    }
    Ok(out.write_all(b"]")?)
}
