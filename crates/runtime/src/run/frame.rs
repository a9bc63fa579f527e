//! The interpreter: runs a plan's stages over one session's table of tensors.

use std::mem::{replace, swap};
use std::sync::Arc;
use std::time::Instant;

use ulna_core::dynamic::Sizes;
use ulna_core::{
    BackendError, Budget, Executor, Inputs, Limit, Meter, Outputs, Shape, Shared, Size, Tensor, TensorInfo,
};

use super::context::Context;
use super::control::ControlFrames;
use super::copying::{copy, placeholder, relabel, total_bytes};
use super::segment::SegmentFrame;
use super::{kv_cache, update};
use crate::Error;
use crate::compile::{Action, Delivery, Plan, Slot, Stage, Update};

/// One session's memory for an [`Action`].
enum Runner {
    Program(Box<dyn Executor>),
    Segment(Box<SegmentFrame>),
    Control(Box<ControlFrames>),
    ReadSizes(Vec<Size>),
    Update(Update),
}

impl Runner {
    fn new(stage: &Stage, plan: &Plan, session: &Shared) -> Result<Self, Error> {
        Ok(match &stage.action {
            Action::Program(program) => {
                Self::Program(Arc::clone(program).executor_in(session).map_err(|cause| stage.failure(cause))?)
            }
            Action::Segment(segment) => Self::Segment(Box::new(SegmentFrame::new(segment))),
            Action::Control(control) => Self::Control(Box::new(ControlFrames::new(control, stage, plan, session)?)),
            Action::ReadSizes(symbols) => Self::ReadSizes(symbols.clone()),
            Action::Update(update) => Self::Update(*update),
        })
    }
}

/// One session's tensors and executors for a [`Plan`].
pub struct Frame {
    pub plan: Arc<Plan>,
    /// One for each slot, and then one for each buffer. A buffer moves to each of its slots in turn.
    tensors: Vec<Tensor>,
    /// Where each buffer is now.
    holders: Vec<usize>,
    runners: Vec<Runner>,
    sizes: Sizes,
    /// The shapes of the inputs from which `sizes` was set.
    bound_shapes: Option<Vec<Shape>>,
    /// The shape of each slot for those inputs, once all segments have been specialized for them.
    slot_shapes: Option<Vec<Shape>>,
    /// The most that the session's memory budget has counted for each slot and buffer of a dynamic plan.
    counted_bytes: Vec<u64>,
    /// The same for all results that are copied.
    counted_copies: u64,
}

impl Frame {
    /// `session` is what the executors of all the session's frames share.
    pub fn new(plan: &Arc<Plan>, session: &Shared) -> Result<Self, Error> {
        let allocate =
            |info: &TensorInfo| if plan.is_dynamic { Ok(placeholder()) } else { Tensor::zeros(info.clone()) };
        let slots = plan.slots.iter().map(|slot| match slot {
            Slot::Variable(info) => allocate(info),
            Slot::Constant(tensor) => Ok(tensor.clone()),
            Slot::Lent(_) | Slot::Transient { .. } => Ok(placeholder()),
        });
        Ok(Self {
            plan: Arc::clone(plan),
            tensors: slots.chain(plan.buffers.iter().map(allocate)).collect::<Result<_, _>>()?,
            holders: (plan.slots.len()..).take(plan.buffers.len()).collect(),
            runners: plan.stages.iter().map(|stage| Runner::new(stage, plan, session)).collect::<Result<_, _>>()?,
            sizes: Sizes::new(&plan.dimensions),
            bound_shapes: None,
            slot_shapes: None,
            counted_bytes: vec![0; if plan.is_dynamic { plan.slots.len() + plan.buffers.len() } else { 0 }],
            counted_copies: 0,
        })
    }

    /// Binds the sizes to the inputs' `declared` shapes, and gives each KV cache among the inputs its room.
    pub fn accept_inputs(
        &mut self,
        inputs: &mut [Tensor],
        declared: &[TensorInfo],
        memory: &Budget,
    ) -> Result<(), Error> {
        if !self.plan.is_dynamic {
            return Ok(());
        }
        if !has_shapes(self.bound_shapes.as_deref(), declared.iter()) {
            self.bind(declared.iter().map(TensorInfo::shape).collect())?;
        }
        for cache in &self.plan.caches {
            let (tensor, past) = (&mut inputs[cache.input], declared[cache.input].shape());
            let counted = &mut self.counted_bytes[cache.input];
            kv_cache::make_room(&self.plan, cache, tensor, past, &mut self.sizes, memory, counted)?;
            if self.slot_shapes.as_ref().is_some_and(|shapes| shapes[cache.input] != tensor.shape()) {
                self.slot_shapes = None;
            }
        }
        Ok(())
    }

