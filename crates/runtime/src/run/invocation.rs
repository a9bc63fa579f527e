//! One signature in one session: its tensors, and the memory in which it runs at their shapes.

use std::mem::{replace, swap};
use std::sync::{Arc, OnceLock};

use ulna_core::{Budget, Cancellation, Limit, Meter, Shape, Shared, Tensor, TensorInfo};

use super::context::Context;
use super::copying::placeholder;
use super::frame::Frame;
use super::kv_cache::{copy_of_filled, with_length};
use super::{Profile, Variables};
use crate::compile::{BoundOutput, Entry, fallback};
use crate::{Error, Interface, Model, Port};

pub struct Invocation {
    pub model: Model,
    pub signature: usize,
    /// The signature's inputs, and then a place for each state.
    inputs: Vec<Tensor>,
    /// `Some` for each input whose tensor is a cache with room. It holds the filled part, once a caller has asked for that.
    filled_parts: Vec<Option<OnceLock<Tensor>>>,
    /// Its outputs, the results of its layers if those are kept, and then the next states.
    pub outputs: Vec<Tensor>,
    /// What each input was at the last run, or has been resized to since.
    expected: Vec<TensorInfo>,
    /// Whether `entry` is known to take those.
    settled: bool,
    /// For each of the signature's outputs, whether the last plan has given it its shape.
    pub planned_outputs: Vec<bool>,
    pub entry: Arc<Entry>,
    /// Where the entry's states are among the session's.
    states: Vec<usize>,
    frame: Option<Frame>,
    memory: Budget,
    /// What the session's executors share: the arena and the workers.
    pub shared: Shared,
    pub cancellation: Arc<Cancellation>,
}

impl Invocation {
    pub fn new(model: &Model, signature: usize, shared: &Shared, variables: &mut Variables) -> Result<Self, Error> {
        let entry = model.entry(signature);
        let expected: Vec<_> = model.signatures()[signature].inputs.iter().map(|port| port.info.clone()).collect();
        let inputs = expected.iter().cloned().map(Tensor::zeros).chain(entry.states.iter().map(|_| Ok(placeholder())));
        let mut invocation = Self {
            model: model.clone(),
            signature,
            inputs: inputs.collect::<Result<_, _>>()?,
            outputs: vec![placeholder(); entry.outputs + entry.states.len()],
            filled_parts: vec![None; expected.len()],
            expected,
            settled: true,
            planned_outputs: vec![false; model.signatures()[signature].outputs.len()],
            entry: Arc::clone(entry),
            states: variables.positions(&entry.states)?,
            frame: None,
            memory: model.0.budget.fork(),
            shared: shared.clone(),
            cancellation: shared.get(),
        };
        match invocation.plan_entry() {
            // The graph cannot take its default shapes, but may take others.
            Err(error) if error.is_broken_assumption() => Ok(invocation),
            Ok(_) | Err(Error::Core(ulna_core::Error::Layer { .. } | ulna_core::Error::Binding(_))) => Ok(invocation),
            Err(error) => Err(error),
        }
    }

    pub fn interface(&self) -> &Interface {
        &self.model.signatures()[self.signature]
    }

    /// Refuses a tensor for an input, unless it differs from the last one only in dynamic dimensions.
    pub fn check_input(&self, position: usize, info: &TensorInfo) -> Result<(), Error> {
        let (port, expected) = (&self.interface().inputs[position], &self.expected[position]);
        if info.encoding() == expected.encoding() && port.allows(expected.shape(), info.shape()) {
            return Ok(());
        }
        Err(Error::Input {
            name: port.name.clone(),
            expected: Box::new(nearest(port, expected, info)),
            found: Box::new(info.clone()),
        })
    }

    /// An input as the model declares it, without any room.
    pub fn input(&self, position: usize) -> Result<&Tensor, Error> {
        let Some(part) = &self.filled_parts[position] else { return Ok(&self.inputs[position]) };
        if let Some(copy) = part.get() {
            return Ok(copy);
        }
        let copy = self.copy_filled_part(position)?;
        Ok(part.get_or_init(|| copy))
    }

    /// The same, to change. A cache gives up its room.
    pub fn input_mut(&mut self, position: usize) -> Result<&mut Tensor, Error> {
        if self.filled_parts[position].is_some() {
            self.replace_input(position, self.copy_filled_part(position)?);
        }
        Ok(&mut self.inputs[position])
    }

    pub fn replace_input(&mut self, position: usize, tensor: Tensor) {
        (self.inputs[position], self.filled_parts[position]) = (tensor, None);
    }

