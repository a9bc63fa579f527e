//! `TfLiteSignatureRunner`.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{null, null_mut};

use ulna::tflite::internal::StoredSignature;
use ulna_litert::abi::{self, Status};
use ulna_litert::{Error, Place};

use crate::interpreter::Interpreter;
use crate::tensor::Header;
use crate::{missing, text};

type Named<T> = Vec<(CString, T)>;

pub struct Signature {
    key: CString,
    subgraph: usize,
    inputs: Named<Place>,
    outputs: Named<Place>,
}

impl Signature {
    pub fn new(stored: &StoredSignature) -> Self {
        let subgraph = stored.subgraph;
        let [inputs, outputs] = [&stored.inputs, &stored.outputs].map(|ports| {
            ports.iter().map(|&(ref name, tensor)| (abi::c_text(name), Place { subgraph, tensor })).collect()
        });
        Self { key: abi::c_text(&stored.name), subgraph, inputs, outputs }
    }
}

/// The program deletes it before its interpreter.
struct Runner<'a> {
    interpreter: &'a Interpreter,
    signature: &'a Signature,
}

/// The position of a name that C passes.
///
/// # Safety
/// It is null or a string.
unsafe fn find<'a>(
    what: &'static str,
    name: *const c_char,
    known: impl Iterator<Item = &'a CStr> + Clone,
) -> Result<usize, Error> {
    // SAFETY: the caller's promise.
    let name = unsafe { text(name) }.ok_or_else(|| missing("the name"))?;
    match known.clone().position(|known| known == name) {
        Some(position) => Ok(position),
        None => Err(Error::value(format!("there is no {what} {name:?}; the choices are {:?}", Vec::from_iter(known)))),
    }
}

/// # Safety
/// As for [`find`].
unsafe fn port(what: &'static str, name: *const c_char, ports: &Named<Place>) -> Result<Place, Error> {
    // SAFETY: passed on.
    unsafe { find(what, name, ports.iter().map(|port| &*port.0)) }.map(|position| ports[position].1)
}

fn name_at(ports: &Named<Place>, position: i32) -> *const c_char {
    usize::try_from(position).ok().and_then(|position| ports.get(position)).map_or(null(), |port| port.0.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterGetSignatureCount(interpreter: Option<&Interpreter>) -> i32 {
    interpreter.map_or(0, |interpreter| interpreter.signatures.len() as i32)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteInterpreterGetSignatureKey(interpreter: Option<&Interpreter>, position: i32) -> *const c_char {
    let signature = interpreter.and_then(|interpreter| interpreter.signatures.get(usize::try_from(position).ok()?));
    signature.map_or(null(), |signature| signature.key.as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteInterpreterGetSignatureRunner(
    interpreter: Option<&Interpreter>,
    key: *const c_char,
) -> Option<Box<Runner<'_>>> {
    let interpreter = interpreter?;
    let keys = interpreter.signatures.iter().map(|signature| &*signature.key);
    // SAFETY: it is null or a string.
    let position = interpreter.reporter.attempt(|| unsafe { find("signature", key, keys) })?;
    Some(Box::new(Runner { interpreter, signature: &interpreter.signatures[position] }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteSignatureRunnerDelete(runner: *mut Runner<'_>) {
    // A pointer, since programs that delete the interpreter first get away with that in LiteRT.
    if !runner.is_null() {
        // SAFETY: it was boxed above, and nothing of it is read.
        drop(unsafe { Box::from_raw(runner.cast::<std::mem::MaybeUninit<Runner<'_>>>()) });
    }
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteSignatureRunnerGetInputCount(this: Option<&Runner<'_>>) -> usize {
    this.map_or(0, |this| this.signature.inputs.len())
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteSignatureRunnerGetOutputCount(this: Option<&Runner<'_>>) -> usize {
    this.map_or(0, |this| this.signature.outputs.len())
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteSignatureRunnerGetInputName(this: Option<&Runner<'_>>, position: i32) -> *const c_char {
    this.map_or(null(), |this| name_at(&this.signature.inputs, position))
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteSignatureRunnerGetOutputName(this: Option<&Runner<'_>>, position: i32) -> *const c_char {
    this.map_or(null(), |this| name_at(&this.signature.outputs, position))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteSignatureRunnerGetInputTensor(
    this: Option<&Runner<'_>>,
    name: *const c_char,
) -> *mut Header {
    // SAFETY: it is null or a string.
    this.map_or(null_mut(), |this| this.interpreter.header(|| unsafe { port("input", name, &this.signature.inputs) }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteSignatureRunnerGetOutputTensor(
    this: Option<&Runner<'_>>,
    name: *const c_char,
) -> *mut Header {
    // SAFETY: it is null or a string.
    this.map_or(null_mut(), |this| this.interpreter.header(|| unsafe { port("output", name, &this.signature.outputs) }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteSignatureRunnerResizeInputTensor(
    this: Option<&Runner<'_>>,
    name: *const c_char,
    dims: *const c_int,
    rank: i32,
) -> Status {
    let Some(this) = this else { return abi::ERROR };
    // SAFETY: passed on.
    unsafe { this.interpreter.resize(port("input", name, &this.signature.inputs), dims, rank) }
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteSignatureRunnerAllocateTensors(this: Option<&Runner<'_>>) -> Status {
    let Some(&Runner { interpreter, signature }) = this else { return abi::ERROR };
    interpreter.change(signature.subgraph, |inner| crate::interpreter::allocate(inner, signature.subgraph))
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteSignatureRunnerInvoke(this: Option<&Runner<'_>>) -> Status {
    this.map_or(abi::ERROR, |this| this.interpreter.invoke(this.signature.subgraph))
}
