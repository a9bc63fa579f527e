//! What `ulna.litert` is written against.

use std::sync::{Arc, Mutex, MutexGuard};

use numpy::PyUntypedArray;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use ulna::{Tensor, TensorInfo};
use ulna_litert::{Options, Place, abi};

use crate::arrays::{self, Dense};
use crate::errors::{exception, exclusive, litert_exception};
use crate::model::Source;
use crate::objects;

/// A delegate's options, once they are checked.
#[pyclass(frozen, module = "ulna._native")]
pub struct DelegateOptions(Options);

#[pymethods]
impl DelegateOptions {
    #[new]
    fn new(pairs: Vec<(String, String)>) -> PyResult<Self> {
        Options::parse(pairs).map(Self).map_err(litert_exception)
    }
}

type Inner = Mutex<ulna_litert::Interpreter>;

#[pyclass(frozen, module = "ulna._native")]
pub struct Interpreter(Arc<Inner>);

/// The base of a view. It keeps the interpreter alive, and while it exists no tensor moves.
#[pyclass(frozen, module = "ulna._native")]
struct View {
    _interpreter: Arc<Inner>,
}

/// A tensor's name, type, shape, dynamic shape, scales, zero points and their axis.
type Details = (String, &'static str, Vec<i32>, Vec<i32>, Vec<f32>, Vec<i32>, i32);
/// A subgraph's number of tensors, its inputs and its outputs.
type Subgraph = (usize, Vec<usize>, Vec<usize>);
/// A signature's name, its subgraph, and the numbers of its inputs and outputs.
type Signature = (String, usize, Vec<(String, usize)>, Vec<(String, usize)>);

impl Interpreter {
    fn find(&self, subgraph: i64, tensor: i64) -> PyResult<(MutexGuard<'_, ulna_litert::Interpreter>, Place)> {
        let inner = exclusive(&self.0)?;
        inner.find(subgraph, tensor).map(|place| (inner, place)).map_err(litert_exception)
    }

    /// Does what may move the tensors, with the GIL released.
    fn change(
        &self,
        py: Python<'_>,
        subgraph: usize,
        change: impl FnOnce(&mut ulna_litert::Interpreter) -> Result<(), ulna_litert::Error> + Send,
    ) -> PyResult<()> {
        let inner = &mut *exclusive(&self.0)?;
        if Arc::strong_count(&self.0) > 1 {
            return Err(PyRuntimeError::new_err(
                "There is at least 1 reference to internal data: an array from tensor(), or a slice of one. Keep only the function.",
            ));
        }
        if subgraph >= inner.outline().subgraphs.len() {
            return Err(PyValueError::new_err(format!("there is no subgraph {subgraph}")));
        }
        py.detach(|| change(inner)).map_err(litert_exception)
    }
}

#[pymethods]
impl Interpreter {
    #[new]
    fn new(
        py: Python<'_>,
        model: Source,
        delegate: Option<&DelegateOptions>,
        threads: Option<usize>,
    ) -> PyResult<Self> {
        let mut options = match delegate {
            Some(delegate) => delegate.0.clone(),
            None => Options::from_environment().map_err(litert_exception)?,
        };
        // Arm NN's delegate takes every core unless it is told otherwise, and LiteRT takes one.
        options.threads = options.threads.or(threads).or(delegate.is_none().then_some(1));
        options.fall_back_to_reference();
        let open = || {
            let file = model
                .read(&ulna::Loader::new())
                .map(|data| data.bytes)
                .map_err(|error| ulna_litert::Error::from(error).raised_as(ulna_litert::Exception::Value))?;
            ulna_litert::Interpreter::new(file, options)
        };
        Ok(Self(Arc::new(py.detach(open).map_err(litert_exception)?.into())))
    }

    fn subgraphs(&self) -> PyResult<Vec<Subgraph>> {
        let inner = exclusive(&self.0)?;
        Ok(inner
            .outline()
            .subgraphs
            .iter()
            .map(|one| (one.tensors.len(), one.inputs.clone(), one.outputs.clone()))
            .collect())
    }

    fn signatures(&self) -> PyResult<Vec<Signature>> {
        let all = exclusive(&self.0)?.outline().signatures.clone();
        Ok(all.into_iter().map(|one| (one.name, one.subgraph, one.inputs, one.outputs)).collect())
    }

    fn details(&self, subgraph: i64, tensor: i64) -> PyResult<Details> {
        let (inner, place) = self.find(subgraph, tensor)?;
        let (stored, shape) = (inner.stored(place).clone(), inner.shape(place).to_vec());
        let element = stored.element.variant_name().unwrap_or_default();
        Ok((stored.name, element, shape, stored.dynamic_shape, stored.scales, stored.zero_points, stored.axis))
    }

    fn resize(&self, py: Python<'_>, subgraph: usize, tensor: i64, shape: Vec<i32>, strict: bool) -> PyResult<()> {
        self.change(py, subgraph, |inner| {
            let place = inner
                .find(subgraph as i64, tensor)
                .map_err(|error| error.raised_as(ulna_litert::Exception::Runtime))?;
            inner.resize(place, &shape, strict)
        })
    }

    fn allocate(&self, py: Python<'_>, subgraph: usize) -> PyResult<()> {
        self.change(py, subgraph, |inner| inner.allocate(subgraph))
    }

    fn invoke(&self, py: Python<'_>, subgraph: usize) -> PyResult<()> {
        self.change(py, subgraph, |inner| inner.invoke(subgraph))
    }

    fn reset_variables(&self) -> PyResult<()> {
        exclusive(&self.0)?.reset_variables(0).map_err(litert_exception)
    }

    fn set(&self, subgraph: i64, tensor: i64, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let array = Dense::new(value, None)?;
        let (mut inner, place) = self.find(subgraph, tensor)?;
        if let Some(live) = inner.live(place).map_err(litert_exception)?.filter(|live| live.data_type().is_object()) {
            let given = objects::to_tensor(value, live.info())?;
            if given.info() != live.info() {
                let message =
                    format!("Cannot set tensor: tensor {tensor} is {}, but is given {}", live.info(), given.info());
                return Err(PyValueError::new_err(message));
            }
            *live = given;
            return Ok(());
        }
        let overwrite = |info: &TensorInfo, bytes: &mut [u8]| {
            let given = if *info.shape() == *array.shape() { array.bytes(info.data_type())? } else { None };
            let Some(given) = given else {
                let found = format!("{}{:?}", array.dtype(), array.shape()).replace(' ', "");
                return Err(PyValueError::new_err(format!(
                    "Cannot set tensor: tensor {tensor} is {info}, but is given {found}"
                )));
            };
            #[allow(unsafe_code)]
            // SAFETY: both have that length. The array may be a view of the tensor.
            unsafe {
                bytes.as_mut_ptr().copy_from(given.as_ptr(), given.len())
            };
            Ok(())
        };
        inner.with_bytes(place, overwrite).map_err(litert_exception)?
    }

    fn get<'py>(&self, py: Python<'py>, subgraph: i64, tensor: i64) -> PyResult<Bound<'py, PyAny>> {
        let (mut inner, place) = self.find(subgraph, tensor)?;
        let array = match constant(&inner, place)? {
            Some(constant) if constant.data_type().is_object() => encoded_strings(py, &constant)?,
            Some(constant) => arrays::copy_of(py, &constant)?.into_any(),
            None => match inner.live(place).map_err(litert_exception)? {
                Some(live) if live.data_type().is_object() => encoded_strings(py, live)?,
                _ => inner
                    .with_bytes(place, |info, bytes| arrays::copy(py, info, bytes))
                    .map_err(litert_exception)??
                    .into_any(),
            },
        };
        // LiteRT gives a scalar for a tensor without dimensions.
        if inner.shape(place).is_empty() { array.get_item(()) } else { Ok(array) }
    }

    fn view<'py>(&self, py: Python<'py>, tensor: i64) -> PyResult<Bound<'py, PyUntypedArray>> {
        let owner = Bound::new(py, View { _interpreter: Arc::clone(&self.0) })?.into_any();
        let (mut inner, place) = self.find(0, tensor)?;
        let refusal =
            || PyValueError::new_err(format!("tensor {tensor} is no input or output, so Ulna has no view of it"));
        let live = inner.live(place).map_err(litert_exception)?.ok_or_else(refusal)?;
        #[allow(unsafe_code)]
        // SAFETY: only `change` moves a tensor, and it refuses to while the owner lives.
        unsafe {
            arrays::view(live, owner)
        }
    }
}

