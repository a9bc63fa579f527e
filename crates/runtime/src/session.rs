use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, mem};

use ulna_core::{Cancellation, Graph, NodeView, Shared, Step, Tensor, TensorInfo};

use crate::run::{Displaced, Invocation, Profile, Variables, run_with};
use crate::{Borrow, Error, Interface, Key, Model, Port};

/// One user of a [`Model`]: its inputs, outputs, working memory and state.
///
/// Inputs keep their values from run to run. They and the outputs are those of the selected signature. An input may
/// have any size where it is [dynamic](Port::dimensions), and the outputs follow.
pub struct Session {
    selected: Invocation,
    /// Other signatures that have been selected before.
    parked: Vec<Invocation>,
    variables: Arc<Mutex<Variables>>,
    /// Empty between runs on borrowed memory.
    displaced: Vec<Displaced>,
}

impl Session {
    pub(crate) fn new(model: Model) -> Result<Self, Error> {
        Self::with(&model, 0, &Shared::default(), Arc::default())
    }

    fn with(model: &Model, signature: usize, shared: &Shared, variables: Arc<Mutex<Variables>>) -> Result<Self, Error> {
        let selected = Invocation::new(model, signature, shared, &mut lock(&variables))?;
        Ok(Self { selected, parked: Vec::new(), variables, displaced: Vec::new() })
    }

