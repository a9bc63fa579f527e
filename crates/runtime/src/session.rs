use std::{fmt, mem};

use ulna_core::{Graph, NodeView, Shared, Step, Tensor};

use crate::frame::{Frame, copy};
use crate::meter::Meter;
use crate::{Error, Interface, Key, Model, Port};

/// One user of a [`Model`]: its inputs, outputs, working memory and state.
///
/// Inputs keep their values from run to run. They and the outputs are those of the selected signature.
pub struct Session {
    model: Model,
    selected: usize,
    frame: Frame,
    /// The frames of other signatures that have been selected before.
    parked: Vec<Option<Frame>>,
    states: Vec<Tensor>,
    /// What the executors of all frames share: the arena and the workers.
    shared: Shared,
}

impl Session {
    pub(crate) fn new(model: Model) -> Result<Self, Error> {
        let compiled = &model.0;
        let zeros = compiled.initial_states.iter().map(|state| Tensor::zeros(state.info().clone()));
        let shared = Shared::default();
        let mut session = Self {
            selected: 0,
            frame: Frame::new(&compiled.entries[0].plan, &shared)?,
            parked: compiled.entries.iter().map(|_| None).collect(),
            states: zeros.collect::<Result<_, _>>()?,
            shared,
            model,
        };
        session.reset();
        Ok(session)
    }

    /// Selects the signature that further calls concern. All signatures share the session's state.
    pub fn select<'a>(&mut self, signature: impl Into<Key<'a>>) -> Result<(), Error> {
        let names = self.model.signatures().iter().map(|interface| &*interface.name);
        let chosen = signature.into().find("signature", names)?;
        if chosen != self.selected {
            let frame = self.parked[chosen]
                .take()
                .map_or_else(|| Frame::new(&self.model.0.entries[chosen].plan, &self.shared), Ok)?;
            self.parked[self.selected] = Some(mem::replace(&mut self.frame, frame));
            self.selected = chosen;
        }
        Ok(())
    }

    /// The model of which this is a session.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The selected signature.
    pub fn signature(&self) -> &Interface {
        &self.model.signatures()[self.selected]
    }

    /// An input, to fill in place.
    pub fn input_mut<'a>(&mut self, input: impl Into<Key<'a>>) -> Result<&mut Tensor, Error> {
        let position = find("input", input.into(), &self.signature().inputs)?;
        Ok(&mut self.frame.inputs_mut()[position])
    }

    /// Makes a tensor an input, without copying it. Integers without a quantization take the model's.
    pub fn set_input<'a>(&mut self, input: impl Into<Key<'a>>, tensor: Tensor) -> Result<(), Error> {
        let position = find("input", input.into(), &self.signature().inputs)?;
        let port = &self.signature().inputs[position];
        let alike = (tensor.shape(), tensor.data_type()) == (port.info.shape(), port.info.data_type());
        let plain = alike && tensor.info().quantization().is_none();
        let tensor = if plain { tensor.reinterpret(port.info.clone())? } else { tensor };
        check(port, &tensor)?;
        self.frame.inputs_mut()[position] = tensor;
        Ok(())
    }

    /// Computes the outputs and moves the state on. A run that fails leaves the state as it was.
    pub fn run(&mut self) -> Result<(), Error> {
        self.execute(None)
    }

    /// Like [`Self::run`], and tells how long each step of each partition took.
    pub fn profile(&mut self) -> Result<Vec<Step>, Error> {
        let mut steps = Vec::new();
        self.execute(Some(&mut steps))?;
        Ok(steps)
    }

    /// An output of the last run.
    pub fn output<'a>(&self, output: impl Into<Key<'a>>) -> Result<&Tensor, Error> {
        Ok(self.frame.output(find("output", output.into(), &self.signature().outputs)?))
    }

    /// All outputs of the last run, in the model's order.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = &Tensor> {
        self.frame.outputs().take(self.signature().outputs.len())
    }

    /// Each layer with its results in the last run; a branch or a loop is one layer. There are none unless the model
    /// was compiled with [`Options::keep_layers`](crate::Options::keep_layers).
    pub fn layers(&self) -> impl Iterator<Item = (NodeView<'_>, Vec<&Tensor>)> {
        let mut results = self.frame.outputs().skip(self.signature().outputs.len());
        let nodes = self.model.0.entries[self.selected].kept.iter().flat_map(Graph::nodes);
        nodes.map(move |node| (node, results.by_ref().take(node.outputs.len()).collect()))
    }

    /// Gives every state the value that it has in a new session.
    pub fn reset(&mut self) {
        copy(&self.model.0.initial_states, &mut self.states);
    }

    fn execute(&mut self, steps: Option<&mut Vec<Step>>) -> Result<(), Error> {
        let _span = tracing::trace_span!("run").entered();
        // `input_mut` lets a caller put any tensor in an input's place, and backends rely on the shapes.
        let ports = &self.model.signatures()[self.selected].inputs;
        ports.iter().zip(self.frame.inputs_mut()).try_for_each(|(port, tensor)| check(port, tensor))?;

        self.swap_states();
        self.frame.run(&mut Meter::new(&self.model.0.limits), steps).inspect_err(|_| self.swap_states())?;
        for (&state, next) in self.model.0.entries[self.selected].states.iter().zip(self.frame.next_states()) {
            self.states[state].bytes_mut().copy_from_slice(next.bytes());
        }
        Ok(())
    }

    fn swap_states(&mut self) {
        for (&state, slot) in self.model.0.entries[self.selected].states.iter().zip(self.frame.states_mut()) {
            mem::swap(&mut self.states[state], slot);
        }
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

fn check(port: &Port, tensor: &Tensor) -> Result<(), Error> {
    if *tensor.info() == port.info {
        return Ok(());
    }
    let expected = Box::new(port.info.clone());
    let found = Box::new(tensor.info().clone());
    Err(Error::Input { name: port.name.clone(), expected, found })
}
