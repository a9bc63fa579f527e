//! The memory in which one session runs a plan, and the control flow between its stages.

use std::mem::swap;
use std::sync::Arc;
use std::time::Instant;

use ulna_core::{DataType, Executor, Inputs, Shared, Step, Tensor, TensorInfo};

use crate::meter::{Meter, copy_work};
use crate::plan::{Action, Condition, Control, Delivery, Plan, Slot, Stage};
use crate::{Error, update};

/// One session's memory for an [`Action`].
enum Runner {
    Executor(Box<dyn Executor>),
    Control(Box<Control<Frame>>),
    Update,
}

impl Runner {
    fn new(stage: &Stage, session: &Shared) -> Result<Self, Error> {
        let frame = |plan| Frame::new(plan, session);
        Ok(match &stage.action {
            Action::Program(program) => {
                Self::Executor(Arc::clone(program).executor_in(session).map_err(|cause| stage.failure(cause))?)
            }
            Action::Control(Control::If { then, otherwise }) => {
                Self::Control(Box::new(Control::If { then: frame(then)?, otherwise: frame(otherwise)? }))
            }
            Action::Control(Control::While { condition, body }) => {
                let condition = match condition {
                    Condition::Graph(plan) => Condition::Graph(frame(plan)?),
                    Condition::Rounds(rounds) => Condition::Rounds(*rounds),
                };
                Self::Control(Box::new(Control::While { condition, body: frame(body)? }))
            }
            Action::Update => Self::Update,
        })
    }
}

/// One session's tensors and executors for a [`Plan`].
pub(crate) struct Frame {
    plan: Arc<Plan>,
    /// One for each slot, and then one for each buffer. A buffer moves to each of its slots in turn.
    tensors: Vec<Tensor>,
    /// Where each buffer is now.
    holders: Vec<usize>,
    runners: Vec<Runner>,
}

impl Frame {
    /// `session` is what the executors of all the session's frames share.
    pub fn new(plan: &Arc<Plan>, session: &Shared) -> Result<Self, Error> {
        let slots = plan.slots.iter().map(|slot| match slot {
            Slot::Variable(info) => Tensor::zeros(info.clone()),
            Slot::Lent(_) | Slot::Transient { .. } => Ok(placeholder()),
            Slot::Constant(tensor) => Ok(tensor.clone()),
        });
        Ok(Self {
            plan: Arc::clone(plan),
            tensors: slots.chain(plan.buffers.iter().cloned().map(Tensor::zeros)).collect::<Result<_, _>>()?,
            holders: (plan.slots.len()..).take(plan.buffers.len()).collect(),
            runners: plan.stages.iter().map(|stage| Runner::new(stage, session)).collect::<Result<_, _>>()?,
        })
    }

    /// Gives the caller's outputs the shapes that [`Self::run_on`] writes.
    pub fn shape_outputs(&self, outputs: &mut [Tensor]) -> Result<(), Error> {
        for ((output, &slot), delivery) in outputs.iter_mut().zip(&self.plan.outputs).zip(&self.plan.deliveries) {
            let info = self.plan.slots[slot].info();
            if *delivery != Delivery::InPlace && output.info() != info {
                output.recycle(info)?;
            }
        }
        Ok(())
    }

    /// Runs on the caller's tensors: the inputs and then the states, and [shaped](Self::shape_outputs) outputs.
    pub fn run_on(
        &mut self,
        inputs: &mut [Tensor],
        outputs: &mut [Tensor],
        meter: &mut Meter<'_>,
        profile: Option<&mut Vec<Step>>,
    ) -> Result<(), Error> {
        self.trade_lent(inputs, outputs);
        let outcome = self.run(meter, profile);
        if outcome.is_ok() {
            for output in (0..outputs.len()).filter(|&output| self.plan.deliveries[output] == Delivery::Copied) {
                copy([&self.tensors[self.plan.outputs[output]]], &mut outputs[output..]);
            }
        }
        self.trade_lent(inputs, outputs);
        outcome
    }

    /// Whether [`Self::run_on`] leaves an output in the input that it is bound to.
    pub fn is_in_place(&self, output: usize) -> bool {
        self.plan.deliveries[output] == Delivery::InPlace
    }

    fn trade_lent(&mut self, inputs: &mut [Tensor], outputs: &mut [Tensor]) {
        self.tensors[..inputs.len()].swap_with_slice(inputs);
        for ((output, &slot), delivery) in outputs.iter_mut().zip(&self.plan.outputs).zip(&self.plan.deliveries) {
            if *delivery == Delivery::Direct {
                swap(output, &mut self.tensors[slot]);
            }
        }
    }

    fn inputs_mut(&mut self) -> &mut [Tensor] {
        &mut self.tensors[..self.plan.inputs_read.len()]
    }

    fn outputs(&self) -> impl Iterator<Item = &Tensor> {
        Inputs::chosen(&self.tensors, &self.plan.outputs).iter()
    }

