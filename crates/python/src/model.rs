//! `ulna.load` and `ulna.Model`.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use numpy::PyArrayDescr;
use pyo3::exceptions::{PyRuntimeWarning, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyTuple;
use ulna::{Buffer, Explanation, Key, Limits, Loader, ModelData, Storage};

use crate::arrays::dtype;
use crate::errors::{Caller, exception};
use crate::session::Session;

/// A model's file, or its contents.
#[derive(FromPyObject)]
pub enum Source {
    Contents(PyBackedBytes),
    Path(PathBuf),
}

struct Contents(PyBackedBytes);

impl Storage for Contents {
    fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl Source {
    pub fn read(self, loader: &Loader) -> Result<ModelData, ulna::Error> {
        match self {
            Self::Contents(bytes) => Ok(Buffer::new(Contents(bytes)).into()),
            Self::Path(path) => loader.open(path),
        }
    }
}

/// A position or a name.
#[derive(FromPyObject)]
pub enum Choice {
    Position(usize),
    Name(String),
}

impl Choice {
    pub fn key(&self) -> Key<'_> {
        match self {
            Self::Position(position) => Key::Position(*position),
            Self::Name(name) => Key::Name(name),
        }
    }
}

/// Loads a `.tflite`, `.onnx` or `.ulna` file, given its path or its contents.
///
/// backends: those to use, the most preferred first; by default the fastest for the processor, and then "cpu-ref".
/// threads: the most for one run; by default one for each fast core.
/// allow_f16: whether float layers may compute in float16 where that is faster.
/// winograd: whether 3x3 convolutions may use Winograd's method.
/// input_shapes: by name, the shapes that inputs have in a new session. Fixed dimensions can change too.
/// bind: outputs that become inputs after each run, without a copy, as {output: input}.
/// f16_cache: whether a bound float32 KV cache that grows is kept in float16.
/// last_row: outputs of which only the last row is computed, such as ["logits"].
/// signature: the only one to compile.
/// seed: that of the model's random operators.
/// limits: any of tensor_bytes, memory_bytes, layers, nesting, iterations and work.
/// mmap: True maps a file, which must then not be overwritten while the model lives; False reads it into memory. By
///     default the model has a private copy of it.
#[pyfunction]
#[pyo3(signature = (model, *, backends=None, threads=None, allow_f16=false, winograd=true, input_shapes=None, bind=None, f16_cache=false, last_row=None, signature=None, seed=None, limits=None, mmap=None))]
#[allow(clippy::too_many_arguments, reason = "they are keywords")]
pub fn load(
    py: Python<'_>,
    model: Source,
    backends: Option<Vec<String>>,
    threads: Option<usize>,
    allow_f16: bool,
    winograd: bool,
    input_shapes: Option<BTreeMap<String, Vec<usize>>>,
    bind: Option<BTreeMap<String, String>>,
    f16_cache: bool,
    last_row: Option<Vec<String>>,
    signature: Option<String>,
    seed: Option<u64>,
    limits: Option<HashMap<String, u64>>,
    mmap: Option<bool>,
) -> PyResult<Model> {
    let mut loader = Loader::new()
        .allow_f16(allow_f16)
        .winograd(winograd)
        .f16_cache(f16_cache)
        .limits(read_limits(limits.unwrap_or_default())?);
    if let Some(mmap) = mmap {
        loader = loader.mmap(mmap);
    }
    if let Some(backends) = backends {
        loader = loader.backends(backends);
    }
    if let Some(threads) = threads {
        loader = loader.threads(threads);
    }
    if let Some(signature) = signature {
        loader = loader.signature(signature);
    }
    if let Some(seed) = seed {
        loader = loader.seed(seed);
    }
    for (name, shape) in input_shapes.into_iter().flatten() {
        loader = loader.input_shape(name, shape);
    }
    for output in last_row.into_iter().flatten() {
        loader = loader.last_row(output);
    }
    let bindings = bind.unwrap_or_default();
    for (output, input) in &bindings {
        loader = loader.bind(output, input);
    }
    Model::load(py, model, loader, bindings, Caller::Ulna)
}

fn read_limits(given: HashMap<String, u64>) -> PyResult<Limits> {
    let mut limits = Limits::default();
    for (name, value) in given {
        match name.as_str() {
            "tensor_bytes" => limits.tensor_bytes = value,
            "memory_bytes" => limits.memory_bytes = value,
            "layers" => limits.layers = value.try_into()?,
            "nesting" => limits.nesting = value.try_into()?,
            "iterations" => limits.iterations = value,
            "work" => limits.work = value,
            _ => return Err(PyValueError::new_err(format!("there is no limit {name:?}"))),
        }
    }
    Ok(limits)
}

/// A compiled model. Threads may share it; each runs a session of its own.
#[pyclass(frozen, module = "ulna")]
pub struct Model {
    compiled: ulna::Model,
    pub file: ModelData,
    loader: Loader,
    bindings: BTreeMap<String, String>,
    caller: Caller,
}

#[pymethods]
impl Model {
    /// The inputs of the first signature.
    #[getter]
    fn inputs(&self) -> Vec<Port> {
        ports(self.compiled.inputs())
    }

    /// The outputs of the first signature.
    #[getter]
    fn outputs(&self) -> Vec<Port> {
        ports(self.compiled.outputs())
    }

    /// All signatures; at least one.
    #[getter]
    fn signatures(&self) -> Vec<Signature> {
        self.compiled.signatures().iter().map(Signature::from).collect()
    }

    /// Those that loading gave: of backends that were unavailable or failed to compile a part, and of slow layers.
    #[getter]
    fn warnings(&self) -> Vec<String> {
        self.compiled.warnings().to_vec()
    }

    /// Working memory and fresh state for running a signature, by default the first.
    #[pyo3(signature = (signature=None))]
    fn session(&self, py: Python<'_>, signature: Option<Choice>) -> PyResult<Session> {
        let open = || {
            let mut session = self.compiled.session()?;
            signature.iter().try_for_each(|signature| session.select(signature.key())).map(|()| session)
        };
        let session = py.detach(open).map_err(|error| self.caller.exception(error))?;
        Ok(Session::new(session, &self.bindings, self.caller))
    }

    /// Each layer of a signature with its backend, and why earlier backends declined it.
    #[pyo3(signature = (signature=None))]
    fn explain(&self, py: Python<'_>, signature: Option<Choice>) -> PyResult<Vec<Placement>> {
        let placement = |layer: ulna::Placement<'_>| Placement {
            name: layer.node.name.clone(),
            kind: layer.node.layer().kind(),
            backend: layer.backend.map(Into::into),
            refusals: layer.refusals.iter().map(ToString::to_string).collect(),
            multiply_adds: layer.cost.multiply_adds,
        };
        Ok(self.explanation(py, signature)?.layers().into_iter().map(placement).collect())
    }

    /// A signature's graph in Graphviz's language, coloured by backend.
    #[pyo3(signature = (signature=None))]
    fn dot(&self, py: Python<'_>, signature: Option<Choice>) -> PyResult<String> {
        Ok(self.explanation(py, signature)?.dot().to_string())
    }

    fn __repr__(&self) -> String {
        format!("<ulna.Model of {:?}>", Vec::from_iter(self.compiled.signatures().iter().map(|one| &one.name)))
    }
}

