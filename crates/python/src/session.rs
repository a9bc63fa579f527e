//! `ulna.Session`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use numpy::PyUntypedArray;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator, PyString, PyTuple};
use ulna::{Borrow, DataType, Key, Port, Tensor, TensorInfo};

use crate::arrays::{self, Dense, Spare};
use crate::errors::{Caller, exception, exclusive};
use crate::model::{Choice, Signature};
use crate::objects;

/// What an input is given.
enum Argument<'py> {
    Numbers(Dense<'py>),
    Objects(Tensor),
}

impl<'py> Argument<'py> {
    fn new(value: &Bound<'py, PyAny>, port: &Port) -> PyResult<Self> {
        let data_type = port.info.data_type();
        if !data_type.is_object() {
            return Dense::new(value, Some(data_type)).map(Self::Numbers);
        }
        let named = |error: PyErr| PyTypeError::new_err(format!("input {:?}: {}", port.name, error.value(value.py())));
        objects::to_tensor(value, &port.info).map(Self::Objects).map_err(named)
    }
}

/// One user of a signature, with its working memory and state. It serves one thread at a time.
#[pyclass(frozen, module = "ulna")]
pub struct Session {
    inner: Mutex<ulna::Session>,
    inputs: Vec<Port>,
    output_names: Arc<[String]>,
    /// The model's, as output and input.
    bindings: BTreeMap<String, String>,
    /// Whether each input, and each output, is bound.
    bound_inputs: Vec<bool>,
    bound_outputs: Vec<bool>,
    /// One for each output.
    spares: Vec<Spare>,
    caller: Caller,
}

impl Session {
    pub fn new(session: ulna::Session, bindings: &BTreeMap<String, String>, caller: Caller) -> Self {
        let ulna::Interface { inputs, outputs, .. } = session.signature().clone();
        let has = |ports: &[Port], name: &String| ports.iter().any(|port| port.name == *name);
        let own = bindings.iter().filter(|(output, input)| has(&outputs, output) && has(&inputs, input));
        Self {
            inner: session.into(),
            bound_inputs: inputs.iter().map(|port| own.clone().any(|pair| *pair.1 == port.name)).collect(),
            bound_outputs: outputs.iter().map(|port| own.clone().any(|pair| *pair.0 == port.name)).collect(),
            spares: outputs.iter().map(|_| Spare::default()).collect(),
            output_names: outputs.into_iter().map(|port| port.name).collect(),
            bindings: bindings.clone(),
            inputs,
            caller,
        }
    }

    /// For each input, what it is given. Only a bound one may go without, and an optional, which is then None.
    fn arguments<'py>(
        &self,
        listed: &Bound<'py, PyTuple>,
        named: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Vec<Option<Argument<'py>>>> {
        let mut arguments: Vec<_> = self.inputs.iter().map(|_| None).collect();
        let mut give = |key: Key<'_>, value: Bound<'py, PyAny>| {
            let found = key.find("input", self.inputs.iter().map(|port| &*port.name));
            let position = found.map_err(|error| PyTypeError::new_err(error.to_string()))?;
            let port = &self.inputs[position];
            match arguments[position].replace(Argument::new(&value, port)?) {
                Some(_) => Err(PyTypeError::new_err(format!("input {:?} is given twice", port.name))),
                None => Ok(()),
            }
        };
        listed.iter().enumerate().try_for_each(|(position, value)| give(position.into(), value))?;
        named.into_iter().flatten().try_for_each(|(name, value)| give(Key::Name(&name.extract::<String>()?), value))?;
        for (position, port) in self.inputs.iter().enumerate() {
            if arguments[position].is_some() || self.bound_inputs[position] {
                continue;
            }
            if (port.info.data_type(), port.info.rank()) != (DataType::Tensor, 0) {
                return Err(PyTypeError::new_err(format!("input {:?} is missing", port.name)));
            }
            arguments[position] = Some(Argument::Objects(Tensor::from_optional(None).map_err(exception)?));
        }
        Ok(arguments)
    }

    /// Copies an argument into an input.
    fn keep(&self, session: &mut ulna::Session, position: usize, argument: &Argument<'_>) -> PyResult<()> {
        let array = match argument {
            Argument::Numbers(array) => array,
            Argument::Objects(tensor) => return session.set_input(position, tensor.clone()).map_err(exception),
        };
        let port = &self.inputs[position];
        let bytes = bytes_for(&port.name, &port.info, array)?;
        let mut tensor = port.info.with_shape(array.shape()).and_then(Tensor::zeros).map_err(exception)?;
        tensor.bytes_mut().copy_from_slice(bytes);
        session.set_input(position, tensor).map_err(exception)
    }
}

