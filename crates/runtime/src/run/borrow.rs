//! Runs on the caller's memory.

#![allow(unsafe_code)]

use std::mem::replace;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use bytemuck::Pod;
use ulna_core::{DataType, Element, Shape, Tensor, TensorInfo};

use super::{Invocation, Variables};
use crate::{Error, Key};

/// A slice of the caller's that is an input or an output for one [`Session::run_with`](crate::Session::run_with).
#[derive(Debug)]
pub struct Borrow<'a> {
    key: Key<'a>,
    /// `None` for bytes, which may be of any.
    data_type: Option<DataType>,
    memory: Memory<'a>,
    /// That of an output, after the run.
    shape: Option<Shape>,
}

#[derive(Debug)]
enum Memory<'a> {
    Input { shape: &'a [usize], bytes: &'a [u8] },
    Output(&'a mut [u8]),
}

impl<'a> Borrow<'a> {
    /// An input, as values of its stored type.
    pub fn input<T: Element>(input: impl Into<Key<'a>>, shape: &'a [usize], values: &'a [T]) -> Self {
        let memory = Memory::Input { shape, bytes: bytemuck::cast_slice(values) };
        Self { key: input.into(), data_type: Some(T::TYPE), memory, shape: None }
    }

    /// Room for an output, of which the run fills the start. Bools cannot be written in place.
    pub fn output<T: Element + Pod>(output: impl Into<Key<'a>>, values: &'a mut [T]) -> Self {
        let memory = Memory::Output(bytemuck::cast_slice_mut(values));
        Self { key: output.into(), data_type: Some(T::TYPE), memory, shape: None }
    }

    /// [`Self::input`] for a caller who knows the type only at run time. The bytes must be aligned for it.
    pub fn input_bytes(input: impl Into<Key<'a>>, shape: &'a [usize], bytes: &'a [u8]) -> Self {
        Self { data_type: None, ..Self::input(input, shape, bytes) }
    }

    /// The same for [`Self::output`].
    pub fn output_bytes(output: impl Into<Key<'a>>, bytes: &'a mut [u8]) -> Self {
        Self { data_type: None, ..Self::output(output, bytes) }
    }

    /// The shape of the output that the last run wrote here, if it succeeded.
    pub fn shape(&self) -> Option<Shape> {
        self.shape
    }
}

/// A tensor of the session's while the caller's has its place.
pub struct Displaced {
    is_output: bool,
    position: usize,
    tensor: Tensor,
    /// The bytes of the caller's memory.
    room: usize,
}

/// Runs with the caller's memory in the place of some tensors. `displaced` is kept so that this allocates nothing.
pub fn run_with(
    invocation: &mut Invocation,
    variables: &mut Variables,
    borrows: &mut [Borrow<'_>],
    displaced: &mut Vec<Displaced>,
) -> Result<(), Error> {
    for borrow in borrows.iter_mut() {
        borrow.shape = None;
    }
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        for borrow in borrows.iter_mut() {
            // SAFETY: the tensor is dropped below. A run only moves it into a frame and back, and backends get it as
            // `Inputs` or `Outputs`, out of which it cannot be moved.
            unsafe { lend(borrow, invocation, displaced)? };
        }
        invocation.run(variables, None, |invocation| check_written(invocation, displaced))
    }));
    for (borrow, displaced) in borrows.iter_mut().zip(displaced.drain(..)) {
        let lent = replace(invocation.place(displaced.is_output, displaced.position), displaced.tensor);
        if displaced.is_output && matches!(outcome, Ok(Ok(()))) {
            borrow.shape = Some(lent.shape());
            // An output that outgrew the slice on its way has memory of its own.
            if !lent.is_borrowed()
                && let Memory::Output(room) = &mut borrow.memory
            {
                room[..lent.bytes().len()].copy_from_slice(lent.bytes());
            }
        }
    }
    outcome.unwrap_or_else(|panic| {
        // The panic may have left the caller's memory in a frame.
        invocation.drop_frame();
        resume_unwind(panic)
    })
}

/// Puts the caller's memory in the place of one of the session's tensors.
///
/// # Safety
/// The tensor in that place must be dropped before the memory is used in any other way.
unsafe fn lend(
    borrow: &mut Borrow<'_>,
    invocation: &mut Invocation,
    displaced: &mut Vec<Displaced>,
) -> Result<(), Error> {
    let is_output = matches!(borrow.memory, Memory::Output(_));
    let interface = invocation.interface();
    let (what, ports) = if is_output { ("output", &interface.outputs) } else { ("input", &interface.inputs) };
    let position = borrow.key.find(what, ports.iter().map(|port| &*port.name))?;
    let port = &ports[position];
    let refusal = |reason: &str| Error::Options(format!("{what} {:?} cannot be borrowed: {reason}", port.name));
    let data_type = port.info.data_type();
    if let Some(found) = borrow.data_type.filter(|&found| found != data_type) {
        return Err(refusal(&format!("it is {data_type}, but the slice holds {found}")));
    }
    let mut bound =
        invocation.entry.bindings.iter().map(|binding| if is_output { binding.output } else { binding.input });
    let is_repeated = displaced.iter().any(|other| (other.is_output, other.position) == (is_output, position));
    if is_repeated || bound.any(|bound| bound == position) {
        return Err(refusal("it is bound, or given twice"));
    }
    let (tensor, room) = match &mut borrow.memory {
        Memory::Input { shape, bytes } => {
            let info = port.info.with_shape(shape)?;
            if info.bytes() != bytes.len() {
                return Err(refusal(&format!(
                    "{info} takes {} bytes, but the slice has {}",
                    info.bytes(),
                    bytes.len()
                )));
            }
            // SAFETY: the caller drops it in time.
            (unsafe { Tensor::borrowing(info, bytes)? }, bytes.len())
        }
        Memory::Output(bytes) => {
            let (info, room) = (TensorInfo::new([0], data_type)?, bytes.len());
            // SAFETY: likewise.
            (unsafe { Tensor::borrowing_mut(info, bytes)? }, room)
        }
    };
    let tensor = replace(invocation.place(is_output, position), tensor);
    displaced.push(Displaced { is_output, position, tensor, room });
    Ok(())
}

/// Fails the run if an output has found no room in the caller's memory.
fn check_written(invocation: &Invocation, displaced: &[Displaced]) -> Result<(), Error> {
    for &Displaced { position, room, .. } in displaced.iter().filter(|displaced| displaced.is_output) {
        let (name, info) = (&invocation.interface().outputs[position].name, invocation.outputs[position].info());
        if info.bytes() > room {
            let message =
                format!("output {name:?} is {info} and takes {} bytes, but the slice has {room}", info.bytes());
            return Err(Error::Options(message));
        }
    }
    Ok(())
}
