//! One piece of a subgraph as a node of LiteRT's, which reads and writes its tensors where they lie.

use ulna::{Borrow, Session};
use ulna_litert::abi::Tensor;
use ulna_litert::{Error, Options};

use crate::abi::{Host, elements, slice};
use crate::subgraph::Subgraph;
use crate::writer::{Piece, Written, write};

pub struct Kernel {
    piece: Piece,
    written: Written,
    options: Options,
    /// Its number among the delegate's kernels.
    number: usize,
    /// The variable tensors, each with the name of its state. LiteRT has their values between runs, and resets them.
    variables: Vec<(usize, String)>,
    /// There is none until the first shapes are known.
    session: Option<Session>,
    shapes: Vec<Vec<usize>>,
    /// For each output, whether it has its shape before a run.
    planned: Vec<bool>,
}

impl Kernel {
    pub fn new(subgraph: &Subgraph, piece: Piece, options: Options, number: usize) -> Result<Self, Error> {
        let written = write(subgraph, &piece);
        let mut outline = ulna::tflite::internal::outline(&written.file).map_err(ulna::Error::from)?;
        let tensors = outline.subgraphs.swap_remove(0).tensors.into_iter().enumerate();
        let variables = tensors.filter_map(|(index, tensor)| Some((index, tensor.state?))).collect();
        Ok(Self { piece, written, options, number, variables, session: None, shapes: Vec::new(), planned: Vec::new() })
    }

    /// Follows the inputs' shapes, and tells LiteRT those of the outputs.
    pub fn prepare(&mut self, mut host: Host) -> Result<(), Error> {
        // SAFETY: the dimensions are LiteRT's.
        let shape = |tensor: &Tensor| ulna_litert::abi::sizes(unsafe { elements(tensor.dims) });
        self.shapes = self.piece.inputs.iter().map(|&input| shape(&host.tensors()[input])).collect();
        let session = match &mut self.session {
            Some(session) => session,
            none @ None => none.insert(open(&self.written, &self.options, self.number, &self.shapes)?),
        };
        self.variables.retain(|(_, name)| session.state_names().any(|used| used == name));
        for (position, shape) in self.shapes.iter().enumerate() {
            session.resize_input(position, shape)?;
        }
        session.plan()?;
        self.planned.clear();
        for (position, &output) in self.piece.outputs.iter().enumerate() {
            let is_planned = session.is_output_planned(position)?;
            if is_planned {
                host.resize(output, &session.output(position)?.shape())?;
            } else {
                host.make_dynamic(output);
            }
            self.planned.push(is_planned);
        }
        Ok(())
    }

    pub fn invoke(&mut self, mut host: Host) -> Result<(), Error> {
        let session = self
            .session
            .as_mut()
            .ok_or_else(|| Error::runtime(ulna::ErrorKind::BadArgument, "the tensors are not allocated".into()))?;
        let tensors = host.tensors();
        for (variable, name) in &self.variables {
            // SAFETY: nothing else has these bytes meanwhile.
            session.with_state(name, |_, state| copy(unsafe { bytes(&tensors[*variable]) }, state))??;
        }
        // SAFETY: LiteRT gives no output of a node the memory of another of its tensors.
        let mut borrows: Vec<_> = unsafe {
            let inputs = self.piece.inputs.iter().zip(&self.shapes).enumerate();
            let inputs =
                inputs.map(|(position, (&input, shape))| Borrow::input_bytes(position, shape, bytes(&tensors[input])));
            let outputs = self.piece.outputs.iter().enumerate().filter(|&(position, _)| self.planned[position]);
            inputs
                .chain(outputs.map(|(position, &output)| Borrow::output_bytes(position, bytes_mut(&tensors[output]))))
                .collect()
        };
        session.run_with(&mut borrows)?;
        for (variable, name) in &self.variables {
            // SAFETY: as before the run.
            session.with_state(name, |_, state| copy(state, unsafe { bytes_mut(&tensors[*variable]) }))??;
        }
        for (position, &output) in self.piece.outputs.iter().enumerate() {
            if self.planned[position] {
                continue;
            }
            let result = session.output(position)?;
            host.resize(output, &result.shape())?;
            // SAFETY: LiteRT has just allocated them.
            copy(result.bytes(), unsafe { bytes_mut(&host.tensors()[output]) })?;
        }
        Ok(())
    }
}

fn open(written: &Written, options: &Options, number: usize, shapes: &[Vec<usize>]) -> Result<Session, Error> {
    let mut loader = options.loader().buffers(written.buffers.clone());
    let inputs = loader.describe(&written.file)?.swap_remove(0).inputs;
    for (input, shape) in inputs.iter().zip(shapes) {
        loader = loader.input_shape(&input.name, shape);
    }
    Ok(options.load(&loader, &written.file, number)?.session()?)
}

fn copy(source: &[u8], target: &mut [u8]) -> Result<(), Error> {
    if source.len() != target.len() {
        return Err(Error::runtime(
            ulna::ErrorKind::BadArgument,
            format!("a tensor of {} bytes is given {}", target.len(), source.len()),
        ));
    }
    target.copy_from_slice(source);
    Ok(())
}

/// # Safety
/// The tensor is LiteRT's, and nothing writes to it for `'a`.
unsafe fn bytes<'a>(tensor: &Tensor) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { slice(tensor.data.cast(), tensor.bytes) }
}

/// # Safety
/// The tensor is LiteRT's, and nothing else uses it for `'a`.
unsafe fn bytes_mut<'a>(tensor: &Tensor) -> &'a mut [u8] {
    if tensor.data.is_null() {
        return &mut [];
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts_mut(tensor.data.cast(), tensor.bytes) }
}