fn bytes_for<'a>(name: &str, info: &TensorInfo, array: &'a Dense<'_>) -> PyResult<&'a [u8]> {
    let refusal = || PyTypeError::new_err(format!("{name:?} must be {}, but is {}", info.data_type(), array.dtype()));
    array.bytes(info.data_type())?.ok_or_else(refusal)
}

#[pymethods]
impl Session {
    /// The signature that it runs.
    #[getter]
    fn signature(&self) -> PyResult<Signature> {
        Ok(exclusive(&self.inner)?.signature().into())
    }

    /// Runs on inputs that are given by position or by name, and gives new arrays.
    ///
    /// An array must have the input's type, and may have any size where that is dynamic. It is read where it lies if it is
    /// C-contiguous. A bound input may be left out, and a bound output is None: `input` reads it.
    ///
    /// Strings are arrays of `str`, a sequence is a list of arrays, an optional may be None, and a map is a dict.
    #[pyo3(signature = (*inputs, **named_inputs))]
    fn run(&self, inputs: &Bound<'_, PyTuple>, named_inputs: Option<&Bound<'_, PyDict>>) -> PyResult<Outputs> {
        let (py, arguments) = (inputs.py(), self.arguments(inputs, named_inputs)?);
        let session = &mut *exclusive(&self.inner)?;
        // Another thread could give an array another shape while the GIL is released.
        let mut lent = Vec::new();
        for (position, (argument, port)) in arguments.iter().zip(&self.inputs).enumerate() {
            match argument {
                Some(Argument::Numbers(array)) if !self.bound_inputs[position] => {
                    let shape = ulna::Shape::new(array.shape()).map_err(exception)?;
                    lent.push((position, shape, bytes_for(&port.name, &port.info, array)?));
                }
                Some(argument) => self.keep(session, position, argument)?,
                None => {}
            }
        }
        let mut borrows: Vec<_> =
            lent.iter().map(|(at, shape, bytes)| Borrow::input_bytes(*at, shape, bytes)).collect();
        for (position, spare) in self.spares.iter().enumerate() {
            if !self.bound_outputs[position] {
                spare.refill(session.output_mut(position).map_err(exception)?);
            }
        }
        py.detach(|| session.run_with(&mut borrows)).map_err(|error| self.caller.exception(error))?;
        let mut values = Vec::new();
        for (position, spare) in self.spares.iter().enumerate() {
            if self.bound_outputs[position] {
                values.push(py.None().into_bound(py));
                continue;
            }
            let output = session.output_mut(position).map_err(exception)?;
            values.push(if output.data_type().is_object() {
                objects::to_python(py, output)?
            } else {
                arrays::take(py, output, spare)?.into_any()
            });
        }
        Ok(Outputs { values: PyTuple::new(py, values)?.unbind(), names: Arc::clone(&self.output_names) })
    }

    /// Runs as `run` does, and tells how long each step took.
    #[pyo3(signature = (*inputs, **named_inputs))]
    fn profile(&self, inputs: &Bound<'_, PyTuple>, named_inputs: Option<&Bound<'_, PyDict>>) -> PyResult<Vec<Step>> {
        let arguments = self.arguments(inputs, named_inputs)?;
        let session = &mut *exclusive(&self.inner)?;
        for (position, argument) in arguments.iter().enumerate() {
            argument.iter().try_for_each(|argument| self.keep(session, position, argument))?;
        }
        let step = |ulna::Step { kernel, layers, operator, backend, multiply_adds, time, .. }| Step {
            kernel,
            layers,
            operator,
            backend,
            multiply_adds,
            seconds: time.as_secs_f64(),
        };
        Ok(inputs.py().detach(|| session.profile()).map_err(exception)?.into_iter().map(step).collect())
    }