    /// Runs every stage, and adds to the profile if there is one.
    fn run(&mut self, meter: &mut Meter<'_>, mut profile: Option<&mut Vec<Step>>) -> Result<(), Error> {
        meter.count_work(self.plan.work);
        for (stage, runner) in self.plan.stages.iter().zip(&mut self.runners) {
            let _span = tracing::trace_span!("stage", name = stage.owner).entered();
            for slot in stage.outputs.clone() {
                if let Slot::Transient { info, buffer } = &self.plan.slots[slot]
                    && self.holders[*buffer] != slot
                {
                    self.tensors.swap(slot, std::mem::replace(&mut self.holders[*buffer], slot));
                    self.tensors[slot].recycle(info)?;
                }
            }
            let (earlier, later) = self.tensors.split_at_mut(stage.outputs.start);
            let inputs = Inputs::chosen(earlier, &stage.inputs);
            let outputs = &mut later[..stage.outputs.len()];
            let start = profile.is_some().then(Instant::now);
            let mut steps = Vec::new();
            match runner {
                Runner::Control(control) => control.run(stage, inputs, outputs, meter)?,
                Runner::Update => {
                    // The update may be its own position, so only the target is taken apart from the rest.
                    let (before, rest) = earlier.split_at_mut(stage.inputs[0]);
                    let (target, after) = rest.split_first_mut().expect("a stage's inputs precede its outputs");
                    let operand = |slot: usize| before.get(slot).unwrap_or_else(|| &after[slot - before.len() - 1]);
                    update::apply(target, operand(stage.inputs[1]), operand(stage.inputs[2]));
                }
                Runner::Executor(executor) if profile.is_some() => {
                    steps = executor.profile(inputs, outputs).map_err(|cause| stage.failure(cause))?;
                }
                Runner::Executor(executor) => executor.run(inputs, outputs).map_err(|cause| stage.failure(cause))?,
            }
            if let (Some(profile), Some(start)) = (&mut profile, start) {
                if steps.is_empty() {
                    steps.push(stage.summary.clone());
                    steps[0].time = start.elapsed();
                }
                profile.append(&mut steps);
            }
        }
        Ok(())
    }

    /// Runs on copies of those arguments that the graph reads.
    fn call<'a>(
        &mut self,
        arguments: impl IntoIterator<Item = &'a Tensor>,
        meter: &mut Meter<'_>,
    ) -> Result<(), Error> {
        for ((argument, input), &read) in arguments.into_iter().zip(&mut self.tensors).zip(&self.plan.inputs_read) {
            if read {
                input.bytes_mut().copy_from_slice(argument.bytes());
            }
        }
        self.run(meter, None)
    }

    /// Runs a loop's condition on the inputs of its body.
    fn test(&mut self, body: &mut Self, meter: &mut Meter<'_>) -> Result<bool, Error> {
        self.trade_inputs(body, meter);
        let outcome = self.run(meter, None).map(|()| self.outputs().all(holds));
        self.trade_inputs(body, meter);
        outcome
    }

    /// Trades the contents of those inputs that this graph reads with another frame's.
    fn trade_inputs(&mut self, other: &mut Self, meter: &mut Meter<'_>) {
        let pairs = self.tensors.iter_mut().zip(&mut other.tensors).zip(&self.plan.inputs_read);
        for ((own, theirs), _) in pairs.filter(|&(_, &read)| read) {
            if own.info() == theirs.info() {
                swap(own, theirs);
            } else {
                // Each keeps its own quantization.
                meter.count_work(copy_work(own.info()));
                own.bytes_mut().swap_with_slice(theirs.bytes_mut());
            }
        }
    }

    /// Makes the results of a loop's body its inputs.
    fn carry(&mut self) {
        for &pair in &self.plan.carry.copies {
            let [source, spare] = self.tensors.get_disjoint_mut(pair).expect("a spare slot is no result");
            spare.bytes_mut().copy_from_slice(source.bytes());
        }
        self.plan.carry.swaps.iter().for_each(|&[a, b]| self.tensors.swap(a, b));
    }
}

/// Overwrites tensors with others of the same shapes and types.
fn copy<'a>(sources: impl IntoIterator<Item = &'a Tensor>, targets: &mut [Tensor]) {
    for (source, target) in sources.into_iter().zip(targets) {
        target.bytes_mut().copy_from_slice(source.bytes());
    }
}

impl Control<Frame> {
    fn run(
        &mut self,
        stage: &Stage,
        inputs: Inputs<'_>,
        outputs: &mut [Tensor],
        meter: &mut Meter<'_>,
    ) -> Result<(), Error> {
        match self {
            Self::If { then, otherwise } => {
                let branch = if holds(inputs.get(0)) { then } else { otherwise };
                branch.call(inputs.iter().skip(1), meter)?;
                copy(branch.outputs(), outputs);
            }
            Self::While { condition, body } => {
                if let Condition::Rounds(rounds) = condition {
                    meter.check_rounds(*rounds, body.plan.work, &stage.owner)?;
                }
                copy(inputs.iter(), body.inputs_mut());
                for round in 0.. {
                    let goes_on = match condition {
                        Condition::Graph(frame) => frame.test(body, meter)?,
                        Condition::Rounds(rounds) => round < *rounds,
                    };
                    if !goes_on {
                        break;
                    }
                    meter.count_round(&stage.owner)?;
                    body.run(meter, None)?;
                    body.carry();
                }
                for ((last, output), &read) in body.tensors.iter().zip(outputs).zip(&stage.outputs_read) {
                    if read {
                        output.bytes_mut().copy_from_slice(last.bytes());
                    }
                }
            }
        }
        Ok(())
    }
}

/// A tensor that takes no memory.
pub(crate) fn placeholder() -> Tensor {
    TensorInfo::new([0], DataType::U8).and_then(Tensor::zeros).expect("an empty tensor allocates nothing")
}

/// The value of a condition.
pub(crate) fn holds(condition: &Tensor) -> bool {
    condition.bytes()[0] != 0
}