/// LiteRT gives strings as `bytes`.
fn encoded_strings<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
    let strings = tensor.strings().map_err(exception)?;
    arrays::of_objects(
        py,
        tensor.shape(),
        strings.iter().map(|text| PyBytes::new(py, text.as_bytes()).into_any()).collect(),
    )
}

/// A tensor's values in the file, if it has no others.
fn constant(interpreter: &ulna_litert::Interpreter, place: Place) -> PyResult<Option<Tensor>> {
    let stored = interpreter.stored(place);
    let is_unallocated_input = interpreter.is_input(place) && !interpreter.is_allocated(place.subgraph);
    let data = if is_unallocated_input { stored.data.as_ref() } else { interpreter.constant(place) };
    let Some(data) = data.cloned() else { return Ok(None) };
    if stored.element.variant_name() == Some("STRING") {
        let info = TensorInfo::new(abi::sizes(&stored.shape), ulna::DataType::String).map_err(exception)?;
        return ulna_litert::stored_strings(&data, &info).map(Some).map_err(litert_exception);
    }
    let data_type = if abi::is_packed(stored.element) { None } else { abi::data_type(stored.element) };
    let data_type = data_type
        .ok_or_else(|| PyValueError::new_err(format!("cannot read a constant of type {:?}", stored.element)))?;
    TensorInfo::new(abi::sizes(&stored.shape), data_type)
        .and_then(|info| Tensor::from_buffer(info, data))
        .map(Some)
        .map_err(exception)
}