    fn copy_filled_part(&self, position: usize) -> Result<Tensor, Error> {
        let info = &self.expected[position];
        Ok(copy_of_filled(&self.inputs[position], info.shape(), info.clone())?)
    }

    pub fn resize_input(&mut self, position: usize, shape: &[usize]) -> Result<(), Error> {
        let port = &self.interface().inputs[position];
        let info = port.info.with_shape(shape)?;
        let has_room = self.filled_parts[position].is_some();
        let present = if has_room { &self.expected[position] } else { self.inputs[position].info() };
        if *present != info {
            let limits = &self.model.0.backends.limits;
            limits.check_tensor(&info, format_args!("input {:?}", port.name))?;
            limits.check(Limit::MemoryBytes, info.bytes() as u64, format_args!("{info} of input {:?}", port.name))?;
            self.inputs[position].recycle(&info)?;
            self.inputs[position].bytes_mut().fill(0);
            self.filled_parts[position] = None;
        }
        self.settled &= self.expected[position] == info;
        self.expected[position] = info;
        Ok(())
    }

    /// An output. One that is bound has moved to its input.
    pub fn output(&self, position: usize) -> Result<&Tensor, Error> {
        self.entry.input_bound_to(position).map_or(Ok(&self.outputs[position]), |input| self.input(input))
    }

    pub fn output_mut(&mut self, position: usize) -> Result<&mut Tensor, Error> {
        match self.entry.input_bound_to(position) {
            Some(input) => self.input_mut(input),
            None => Ok(&mut self.outputs[position]),
        }
    }

    /// Moves an output out. One that is bound is an input as well, so it is copied.
    pub fn take_output(&mut self, position: usize) -> Result<Tensor, Error> {
        match self.entry.input_bound_to(position) {
            Some(input) if self.filled_parts[input].is_some() => self.copy_filled_part(input),
            Some(input) => Ok(self.inputs[input].clone()),
            None => {
                self.planned_outputs[position] = false;
                Ok(replace(&mut self.outputs[position], placeholder()))
            }
        }
    }