    /// Selects the signature that further calls concern. All signatures share the session's state.
    pub fn select<'a>(&mut self, signature: impl Into<Key<'a>>) -> Result<(), Error> {
        let chosen = self.find_signature(signature.into())?;
        if chosen != self.selected.signature {
            let invocation = match self.parked.iter().position(|parked| parked.signature == chosen) {
                Some(position) => self.parked.swap_remove(position),
                None => Invocation::new(self.model(), chosen, &self.selected.shared, &mut lock(&self.variables))?,
            };
            self.parked.push(mem::replace(&mut self.selected, invocation));
        }
        Ok(())
    }

    /// A handle of one signature, with inputs and outputs of its own. It shares this session's state, arena and workers,
    /// so their runs take turns. A state whose shape follows an input starts afresh whenever that shape changes.
    pub fn handle<'a>(&self, signature: impl Into<Key<'a>>) -> Result<Self, Error> {
        let chosen = self.find_signature(signature.into())?;
        Self::with(self.model(), chosen, &self.selected.shared, Arc::clone(&self.variables))
    }

    /// The model of which this is a session.
    pub fn model(&self) -> &Model {
        &self.selected.model
    }

    /// The selected signature.
    pub fn signature(&self) -> &Interface {
        self.selected.interface()
    }

    /// An input, as the next run will find it. Reading a bound KV cache copies it.
    pub fn input<'a>(&self, input: impl Into<Key<'a>>) -> Result<&Tensor, Error> {
        self.selected.input(find("input", input.into(), &self.signature().inputs)?)
    }

    /// An input, to fill in place.
    pub fn input_mut<'a>(&mut self, input: impl Into<Key<'a>>) -> Result<&mut Tensor, Error> {
        let position = find("input", input.into(), &self.signature().inputs)?;
        self.selected.input_mut(position)
    }

    /// Makes a tensor an input, without copying it. Integers without a quantization take the model's.
    pub fn set_input<'a>(&mut self, input: impl Into<Key<'a>>, tensor: Tensor) -> Result<(), Error> {
        let position = find("input", input.into(), &self.signature().inputs)?;
        let info = &self.signature().inputs[position].info;
        let plain = tensor.data_type() == info.data_type() && tensor.info().quantization().is_none();
        let tensor = match info.with_shape(tensor.shape()) {
            Ok(info) if plain => tensor.reinterpret(info)?,
            _ => tensor,
        };
        self.selected.check_input(position, tensor.info())?;
        self.selected.replace_input(position, tensor);
        Ok(())
    }

    /// Gives an input another shape, and fills it with zeros if that is new. A fixed dimension can change too, if the
    /// model was loaded from a `.tflite` or `.onnx` file. Whether the graph takes the shapes is found by the next [`Self::plan`] or
    /// run, so that several inputs can change together.
    pub fn resize_input<'a>(&mut self, input: impl Into<Key<'a>>, shape: impl AsRef<[usize]>) -> Result<(), Error> {
        let position = find("input", input.into(), &self.signature().inputs)?;
        self.selected.resize_input(position, shape.as_ref())
    }

    /// Does now what the next run would do first: plans for the inputs' shapes, and gives the outputs theirs. It tells
    /// whether it could: a graph in which a shape depends on the data is planned only as it runs. Even then, each
    /// output whose own shape does not depend on the data [gets it](Self::is_output_planned).
    pub fn plan(&mut self) -> Result<bool, Error> {
        self.selected.plan()
    }

    /// Whether the last [`Self::plan`] has given an output the shape that runs at those input shapes give it.
    pub fn is_output_planned<'a>(&self, output: impl Into<Key<'a>>) -> Result<bool, Error> {
        Ok(self.selected.planned_outputs[find("output", output.into(), &self.signature().outputs)?])
    }

    /// Computes the outputs, moves the state on, and makes each [bound](crate::Options::bindings) output its input.
    ///
    /// A run that fails leaves the state as it was. A bound input keeps its shape and its values, except for the slices
    /// that `DynamicUpdateSlice` and `UpdateCache` layers had written in place by then.
    pub fn run(&mut self) -> Result<(), Error> {
        self.selected.run(&mut lock(&self.variables), None, |_| Ok(()))
    }

    /// Like [`Self::run`], with the caller's memory in the place of some inputs and outputs. Nothing is copied, and the
    /// session's own tensors for those stay as they were.
    pub fn run_with(&mut self, borrows: &mut [Borrow<'_>]) -> Result<(), Error> {
        run_with(&mut self.selected, &mut lock(&self.variables), borrows, &mut self.displaced)
    }

    /// Like [`Self::run`], and tells how long each step of each partition took, also within branches and loops.
    pub fn profile(&mut self) -> Result<Vec<Step>, Error> {
        let mut profile = Profile::default();
        self.selected.run(&mut lock(&self.variables), Some(&mut profile), |_| Ok(()))?;
        Ok(profile.steps)
    }

    /// An output of the last run.
    pub fn output<'a>(&self, output: impl Into<Key<'a>>) -> Result<&Tensor, Error> {
        self.selected.output(find("output", output.into(), &self.signature().outputs)?)
    }

    /// The same, to change in place. The next run overwrites it.
    pub fn output_mut<'a>(&mut self, output: impl Into<Key<'a>>) -> Result<&mut Tensor, Error> {
        let position = find("output", output.into(), &self.signature().outputs)?;
        self.selected.output_mut(position)
    }

    /// Makes an output the caller's, without a copy unless it is bound. The session's output is empty until the next
    /// run, which allocates a new one.
    pub fn take_output<'a>(&mut self, output: impl Into<Key<'a>>) -> Result<Tensor, Error> {
        let position = find("output", output.into(), &self.signature().outputs)?;
        self.selected.take_output(position)
    }

    /// All outputs of the last run, in the model's order.
    ///
    /// # Panics
    /// If there is no memory to copy a bound KV cache, for which [`Self::output`] gives an error.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = &Tensor> {
        (0..self.signature().outputs.len()).map(|position| self.selected.output(position).expect("out of memory"))
    }

    /// Each layer with its results in the last run; a branch or a loop is one layer. There are none unless the model
    /// was compiled with [`Options::keep_layers`](crate::Options::keep_layers).
    pub fn layers(&self) -> impl Iterator<Item = (NodeView<'_>, Vec<&Tensor>)> {
        let mut results = self.selected.outputs[self.signature().outputs.len()..].iter();
        let nodes = self.selected.entry.kept.iter().flat_map(Graph::nodes);
        nodes.map(move |node| (node, results.by_ref().take(node.outputs.len()).collect()))
    }

    /// The names of the selected signature's states.
    pub fn state_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.selected.entry.states.iter().map(|(name, _)| name.as_str())
    }

    /// Lets a function read or change the stored bytes of one of those states.
    pub fn with_state<T>(&mut self, name: &str, visit: impl FnOnce(&TensorInfo, &mut [u8]) -> T) -> Result<T, Error> {
        let (position, mut variables) = (self.find_state(name)?, lock(&self.variables));
        let value = self.selected.state(position, &mut variables)?;
        Ok(visit(&value.info().clone(), value.bytes_mut()))
    }

    /// Gives one of those states the value that it has in a new session.
    pub fn reset_state(&mut self, name: &str) -> Result<(), Error> {
        let initial = self.selected.entry.states[self.find_state(name)?].1.clone();
        self.with_state(name, |_, bytes| bytes.copy_from_slice(initial.bytes()))
    }

    fn find_state(&self, name: &str) -> Result<usize, Error> {
        Key::Name(name).find("state", self.selected.entry.states.iter().map(|(name, _)| name.as_str()))
    }

    /// Gives every state the value that it has in a new session.
    pub fn reset(&mut self) {
        lock(&self.variables).reset();
    }

    /// The flag with which another thread cancels the runs of this session and of its handles.
    pub fn cancellation(&self) -> Arc<Cancellation> {
        Arc::clone(&self.selected.cancellation)
    }

    /// Frees the working memory, which has grown to suit the largest shapes so far. The inputs, the outputs and the state
    /// stay. An arena that [handles](Self::handle) share is freed when each of them has been told.
    pub fn release_memory(&mut self) {
        self.selected.drop_frame();
        for invocation in &mut self.parked {
            invocation.drop_frame();
        }
        self.selected.shared.drop_unused();
    }

    fn find_signature(&self, key: Key<'_>) -> Result<usize, Error> {
        key.find("signature", self.model().signatures().iter().map(|interface| &*interface.name))
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("signature", self.signature()).finish_non_exhaustive()
    }
}

fn find(what: &'static str, key: Key<'_>, ports: &[Port]) -> Result<usize, Error> {
    key.find(what, ports.iter().map(|port| &*port.name))
}

/// After a panic, a state that has been lost starts afresh.
fn lock(variables: &Mutex<Variables>) -> MutexGuard<'_, Variables> {
    variables.lock().unwrap_or_else(PoisonError::into_inner)
}
