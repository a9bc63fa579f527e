//! Tensors whose `data` the program has pointed at a buffer of its own, where LiteRT's kernels would read and write.
//!
//! Such a buffer may be unaligned, or the memory of another tensor, so it is copied before or after each run.

use std::ffi::c_void;
use std::mem::replace;

use ulna::Tensor;
use ulna_litert::{Error, Interpreter, Place};

/// A redirection lasts until the program puts the first pointer back, or the tensors are allocated for other shapes.
pub struct Redirection {
    /// The program's buffer, and the tensor's size when `data` was pointed at it.
    buffer: *mut c_void,
    capacity: usize,
    /// The original `data` pointer, and the tensor that owns its memory. The session runs on a copy meanwhile, since the
    /// program may give the original memory to another tensor, as when it swaps two inputs.
    first_data: *mut c_void,
    first_tensor: Option<Tensor>,
}

impl Redirection {
    /// Takes the memory at `first_data` from the session.
    pub fn begin(interpreter: &mut Interpreter, place: Place, first_data: *mut c_void) -> Result<Self, Error> {
        let subgraph = &interpreter.outline().subgraphs[place.subgraph];
        let is_port = subgraph.inputs.contains(&place.tensor) || subgraph.outputs.contains(&place.tensor);
        if !is_port || interpreter.constant(place).is_some() {
            return Err(refusal(
                interpreter,
                place,
                "is a constant, or no input or output, so its `data` cannot be set",
            ));
        }
        // An output whose shape depends on the data has no memory before a run.
        let live = interpreter.live(place).ok().flatten();
        let first_tensor = live.map(|tensor| replace(tensor, tensor.clone()));
        Ok(Self { buffer: first_data, capacity: 0, first_data, first_tensor })
    }

    /// Whether `data` is the original pointer.
    pub fn is_undone_by(&self, data: *mut c_void) -> bool {
        data == self.first_data
    }

    pub fn set_buffer(&mut self, buffer: *mut c_void, capacity: usize) {
        (self.buffer, self.capacity) = (buffer, capacity);
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Gives the session its memory back.
    pub fn end(self, interpreter: &mut Interpreter, place: Place) {
        if let (Some(first), Ok(Some(live))) = (self.first_tensor, interpreter.live(place)) {
            *live = first;
        }
    }

    /// Copies the buffer to an input.
    pub fn read(&self, interpreter: &mut Interpreter, place: Place) -> Result<(), Error> {
        let bytes = self.session_bytes(interpreter, place)?;
        if !bytes.is_empty() {
            // SAFETY: the program has given a buffer of at least that size.
            unsafe { bytes.as_mut_ptr().copy_from(self.buffer.cast(), bytes.len()) };
        }
        Ok(())
    }

    /// Copies an output to the buffer.
    pub fn write(&self, interpreter: &mut Interpreter, place: Place) -> Result<(), Error> {
        let bytes = self.session_bytes(interpreter, place)?;
        if !bytes.is_empty() {
            // SAFETY: the program has given a buffer of at least that size.
            unsafe { bytes.as_ptr().copy_to(self.buffer.cast(), bytes.len()) };
        }
        Ok(())
    }

    /// The bytes that the session has for the tensor, if the buffer has room for as many.
    fn session_bytes<'a>(&self, interpreter: &'a mut Interpreter, place: Place) -> Result<&'a mut [u8], Error> {
        let size = interpreter.live(place)?.map_or(0, |tensor| tensor.info().bytes());
        if size > 0 && self.buffer.is_null() {
            return Err(refusal(interpreter, place, "has had its `data` set to null"));
        }
        if size > self.capacity {
            let reason = format!("takes {size} bytes, but had {} when its `data` was set", self.capacity);
            return Err(refusal(interpreter, place, &reason));
        }
        Ok(interpreter.live(place)?.map(Tensor::bytes_mut).unwrap_or_default())
    }
}

fn refusal(interpreter: &Interpreter, place: Place, reason: &str) -> Error {
    Error::value(format!("tensor {:?} {reason}", interpreter.stored(place).name))
}