    /// Lets an input have a shape from now on, even where its dimensions are fixed.
    fn resize_input(&self, input: Choice, shape: Vec<usize>) -> PyResult<()> {
        exclusive(&self.inner)?.resize_input(input.key(), shape).map_err(|error| self.caller.exception(error))
    }

    /// A copy of a bound input, which is what the last run gave for its output.
    fn input<'py>(&self, py: Python<'py>, input: Choice) -> PyResult<Bound<'py, PyAny>> {
        let position = input.key().find("input", self.inputs.iter().map(|port| &*port.name)).map_err(exception)?;
        if !self.bound_inputs[position] {
            return Err(PyValueError::new_err(format!(
                "input {:?} is not bound, so it is not kept",
                self.inputs[position].name
            )));
        }
        objects::to_python(py, exclusive(&self.inner)?.input(position).map_err(exception)?)
    }

    /// A copy of each state, by name.
    fn states<'py>(&self, py: Python<'py>) -> PyResult<BTreeMap<String, Bound<'py, PyUntypedArray>>> {
        let mut session = exclusive(&self.inner)?;
        let names: Vec<_> = session.state_names().map(String::from).collect();
        let copy = |name: String| {
            let array = session.with_state(&name, |info, bytes| arrays::copy(py, info, bytes)).map_err(exception)??;
            Ok((name, array))
        };
        names.into_iter().map(copy).collect()
    }

    /// Overwrites a state with an array of its type and shape.
    fn set_state(&self, name: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let array = Dense::new(value, None)?;
        let overwrite = |info: &TensorInfo, bytes: &mut [u8]| {
            if *info.shape() != *array.shape() {
                return Err(PyValueError::new_err(format!(
                    "state {name:?} is {info}, but is given {:?}",
                    array.shape()
                )));
            }
            bytes_for(name, info, &array).map(|given| bytes.copy_from_slice(given))
        };
        exclusive(&self.inner)?.with_state(name, overwrite).map_err(exception)?
    }

    /// Gives every state the value that it has in a new session.
    fn reset(&self) -> PyResult<()> {
        exclusive(&self.inner).map(|mut session| session.reset())
    }

    /// A session of another signature that shares this one's state. Their runs take turns.
    fn handle(&self, py: Python<'_>, signature: Choice) -> PyResult<Self> {
        let session = &mut *exclusive(&self.inner)?;
        let handle = py.detach(move || session.handle(signature.key())).map_err(exception)?;
        Ok(Self::new(handle, &self.bindings, self.caller))
    }
}

/// The outputs of a run: a sequence that can also be indexed by name.
#[pyclass(frozen, sequence, module = "ulna")]
pub struct Outputs {
    values: Py<PyTuple>,
    names: Arc<[String]>,
}

#[pymethods]
impl Outputs {
    /// Their names, in order. With these, `dict(outputs)` works.
    fn keys(&self) -> Vec<String> {
        self.names.to_vec()
    }

    fn __len__(&self) -> usize {
        self.names.len()
    }

    fn __getitem__<'py>(&self, key: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let values = self.values.bind(key.py());
        let Ok(name) = key.cast::<PyString>() else { return values.as_any().get_item(key) };
        let position = Key::Name(&name.to_cow()?).find("output", self.names.iter().map(String::as_str));
        values.get_item(position.map_err(exception)?)
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        self.values.bind(py).try_iter()
    }

    fn __repr__(&self) -> String {
        format!("<ulna.Outputs {:?}>", self.names)
    }
}

/// One timed piece of a run: its kernel, the kinds of the layers that it computes, and their work.
#[pyclass(frozen, get_all, module = "ulna")]
pub struct Step {
    kernel: String,
    layers: Vec<&'static str>,
    operator: Option<&'static str>,
    backend: String,
    multiply_adds: u64,
    seconds: f64,
}

#[pymethods]
impl Step {
    fn __repr__(&self) -> String {
        format!("<ulna.Step {:?}: {:.4} ms>", self.kernel, 1e3 * self.seconds)
    }
}
