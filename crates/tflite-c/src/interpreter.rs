//! `TfLiteInterpreter`.

use std::cell::{RefCell, UnsafeCell};
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ulna_litert::abi::{self, Status};
use ulna_litert::{Error, Place};

use crate::model::Model;
use crate::options::Options;
use crate::reporter::Reporter;
use crate::signature::Signature;
use crate::tensor::Header;
use crate::{missing, slice};

pub struct Interpreter {
    inner: RefCell<ulna_litert::Interpreter>,
    /// The `TfLiteTensor`s that the program has asked for.
    headers: RefCell<BTreeMap<Place, Box<UnsafeCell<Header>>>>,
    /// The tensors of the first subgraph.
    inputs: Vec<c_int>,
    outputs: Vec<c_int>,
    pub signatures: Vec<Signature>,
    pub reporter: Reporter,
    /// `None` unless cancellation is enabled.
    cancelled: Option<AtomicBool>,
}

impl Interpreter {
    fn new(model: &Model, options: Options, reporter: Reporter) -> Result<Self, Error> {
        if let Some(reason) = options.refusal {
            return Err(Error::value(reason.into()));
        }
        let mut settings = ulna_litert::Options::from_environment()?;
        settings.threads = Some(options.delegate_threads.unwrap_or(0).max(options.threads).max(1) as usize);
        let inner = ulna_litert::Interpreter::new(model.file.clone(), settings)?;
        let outline = inner.outline();
        let entries = outline.signatures.iter().map(|signature| signature.subgraph).chain([0]);
        for subgraph in entries.map(|subgraph| &outline.subgraphs[subgraph]) {
            let mut ports = subgraph.inputs.iter().chain(&subgraph.outputs).map(|&tensor| &subgraph.tensors[tensor]);
            if let Some(tensor) = ports.find(|tensor| abi::is_packed(tensor.element)) {
                return Err(Error::value(format!(
                    "input or output {:?} has less than a byte for each element",
                    tensor.name
                )));
            }
        }
        let [inputs, outputs] = [&outline.subgraphs[0].inputs, &outline.subgraphs[0].outputs]
            .map(|ports| ports.iter().map(|&tensor| tensor as c_int).collect());
        let signatures = outline.signatures.iter().map(Signature::new).collect();
        let cancelled = options.can_cancel.then(AtomicBool::default);
        Ok(Self { inner: inner.into(), headers: RefCell::default(), inputs, outputs, signatures, reporter, cancelled })
    }

    /// The tensor that a function finds, or null once its failure has been reported.
    pub fn header(&self, find: impl FnOnce() -> Result<Place, Error>) -> *mut Header {
        let header = self.reporter.attempt(|| {
            let (place, mut headers) = (find()?, self.headers.borrow_mut());
            let new = || Header::new(&mut self.inner.borrow_mut(), place, self.reporter);
            Ok(headers.entry(place).or_insert_with(new).get())
        });
        header.unwrap_or(null_mut())
    }

    /// Resizes, allocates or resets a subgraph, and shows the outcome in its tensors.
    pub fn change(
        &self,
        subgraph: usize,
        change: impl FnOnce(&mut ulna_litert::Interpreter) -> Result<(), Error>,
    ) -> Status {
        self.reporter.status(|| {
            let inner = &mut *self.inner.borrow_mut();
            let was_allocated = inner.is_allocated(subgraph);
            let outcome = change(inner);
            // A subgraph that stays allocated has changed no shape, and keeps the program's buffers.
            if !(was_allocated && inner.is_allocated(subgraph)) {
                self.for_each_header(subgraph, |header, place| {
                    header.reset(inner, place);
                    Ok(())
                })?;
            }
            outcome
        })
    }

    /// Visits the tensors of a subgraph that the program has asked for, up to the first failure.
    fn for_each_header(
        &self,
        subgraph: usize,
        mut visit: impl FnMut(&mut Header, Place) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for (&place, header) in self.headers.borrow().iter().filter(|(place, _)| place.subgraph == subgraph) {
            // SAFETY: the program is within a call, and so is not using a tensor.
            visit(unsafe { &mut *header.get() }, place)?;
        }
        Ok(())
    }

    /// # Safety
    /// `dims` is null, or points to `rank` numbers.
    pub unsafe fn resize(&self, place: Result<Place, Error>, dims: *const c_int, rank: i32) -> Status {
        // SAFETY: the caller's promise. They are copied at once, since they may be the tensor's own.
        let shape = unsafe { slice(dims, rank) }.map(<[_]>::to_vec);
        let shape = shape.ok_or_else(|| Error::value("the dimensions are null, or their number is negative".into()));
        self.change(place.as_ref().map_or(0, |place| place.subgraph), |inner| inner.resize(place?, &shape?, false))
    }

