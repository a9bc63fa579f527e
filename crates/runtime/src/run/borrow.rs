//! Runs on the caller's memory.

use std::mem::{replace, swap};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use bytemuck::Pod;
use ulna_core::loan::{Lender, Scope};
use ulna_core::{DataType, Element, Shape, Tensor, TensorInfo};

use super::copying::placeholder;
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
struct Parked {
    is_output: bool,
    position: usize,
    tensor: Tensor,
    /// Where the caller's memory begins, and its length.
    address: usize,
    room: usize,
    /// An output's shape after the run.
    shape: Shape,
}

/// What a session keeps so that a run on borrowed memory allocates nothing.
#[derive(Default)]
pub struct Borrower {
    lender: Lender,
    parked: Vec<Parked>,
}

impl Borrower {
    pub fn run(
        &mut self,
        invocation: &mut Invocation,
        variables: &mut Variables,
        borrows: &mut [Borrow<'_>],
    ) -> Result<(), Error> {
        let parked = &mut self.parked;
        parked.clear();
        borrows.iter_mut().for_each(|borrow| borrow.shape = None);
        self.lender.scope(|scope| {
            let lent = borrows.iter_mut().try_for_each(|borrow| lend(borrow, scope, invocation, parked));
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                lent.and_then(|()| invocation.run(variables, None, |invocation| check_written(invocation, parked)))
            }));
            for parked in parked.iter_mut() {
                let place = invocation.place(parked.is_output, parked.position);
                swap(place, &mut parked.tensor);
                parked.shape = parked.tensor.shape();
                if !parked.is_output || parked.tensor.bytes().as_ptr().addr() == parked.address {
                    parked.tensor = placeholder();
                }
            }
            outcome.unwrap_or_else(|panic| {
                invocation.drop_frame();
                resume_unwind(panic)
            })
        })?;
        for (borrow, parked) in borrows.iter_mut().zip(parked).filter(|(_, parked)| parked.is_output) {
            borrow.shape = Some(parked.shape);
            // A backend may have put a tensor of its own in the place of the caller's.
            let own = replace(&mut parked.tensor, placeholder());
            if let Memory::Output(room) = &mut borrow.memory {
                room[..own.bytes().len()].copy_from_slice(own.bytes());
            }
        }
        Ok(())
    }
}

/// Puts the caller's memory in the place of one of the session's tensors.
fn lend<'data>(
    borrow: &'data mut Borrow<'_>,
    scope: &Scope<'_, 'data>,
    invocation: &mut Invocation,
    parked: &mut Vec<Parked>,
) -> Result<(), Error> {
    let is_output = matches!(borrow.memory, Memory::Output(_));
    let interface = invocation.interface();
    let (what, ports) = if is_output { ("output", &interface.outputs) } else { ("input", &interface.inputs) };
    let position = borrow.key.find(what, ports.iter().map(|port| &*port.name))?;
    let port = &ports[position];
    let refusal = |reason: std::fmt::Arguments<'_>| {
        Error::Options(format!("{what} {:?} cannot be borrowed: {reason}", port.name))
    };
    let data_type = port.info.data_type();
    if let Some(found) = borrow.data_type.filter(|&found| found != data_type) {
        return Err(refusal(format_args!("it is {data_type}, but the slice holds {found}")));
    }
    let is_bound = invocation
        .entry
        .bindings
        .iter()
        .any(|binding| position == if is_output { binding.output } else { binding.input });
    if is_bound || parked.iter().any(|other| (other.is_output, other.position) == (is_output, position)) {
        return Err(refusal(format_args!("it is bound, or given twice")));
    }
    let (tensor, room) = match &mut borrow.memory {
        Memory::Input { shape, bytes } => {
            let info = port.info.with_shape(shape)?;
            if info.bytes() != bytes.len() {
                return Err(refusal(format_args!(
                    "{info} takes {} bytes, but the slice has {}",
                    info.bytes(),
                    bytes.len()
                )));
            }
            (scope.read(info, bytes)?, bytes.len())
        }
        Memory::Output(bytes) => {
            let room = bytes.len();
            (scope.write(TensorInfo::new([0], data_type)?, bytes)?, room)
        }
    };
    let address = tensor.bytes().as_ptr().addr();
    let tensor = replace(invocation.place(is_output, position), tensor);
    parked.push(Parked { is_output, position, tensor, address, room, shape: Shape::default() });
    Ok(())
}

/// Fails the run if an output has found no room in the caller's memory.
fn check_written(invocation: &Invocation, parked: &[Parked]) -> Result<(), Error> {
    for &Parked { position, room, .. } in parked.iter().filter(|parked| parked.is_output) {
        let (name, output) = (&invocation.interface().outputs[position].name, &invocation.outputs[position]);
        if output.info().bytes() > room {
            let (info, bytes) = (output.info(), output.info().bytes());
            return Err(Error::Options(format!(
                "output {name:?} is {info} and takes {bytes} bytes, but the slice has {room}"
            )));
        }
    }
    Ok(())
}
