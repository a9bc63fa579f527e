//! Strings, sequences, optionals and maps, as ONNX Runtime gives and takes them: arrays of `str`, lists, None and dicts.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString, PyTuple};
use ulna::{DataType, Map, Object, Tensor, TensorInfo};

use crate::arrays::{self, Dense};
use crate::errors::exception;

const RECENT_STRINGS: usize = 31;

/// A value for an input whose elements are objects.
pub fn to_tensor(value: &Bound<'_, PyAny>, input: &TensorInfo) -> PyResult<Tensor> {
    match (input.data_type(), input.rank()) {
        (DataType::Tensor, 0) if value.is_none() => Tensor::from_optional(None).map_err(exception),
        (DataType::Tensor, 0) if value.is_instance_of::<PyList>() => {
            Tensor::from_optional(Some(sequence(value)?)).map_err(exception)
        }
        (DataType::Tensor, 0) => Tensor::from_optional(Some(any_tensor(value)?)).map_err(exception),
        (DataType::Tensor, _) => sequence(value),
        (DataType::Map, rank) => maps(value, rank),
        _ => strings(value),
    }
}

fn sequence(value: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    if !value.is_instance_of::<PyList>() && !value.is_instance_of::<PyTuple>() {
        return Err(PyTypeError::new_err(format!("a sequence must be a list, but is {}", value.get_type().name()?)));
    }
    let items = value.try_iter()?.map(|item| any_tensor(&item?)).collect::<PyResult<Vec<_>>>()?;
    if let Some(other) = items.iter().find(|item| item.data_type() != items[0].data_type()) {
        return Err(PyTypeError::new_err(format!("its items are {} and {}", items[0].data_type(), other.data_type())));
    }
    Tensor::from_sequence(items).map_err(exception)
}

/// A copy of an array, in the array's own type.
fn any_tensor(value: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    let array = Dense::new(value, None)?;
    if array.holds_text() { strings(value) } else { array.to_tensor() }
}

fn strings(value: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    let array = Dense::new(value, None)?;
    if !array.holds_text() && !array.shape().contains(&0) {
        return Err(PyTypeError::new_err(format!("expected strings, found {}", array.dtype())));
    }
    let mut texts = Vec::new();
    for item in array.flat_list()?.try_iter()? {
        texts.push(text(&item?)?);
    }
    Tensor::from_strings(array.shape(), texts).map_err(exception)
}

/// An object that is no string is written out, as pandas' missing values must be.
fn text(item: &Bound<'_, PyAny>) -> PyResult<String> {
    if item.is_instance_of::<PyBytes>() { item.call_method0("decode")?.extract() } else { item.str()?.extract() }
}

/// A dict, or a list of them. A list of one serves for a single map, too.
fn maps(value: &Bound<'_, PyAny>, rank: usize) -> PyResult<Tensor> {
    let dicts: Vec<Bound<'_, PyDict>> = match value.cast::<PyDict>() {
        Ok(dict) => vec![dict.clone()],
        Err(_) => value.extract()?,
    };
    let objects = dicts.iter().map(|dict| map(dict).map(Object::Map)).collect::<PyResult<Vec<_>>>()?;
    let shape = if rank == 0 && objects.len() == 1 { Vec::new() } else { vec![objects.len()] };
    TensorInfo::new(shape, DataType::Map).and_then(|info| Tensor::from_objects(info, objects)).map_err(exception)
}

fn map(dict: &Bound<'_, PyDict>) -> PyResult<Map> {
    let keys = match dict.keys().extract::<Vec<i64>>() {
        Ok(numbers) => Tensor::from_values([numbers.len()], &numbers),
        Err(_) => Tensor::from_strings([dict.len()], dict.keys().extract::<Vec<String>>()?),
    };
    Map::new(keys.map_err(exception)?, any_tensor(dict.values().as_any())?).map_err(exception)
}

/// A new Python value for a tensor of any type.
pub fn to_python<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
    if !tensor.data_type().is_object() {
        return Ok(arrays::copy_of(py, tensor)?.into_any());
    }
    let items = elements(py, tensor)?;
    match (tensor.data_type(), tensor.shape().rank()) {
        (DataType::String, _) => arrays::of_objects(py, tensor.shape(), items),
        (_, 0) => Ok(items[0].clone()),
        _ => items.into_bound_py_any(py),
    }
}

fn elements<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Vec<Bound<'py, PyAny>>> {
    if !tensor.data_type().is_object() {
        return numbers(py, tensor);
    }
    // A classifier's maps share their keys, and so do their dicts.
    let mut last_keys: Option<(&Tensor, Vec<_>)> = None;
    // Its labels are a few strings, each of which comes many times.
    let mut recent_strings: [Option<(*const u8, Bound<'py, PyString>)>; RECENT_STRINGS] = Default::default();
    let mut elements = Vec::new();
    for object in tensor.objects() {
        elements.push(match object {
            Object::String(text) => {
                let slot = &mut recent_strings[text.as_ptr().addr() / 16 % RECENT_STRINGS];
                slot.take_if(|(address, _)| *address != text.as_ptr());
                slot.get_or_insert_with(|| (text.as_ptr(), PyString::new(py, text))).1.clone().into_any()
            }
            Object::Tensor(item) => to_python(py, item)?,
            Object::Map(map) => {
                let keys = match last_keys.take() {
                    Some((tensor, keys)) if std::ptr::eq(tensor, map.keys()) => keys,
                    _ => self::elements(py, map.keys())?,
                };
                let dict = PyDict::new(py);
                for (key, value) in keys.iter().zip(self::elements(py, &map.values().map_err(exception)?)?) {
                    dict.set_item(key, value)?;
                }
                last_keys = Some((map.keys(), keys));
                dict.into_any()
            }
            _ => py.None().into_bound(py),
        });
    }
    Ok(elements)
}

fn numbers<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Vec<Bound<'py, PyAny>>> {
    if tensor.data_type().is_integer() {
        return tensor.to_i64().into_iter().map(|number| number.into_bound_py_any(py)).collect();
    }
    tensor.to_f64().into_iter().map(|number| number.into_bound_py_any(py)).collect()
}