    /// One of the entry's states, with the shape that the entry takes.
    pub fn state<'a>(&self, position: usize, variables: &'a mut Variables) -> Result<&'a mut Tensor, Error> {
        variables.fit(&self.states[position..=position], &self.entry.states[position..=position])?;
        Ok(variables.value_mut(self.states[position]))
    }

    /// Where an input or an output is between runs.
    pub fn place(&mut self, is_output: bool, position: usize) -> &mut Tensor {
        if is_output { &mut self.outputs[position] } else { &mut self.inputs[position] }
    }

    pub fn plan(&mut self) -> Result<bool, Error> {
        self.planned_outputs.fill(false);
        self.settle()?;
        self.with_fallbacks(Self::plan_entry)
    }

    fn plan_entry(&mut self) -> Result<bool, Error> {
        let is_whole = self.with_frame(None, |frame, _, outputs, context| frame.specialize(outputs, context))?;
        if is_whole {
            self.planned_outputs.fill(true);
        } else {
            self.shape_predictable_outputs()?;
        }
        Ok(is_whole)
    }

    /// In a graph that is planned as it runs, shapes the outputs that follow from the inputs' shapes alone.
    fn shape_predictable_outputs(&mut self) -> Result<(), Error> {
        let results = self.entry.plan.predict_outputs(&self.input_shapes())?;
        let limits = &self.model.0.backends.limits;
        let mut total_bytes = 0;
        for (position, port) in self.model.signatures()[self.signature].outputs.iter().enumerate() {
            let Some(info) = &results[position] else { continue };
            // A bound output lies in its input.
            if self.entry.input_bound_to(position).is_some() {
                continue;
            }
            total_bytes += info.bytes() as u64;
            limits.check_tensor(info, format_args!("output {:?}", port.name))?;
            limits.check(Limit::MemoryBytes, total_bytes, format_args!("{info} of output {:?}", port.name))?;
            if self.outputs[position].info() != info {
                self.outputs[position].recycle(info)?;
            }
            self.planned_outputs[position] = true;
        }
        Ok(())
    }

    /// The states and the bound outputs move on only if `accept` has no objection to the outputs.
    pub fn run(
        &mut self,
        variables: &mut Variables,
        mut profile: Option<&mut Profile>,
        accept: impl FnOnce(&Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let _span = tracing::trace_span!("run").entered();
        self.settle()?;
        self.with_fallbacks(|this| this.run_entry(variables, profile.as_deref_mut()))?;
        accept(self)?;
        variables.advance(&self.states, &mut self.outputs[self.entry.outputs..])?;
        let frame = self.frame.as_mut().expect("it has just run");
        for &BoundOutput { output, input } in &self.entry.bindings {
            if !frame.is_in_place(output) {
                swap(&mut self.outputs[output], &mut self.inputs[input]);
            }
        }
        for cache in &self.entry.plan.caches {
            let info = &mut self.expected[cache.input];
            *info = info.with_shape(with_length(info.shape(), cache.axis, frame.size(cache.length))?)?;
        }
        Ok(())
    }

    fn run_entry(&mut self, variables: &mut Variables, mut profile: Option<&mut Profile>) -> Result<(), Error> {
        if let Some(profile) = &mut profile {
            **profile = Profile::default();
        }
        variables.fit(&self.states, &self.entry.states)?;
        variables.swap(&self.states, &mut self.inputs[self.expected.len()..]);
        let outcome = self.with_frame(profile, Frame::run_on);
        variables.swap(&self.states, &mut self.inputs[self.expected.len()..]);
        outcome
    }

    /// Tries again with the next [fallback] for as long as the sizes break an assumption. A run has changed nothing by
    /// then: assumptions are checked before any stage overwrites an input.
    fn with_fallbacks<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        loop {
            match attempt(self) {
                Err(error) if error.is_broken_assumption() => {
                    let next = fallback::after(&self.entry, &self.model, self.signature, &self.input_shapes())?;
                    self.switch_to(next.ok_or(error)?)?;
                }
                outcome => return outcome,
            }
        }
    }

    /// Drops the working memory, and any tensor of the caller's that a panic has left in it.
    pub fn drop_frame(&mut self) {
        self.frame = None;
        self.memory = self.model.0.budget.fork();
    }

    /// Checks the inputs, and finds the entry for their shapes. Callers can put any tensor in an input's place, and
    /// backends rely on the shapes.
    fn settle(&mut self) -> Result<(), Error> {
        for position in 0..self.expected.len() {
            let info = self.inputs[position].info();
            if *info != self.expected[position] && self.filled_parts[position].is_none() {
                self.check_input(position, info)?;
                self.expected[position] = info.clone();
                self.settled = false;
            }
        }
        if !self.settled {
            self.switch_to(self.model.entry_for(self.signature, &self.input_shapes())?)?;
            self.settled = true;
        }
        Ok(())
    }

    fn input_shapes(&self) -> Vec<Shape> {
        self.expected.iter().map(TensorInfo::shape).collect()
    }

    fn switch_to(&mut self, entry: Arc<Entry>) -> Result<(), Error> {
        if !Arc::ptr_eq(&entry, &self.entry) {
            // The other plan may expect no room.
            for position in 0..self.expected.len() {
                self.input_mut(position)?;
            }
            self.drop_frame();
            self.outputs.resize(entry.outputs + entry.states.len(), placeholder());
            self.entry = entry;
        }
        Ok(())
    }

    fn with_frame<T>(
        &mut self,
        profile: Option<&mut Profile>,
        action: impl FnOnce(&mut Frame, &mut [Tensor], &mut [Tensor], &mut Context<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let frame = match &mut self.frame {
            Some(frame) => frame,
            none => none.insert(Frame::new(&self.entry.plan, &self.shared)?),
        };
        for cache in &self.entry.plan.caches {
            self.filled_parts[cache.input] = Some(OnceLock::new());
        }
        frame.accept_inputs(&mut self.inputs, &self.expected, &self.memory)?;
        let backends = &self.model.0.backends;
        let mut context = Context {
            backends,
            session: &self.shared,
            cancellation: &self.cancellation,
            memory: &self.memory,
            meter: Meter::new(&backends.limits),
            profile,
        };
        action(frame, &mut self.inputs, &mut self.outputs, &mut context)
    }
}

/// What an input could be that is most like a tensor which it cannot be.
fn nearest(port: &Port, expected: &TensorInfo, found: &TensorInfo) -> TensorInfo {
    let mut shape = expected.shape().to_vec();
    if found.rank() == shape.len() {
        for (axis, name) in port.dimensions.iter().enumerate().take(shape.len()) {
            if name.is_some() {
                shape[axis] = found.shape()[axis];
            }
        }
    }
    expected.with_shape(shape).unwrap_or_else(|_| expected.clone())
}