    pub fn invoke(&self, subgraph: usize) -> Status {
        if let Some(cancelled) = &self.cancelled {
            cancelled.store(false, Relaxed);
        }
        let status = self.reporter.status(|| self.run(subgraph));
        if self.cancelled.as_ref().is_some_and(|cancelled| cancelled.load(Relaxed)) { abi::CANCELLED } else { status }
    }

    fn run(&self, subgraph: usize) -> Result<(), Error> {
        let inner = &mut *self.inner.borrow_mut();
        if inner.is_allocated(subgraph) {
            // One tensor may have been given another's memory, so nothing is copied until all have been followed.
            self.for_each_header(subgraph, |header, place| header.follow_data(inner, place))?;
            self.for_each_header(subgraph, |header, place| header.read_buffer(inner, place))?;
        }
        let outcome = inner.invoke(subgraph);
        self.for_each_header(subgraph, |header, place| {
            header.show(inner, place);
            Ok(())
        })?;
        outcome?;
        self.for_each_header(subgraph, |header, place| header.write_buffer(inner, place))
    }
}

/// One of the first subgraph's inputs or outputs.
fn port(what: &str, tensors: &[c_int], position: i32) -> Result<Place, Error> {
    let tensor = usize::try_from(position).ok().and_then(|position| tensors.get(position));
    let tensor =
        tensor.ok_or_else(|| Error::value(format!("there is no {what} {position}, only {}", tensors.len())))?;
    Ok(Place { subgraph: 0, tensor: *tensor as usize })
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterCreate(model: Option<&Model>, options: Option<&Options>) -> Option<Box<Interpreter>> {
    let options = options.copied().unwrap_or_default();
    let reporter = match model {
        Some(model) if options.reporter.callback.is_none() => model.reporter,
        _ => options.reporter,
    };
    reporter.attempt(|| Interpreter::new(model.ok_or_else(|| missing("the model"))?, options, reporter).map(Box::new))
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterDelete(_: Option<Box<Interpreter>>) {}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterGetInputTensorCount(this: Option<&Interpreter>) -> i32 {
    this.map_or(0, |this| this.inputs.len() as i32)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterGetOutputTensorCount(this: Option<&Interpreter>) -> i32 {
    this.map_or(0, |this| this.outputs.len() as i32)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterInputTensorIndices(this: Option<&Interpreter>) -> *const c_int {
    this.map_or(null(), |this| this.inputs.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterOutputTensorIndices(this: Option<&Interpreter>) -> *const c_int {
    this.map_or(null(), |this| this.outputs.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterGetInputTensor(this: Option<&Interpreter>, position: i32) -> *mut Header {
    this.map_or(null_mut(), |this| this.header(|| port("input", &this.inputs, position)))
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterGetOutputTensor(this: Option<&Interpreter>, position: i32) -> *mut Header {
    this.map_or(null_mut(), |this| this.header(|| port("output", &this.outputs, position)))
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterGetTensor(this: Option<&Interpreter>, tensor: c_int) -> *mut Header {
    this.map_or(null_mut(), |this| this.header(|| this.inner.borrow().find(0, tensor.into())))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteInterpreterResizeInputTensor(
    this: Option<&Interpreter>,
    position: i32,
    dims: *const c_int,
    rank: i32,
) -> Status {
    // SAFETY: passed on.
    this.map_or(abi::ERROR, |this| unsafe { this.resize(port("input", &this.inputs, position), dims, rank) })
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterAllocateTensors(this: Option<&Interpreter>) -> Status {
    this.map_or(abi::ERROR, |this| this.change(0, |inner| allocate(inner, 0)))
}

/// A program would reach strings through their tensor's bytes, and Ulna's have none.
pub fn allocate(inner: &mut ulna_litert::Interpreter, subgraph: usize) -> Result<(), Error> {
    let stored = &inner.outline().subgraphs[subgraph];
    let mut ports = stored.inputs.iter().chain(&stored.outputs).map(|&tensor| &stored.tensors[tensor]);
    if let Some(port) = ports.find(|port| port.element.variant_name() == Some("STRING")) {
        let message = format!("tensor {:?} holds strings, which the C library does not pass", port.name);
        return Err(Error::runtime(ulna::ErrorKind::Unsupported, message));
    }
    inner.allocate(subgraph)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterInvoke(this: Option<&Interpreter>) -> Status {
    this.map_or(abi::ERROR, |this| this.invoke(0))
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterResetVariableTensors(this: Option<&Interpreter>) -> Status {
    this.map_or(abi::ERROR, |this| this.change(0, |inner| inner.reset_variables(0)))
}

/// The run still goes to its end.
#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterCancel(this: Option<&Interpreter>) -> Status {
    let Some(cancelled) = this.and_then(|this| this.cancelled.as_ref()) else { return abi::ERROR };
    cancelled.store(true, Relaxed);
    abi::OK
}