    /// What a size of the plan came to in the last run.
    pub fn size(&mut self, size: Size) -> usize {
        self.sizes.size(size).expect("the run has worked it out")
    }

    /// Plans for the accepted inputs and shapes the caller's outputs, unless a shape depends on the data. It tells which.
    pub fn specialize(&mut self, outputs: &mut [Tensor], context: &mut Context<'_>) -> Result<bool, Error> {
        if !self.plan.is_dynamic {
            self.shape_outputs(outputs)?;
            return Ok(true);
        }
        self.specialize_segments(context)?;
        let Some(shapes) = &self.slot_shapes else { return Ok(false) };
        for (position, (output, &slot)) in outputs.iter_mut().zip(&self.plan.outputs).enumerate() {
            let info = self.plan.slots[slot].info().with_shape(shapes[slot])?;
            if !self.is_in_place(position) && *output.info() != info {
                output.recycle(&info)?;
            }
        }
        Ok(true)
    }

    /// Unless a stage measures a size, plans all segments for the bound inputs, so that a refusal comes before any work.
    fn specialize_segments(&mut self, context: &mut Context<'_>) -> Result<(), Error> {
        let is_planned_ahead = |runner: &Runner| matches!(runner, Runner::Segment(_) | Runner::Update(_));
        if self.slot_shapes.is_some() || !self.runners.iter().all(is_planned_ahead) {
            return Ok(());
        }
        let mut work = 0u64;
        let mut shapes = self.bound_shapes.clone().unwrap_or_default();
        shapes.extend(self.plan.slots[shapes.len()..].iter().map(|slot| slot.info().fixed_shape().unwrap_or_default()));
        for cache in &self.plan.caches {
            shapes[cache.input] = self.sizes.shape(&cache.buffer).map_err(ulna_core::Error::Binding)?;
        }
        for (stage, runner) in self.plan.stages.iter().zip(&mut self.runners) {
            let Runner::Segment(segment) = runner else { continue };
            let operands = stage.inputs.iter().map(|&slot| shapes[slot]);
            let inner = segment.specialize(operands, &mut self.sizes, context)?;
            hold_edges(&mut self.counted_bytes, &self.plan, stage, inner, context.memory)?;
            work = work.saturating_add(inner.work);
            context.meter.check(Limit::Work, work, &stage.owner)?;
            for (slot, info) in stage.outputs.clone().zip(inner.output_infos()) {
                shapes[slot] = info.shape();
            }
        }
        self.slot_shapes = Some(shapes);
        Ok(())
    }

    /// Runs on the caller's tensors: the [accepted](Self::accept_inputs) inputs and then the states, and outputs of any shapes.
    pub fn run_on(
        &mut self,
        inputs: &mut [Tensor],
        outputs: &mut [Tensor],
        context: &mut Context<'_>,
    ) -> Result<(), Error> {
        if !self.plan.is_dynamic {
            self.shape_outputs(outputs)?;
        }
        self.swap_lent(inputs, outputs);
        let outcome = self.run_stages(context).and_then(|()| self.copy_outputs(outputs, context));
        self.swap_lent(inputs, outputs);
        outcome
    }

    /// Whether the last [`Self::run_on`] has left an output in the input that it is bound to.
    pub fn is_in_place(&self, output: usize) -> bool {
        self.plan.deliveries[output] == Delivery::InPlace || self.is_in_place_in_segment(output)
    }

    /// Only the last segment may overwrite an input, and whether it does depends on the shapes.
    fn is_in_place_in_segment(&self, output: usize) -> bool {
        let (Some(stage), Some(Runner::Segment(segment))) = (self.plan.stages.last(), self.runners.last()) else {
            return false;
        };
        let slot = self.plan.outputs[output];
        stage.outputs.contains(&slot) && segment.is_in_place(slot - stage.outputs.start)
    }

    fn shape_outputs(&self, outputs: &mut [Tensor]) -> Result<(), Error> {
        for ((output, &slot), delivery) in outputs.iter_mut().zip(&self.plan.outputs).zip(&self.plan.deliveries) {
            let info = self.plan.slots[slot].info();
            if *delivery != Delivery::InPlace && output.info() != info {
                output.recycle(info)?;
            }
        }
        Ok(())
    }