impl Model {
    /// Loads with the GIL released. `bindings` are those that the loader has been given.
    pub fn load(
        py: Python<'_>,
        source: Source,
        loader: Loader,
        bindings: BTreeMap<String, String>,
        caller: Caller,
    ) -> PyResult<Self> {
        let file = py.detach(|| source.read(&loader)).map_err(|error| caller.exception(error))?;
        Self::compile(py, file, loader, bindings, caller)
    }

    /// Loads the same file with other options.
    pub fn reload(&self, py: Python<'_>, change: impl FnOnce(Loader) -> Loader) -> PyResult<Self> {
        Self::compile(py, self.file.clone(), change(self.loader.clone()), self.bindings.clone(), self.caller)
    }

    fn compile(
        py: Python<'_>,
        file: ModelData,
        loader: Loader,
        bindings: BTreeMap<String, String>,
        caller: Caller,
    ) -> PyResult<Self> {
        let compiled = py.detach(|| loader.load_bytes(file.clone())).map_err(|error| caller.exception(error))?;
        let model = Self { compiled, file, loader, bindings, caller };
        for warning in model.compiled.warnings() {
            py.import("warnings")?.call_method1("warn", (warning, py.get_type::<PyRuntimeWarning>()))?;
        }
        Ok(model)
    }

    fn explanation(&self, py: Python<'_>, signature: Option<Choice>) -> PyResult<Explanation> {
        let explain = || {
            let network = self.loader.clone().dynamic_shapes(true).parse(self.file.clone())?;
            let (all, key) = (network.signatures(), signature.as_ref().map_or(Key::Position(0), Choice::key));
            self.loader.explain(&all[key.find("signature", all.iter().map(|one| &*one.name))?].graph)
        };
        py.detach(explain).map_err(exception)
    }
}

/// One way into a model.
#[pyclass(frozen, get_all, module = "ulna")]
pub struct Signature {
    name: String,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

impl From<&ulna::Interface> for Signature {
    fn from(interface: &ulna::Interface) -> Self {
        Self { name: interface.name.clone(), inputs: ports(&interface.inputs), outputs: ports(&interface.outputs) }
    }
}

#[pymethods]
impl Signature {
    fn __repr__(&self) -> String {
        format!("<ulna.Signature {:?}>", self.name)
    }
}

fn ports(ports: &[ulna::Port]) -> Vec<Port> {
    ports.iter().cloned().map(Port).collect()
}

/// An input or an output.
#[derive(Clone)]
#[pyclass(frozen, module = "ulna")]
pub struct Port(ulna::Port);

#[pymethods]
impl Port {
    /// Its name.
    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    /// Its shape in a new session. A size that is not known before a run is 0.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.info.shape().iter())
    }

    /// For each axis, its name or formula if it is dynamic, and else None.
    #[getter]
    fn dimensions<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.0.dimensions)
    }

    /// The stored type.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        dtype(py, self.0.info.data_type())
    }

    /// The scale and the zero point, or None unless it is quantized as a whole.
    #[getter]
    fn quantization(&self) -> Option<(f32, i32)> {
        let [params] = self.0.info.quantization()?.params() else { return None };
        Some((params.scale, params.zero_point))
    }

    fn __repr__(&self) -> String {
        format!("<ulna.Port {:?}: {}>", self.0.name, self.0.info)
    }
}

/// Where a layer runs. Its backend is None if none takes it.
#[pyclass(frozen, get_all, module = "ulna")]
pub struct Placement {
    name: String,
    kind: &'static str,
    backend: Option<String>,
    refusals: Vec<String>,
    multiply_adds: u64,
}

#[pymethods]
impl Placement {
    fn __repr__(&self) -> String {
        format!("<ulna.Placement of {} {:?} on {}>", self.kind, self.name, self.backend.as_deref().unwrap_or("none"))
    }
}
