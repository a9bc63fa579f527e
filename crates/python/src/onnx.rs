//! What `ulna.onnxruntime` needs beyond the package's own API.

use std::collections::BTreeMap;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use ulna::Loader;
use ulna::onnx::{self, DeclaredPort, DeclaredSize};
use ulna_litert::limits_from_environment;

use crate::errors::{Caller, litert_exception};
use crate::model::{Model, Source};

/// For each port, its name, that of its type, and its shape. A size is a number, a name or None.
type Ports<'py> = Vec<(String, Option<String>, Option<Vec<Bound<'py, PyAny>>>)>;
type Metadata = Vec<(String, String)>;

/// Loads a model with the limits that the environment sets.
#[pyfunction]
pub fn load_onnx(py: Python<'_>, model: Source, threads: Option<usize>) -> PyResult<Model> {
    let mut loader = Loader::new().limits(limits_from_environment().map_err(litert_exception)?);
    if let Some(threads) = threads {
        loader = loader.threads(threads);
    }
    Model::load(py, model, loader, BTreeMap::new(), Caller::StandIn)
}

/// The same model, with some initializers as its last inputs.
#[pyfunction]
pub fn feed_initializers(model: &Bound<'_, Model>, names: Vec<String>) -> PyResult<Model> {
    model.get().reload(model.py(), |loader| names.into_iter().fold(loader, Loader::feed_initializer))
}

/// What an ONNX file declares of its inputs, its overridable initializers and its outputs, and its metadata.
#[pyfunction]
pub fn describe_onnx<'py>(model: &Bound<'py, Model>) -> PyResult<(Ports<'py>, Ports<'py>, Ports<'py>, Metadata)> {
    let limits = limits_from_environment().map_err(litert_exception)?;
    let description =
        onnx::describe(&model.get().file.bytes, &limits).map_err(|error| Caller::StandIn.exception(error))?;
    let size = |size: DeclaredSize| match size {
        DeclaredSize::Fixed(size) => size.into_bound_py_any(model.py()),
        DeclaredSize::Dynamic(name) if !name.is_empty() => name.into_bound_py_any(model.py()),
        _ => Ok(model.py().None().into_bound(model.py())),
    };
    let ports = |declared: Vec<DeclaredPort>| -> PyResult<Ports<'py>> {
        let mut ports = Vec::new();
        for port in declared {
            let type_name = port.type_name();
            let shape = port.shape.map(|sizes| sizes.into_iter().map(size).collect()).transpose()?;
            ports.push((port.name, type_name, shape));
        }
        Ok(ports)
    };
    let metadata = description.metadata.into_iter().map(|(name, bytes)| (name, String::from_utf8_lossy(&bytes).into()));
    Ok((ports(description.inputs)?, ports(description.overridable)?, ports(description.outputs)?, metadata.collect()))
}