    fn swap_lent(&mut self, inputs: &mut [Tensor], outputs: &mut [Tensor]) {
        self.tensors[..inputs.len()].swap_with_slice(inputs);
        for ((output, &slot), delivery) in outputs.iter_mut().zip(&self.plan.outputs).zip(&self.plan.deliveries) {
            if *delivery == Delivery::Direct {
                swap(output, &mut self.tensors[slot]);
            }
        }
    }

    fn copy_outputs(&mut self, outputs: &mut [Tensor], context: &mut Context<'_>) -> Result<(), Error> {
        let plan = &self.plan;
        let copied = (0..outputs.len()).filter(|&output| plan.deliveries[output] == Delivery::Copied);
        if plan.is_dynamic {
            let bytes = total_bytes(copied.clone().map(|output| &self.tensors[plan.outputs[output]]));
            context.memory.hold_growth(&mut self.counted_copies, bytes, "the outputs that are copied")?;
        }
        for output in copied {
            let slot = plan.outputs[output];
            copy(&mut outputs[output], &self.tensors[slot], plan.slots[slot].info(), &mut context.meter)?;
        }
        Ok(())
    }

    pub fn inputs(&self) -> &[Tensor] {
        &self.tensors[..self.plan.inputs_read.len()]
    }

    pub fn outputs(&self) -> Inputs<'_> {
        Inputs::chosen(&self.tensors, &self.plan.outputs)
    }

    /// Copies an argument to an input.
    pub fn set_input(&mut self, input: usize, argument: &Tensor, meter: &mut Meter) -> Result<(), Error> {
        Ok(copy(&mut self.tensors[input], argument, self.plan.slots[input].info(), meter)?)
    }

    /// Copies those of a branch's arguments, which are slots of the outer table, that it reads and cannot borrow.
    pub fn copy_arguments(
        &mut self,
        table: &[Tensor],
        slots: &[usize],
        lendable: &[bool],
        meter: &mut Meter,
    ) -> Result<(), Error> {
        for (input, &slot) in slots.iter().enumerate() {
            if !lendable[input] && self.plan.inputs_read[input] {
                self.set_input(input, &table[slot], meter)?;
            }
        }
        Ok(())
    }

    /// Borrows the others, or gives them back.
    pub fn swap_arguments(&mut self, table: &mut [Tensor], slots: &[usize], lendable: &[bool]) {
        for (input, &slot) in slots.iter().enumerate() {
            if lendable[input] {
                swap(&mut self.tensors[input], &mut table[slot]);
            }
        }
    }

    /// Moves one of another frame's inputs to the same place in this one.
    pub fn take_input(&mut self, input: usize, owner: &mut Self) -> Result<(), Error> {
        swap(&mut self.tensors[input], &mut owner.tensors[input]);
        Ok(relabel(&mut self.tensors[input], self.plan.slots[input].info())?)
    }

    /// Makes the results of a loop's body its inputs.
    pub fn carry(&mut self, meter: &mut Meter) -> Result<(), Error> {
        if self.plan.is_dynamic {
            for (input, &result) in self.plan.outputs.iter().enumerate() {
                if self.is_in_place_in_segment(input) {
                    self.tensors.swap(input, result);
                }
            }
        }
        for &pair in &self.plan.carry.copies {
            let [source, spare] = self.tensors.get_disjoint_mut(pair).expect("a spare slot is no result");
            copy(spare, source, self.plan.slots[pair[1]].info(), meter)?;
        }
        for &[a, b] in &self.plan.carry.swaps {
            self.tensors.swap(a, b);
        }
        Ok(())
    }

    /// Gives the dynamic dimensions the sizes that the inputs have, or refuses those.
    pub fn bind_inputs(&mut self) -> Result<(), Error> {
        if !self.plan.is_dynamic || has_shapes(self.bound_shapes.as_deref(), self.inputs().iter().map(Tensor::info)) {
            return Ok(());
        }
        self.bind(self.inputs().iter().map(Tensor::shape).collect())
    }

    fn bind(&mut self, shapes: Vec<Shape>) -> Result<(), Error> {
        (self.bound_shapes, self.slot_shapes) = (None, None);
        self.plan.bind(&mut self.sizes, &shapes)?;
        self.bound_shapes = Some(shapes);
        Ok(())
    }

    /// Runs every stage on the tensors in the table.
    pub fn run(&mut self, context: &mut Context<'_>) -> Result<(), Error> {
        self.bind_inputs()?;
        self.run_stages(context)
    }

    fn run_stages(&mut self, context: &mut Context<'_>) -> Result<(), Error> {
        if self.plan.is_dynamic {
            self.specialize_segments(context)?;
        }
        context.meter.add(Limit::Work, self.plan.work);
        for position in 0..self.plan.stages.len() {
            context.cancellation.check()?;
            self.move_buffers_to(position)?;
            self.run_stage(position, context)?;
        }
        Ok(())
    }

    /// Gives a stage's transient results their memory.
    fn move_buffers_to(&mut self, stage: usize) -> Result<(), Error> {
        for slot in self.plan.stages[stage].outputs.clone() {
            if let Slot::Transient { info, buffer } = &self.plan.slots[slot]
                && self.holders[*buffer] != slot
            {
                self.tensors.swap(slot, replace(&mut self.holders[*buffer], slot));
                // The stages of a dynamic plan shape their own results.
                if !self.plan.is_dynamic {
                    self.tensors[slot].recycle(info)?;
                }
            }
        }
        Ok(())
    }

    fn run_stage(&mut self, position: usize, context: &mut Context<'_>) -> Result<(), Error> {
        let (stage, sizes) = (&self.plan.stages[position], &mut self.sizes);
        let _span = tracing::trace_span!("stage", name = stage.owner).entered();
        // The work of a fixed plan was checked as it was compiled.
        if self.plan.is_dynamic {
            context.meter.check(Limit::Work, 0, &stage.owner)?;
        }
        let (earlier, later) = self.tensors.split_at_mut(stage.outputs.start);
        let outputs = &mut later[..stage.outputs.len()];
        match &mut self.runners[position] {
            Runner::Program(executor) => {
                run_program(&mut **executor, stage, Inputs::chosen(earlier, &stage.inputs), outputs, context)
            }
            Runner::Segment(segment) => {
                if self.slot_shapes.is_none() {
                    let operands = stage.inputs.iter().map(|&slot| earlier[slot].shape());
                    let inner = segment.specialize(operands, sizes, context)?;
                    hold_edges(&mut self.counted_bytes, &self.plan, stage, inner, context.memory)?;
                }
                segment.run(stage, earlier, outputs, context)
            }
            Runner::Control(control) => context.profiled(stage, |context| {
                control.run(stage, earlier, context, |results, meter| {
                    for (position, result) in results.iter().enumerate() {
                        let declared = self.plan.slots[stage.outputs.start + position].info();
                        if !declared.is_fixed() {
                            sizes.set_shape(&declared.dims(), result.shape());
                        }
                        if stage.outputs_read[position] {
                            copy(&mut outputs[position], result, declared, meter)?;
                        }
                    }
                    Ok(())
                })
            }),
            Runner::ReadSizes(symbols) => {
                let operand = &earlier[stage.inputs[0]];
                sizes.set_all(symbols, (0..operand.info().elements()).map(|at| update::integer(operand, at)));
                Ok(copy(&mut outputs[0], operand, operand.info(), &mut context.meter)?)
            }
            Runner::Update(update) => context.profiled(stage, |_| {
                let outcome = update::apply(*update, earlier, &stage.inputs, sizes);
                outcome.map_err(|reason| stage.failure(BackendError::new(reason)))
            }),
        }
    }
}

