//! What `ulna.onnxruntime` needs beyond the package's own API.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use ulna::Limits;
use ulna::onnx::{self, DeclaredPort, DeclaredSize};

use crate::errors::exception;
use crate::model::Model;

/// A size is a number, a name or None.
type Shapes<'py> = Vec<Option<Vec<Bound<'py, PyAny>>>>;
type Metadata = Vec<(String, String)>;

/// The shapes that an ONNX file declares for its inputs and its outputs, and its metadata.
#[pyfunction]
pub fn describe_onnx<'py>(model: &Bound<'py, Model>) -> PyResult<(Shapes<'py>, Shapes<'py>, Metadata)> {
    let description = onnx::describe(&model.get().file, &Limits::default()).map_err(exception)?;
    let size = |size: DeclaredSize| match size {
        DeclaredSize::Fixed(size) => size.into_bound_py_any(model.py()),
        DeclaredSize::Dynamic(name) if !name.is_empty() => name.into_bound_py_any(model.py()),
        _ => Ok(model.py().None().into_bound(model.py())),
    };
    let shapes = |ports: Vec<DeclaredPort>| -> PyResult<Shapes<'py>> {
        ports
            .into_iter()
            .map(|port| port.shape.map(|sizes| sizes.into_iter().map(size).collect()).transpose())
            .collect()
    };
    let metadata = description.metadata.into_iter().map(|(name, bytes)| (name, String::from_utf8_lossy(&bytes).into()));
    Ok((shapes(description.inputs)?, shapes(description.outputs)?, metadata.collect()))
}
