//! What `ulna.onnxruntime` needs beyond the package's own API.

use std::collections::BTreeMap;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use ulna::Loader;
use ulna::onnx::{self, DeclaredPort, DeclaredSize};
use ulna_litert::limits_from_environment;

use crate::errors::{Caller, litert_exception};
use crate::model::{Model, Source};

/// For each port, the name of its type and its shape. A size is a number, a name or None.
type Ports<'py> = Vec<(Option<String>, Option<Vec<Bound<'py, PyAny>>>)>;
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

/// The types and the shapes that an ONNX file declares for its inputs and its outputs, and its metadata.
#[pyfunction]
pub fn describe_onnx<'py>(model: &Bound<'py, Model>) -> PyResult<(Ports<'py>, Ports<'py>, Metadata)> {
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
            ports.push((port.type_name(), port.shape.map(|sizes| sizes.into_iter().map(size).collect()).transpose()?));
        }
        Ok(ports)
    };
    let metadata = description.metadata.into_iter().map(|(name, bytes)| (name, String::from_utf8_lossy(&bytes).into()));
    Ok((ports(description.inputs)?, ports(description.outputs)?, metadata.collect()))
}