fn has_shapes<'a>(shapes: Option<&[Shape]>, tensors: impl Iterator<Item = &'a TensorInfo>) -> bool {
    shapes.is_some_and(|shapes| tensors.map(TensorInfo::shape).eq(shapes.iter().copied()))
}

/// Counts the operands and results of a stage of `outer`, whose segment is about to run as `inner`.
fn hold_edges(counted: &mut [u64], outer: &Plan, stage: &Stage, inner: &Plan, memory: &Budget) -> Result<(), Error> {
    for (slot, bytes) in stage.slots().zip(inner.lent_bytes()) {
        memory.hold_growth(&mut counted[outer.memory_of(slot)], bytes, "the tensors of these shapes")?;
    }
    Ok(())
}

fn run_program(
    executor: &mut dyn Executor,
    stage: &Stage,
    inputs: Inputs<'_>,
    outputs: &mut [Tensor],
    context: &mut Context<'_>,
) -> Result<(), Error> {
    if outputs.iter().any(Tensor::is_borrowed) {
        return executor.run_into(inputs, Outputs::from(outputs)).map_err(|cause| stage.failure(cause));
    }
    let Some(profile) = &mut context.profile else {
        return executor.run(inputs, outputs).map_err(|cause| stage.failure(cause));
    };
    let start = Instant::now();
    let mut steps = executor.profile(inputs, outputs).map_err(|cause| stage.failure(cause))?;
    if steps.is_empty() {
        steps.push(stage.step(start.elapsed()));
    }
    for mut step in steps {
        step.backend.clone_from(&stage.owner);
        profile.add(step);
    }
    Ok(())
}
