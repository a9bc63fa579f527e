//! A compiled graph, and the memory in which it runs.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use ulna_core::{BackendError, Budget, Executor, Inputs, Program, Step, Tensor, TensorInfo};

use crate::Error;
use crate::control::{Control, Meter};

/// A tensor that exists outside the partitions.
pub(crate) enum Slot {
    Variable(TensorInfo),
    Constant(Tensor),
}

/// What a stage runs.
pub(crate) enum Action {
    Program(Arc<dyn Program>),
    Control(Control<Arc<Plan>>),
}

/// One session's memory for an [`Action`].
enum Runner {
    Executor(Box<dyn Executor>),
    Control(Box<Control<Frame>>),
}

/// A partition, a branch or a loop.
pub(crate) struct Stage {
    /// Whom errors name.
    pub owner: String,
    pub action: Action,
    pub inputs: Vec<usize>,
    /// These slots follow all that the stage reads, so that the table splits into what it reads and what it writes.
    pub outputs: Range<usize>,
    /// The stage in a profile, if its program shows no steps of its own.
    pub summary: Step,
}

impl Stage {
    fn runner(&self) -> Result<Runner, Error> {
        Ok(match &self.action {
            Action::Program(program) => {
                Runner::Executor(Arc::clone(program).executor().map_err(|cause| self.failure(cause))?)
            }
            Action::Control(control) => Runner::Control(Box::new(control.frames()?)),
        })
    }

    fn failure(&self, cause: BackendError) -> Error {
        Error::Backend { backend: self.owner.clone(), cause }
    }
}

/// Stages over one table of tensors, which begins with the graph's inputs and states. All numbers are positions in it.
#[derive(Default)]
pub(crate) struct Plan {
    pub slots: Vec<Slot>,
    pub stages: Vec<Stage>,
    /// For each input, whether anything reads it.
    pub inputs_read: Vec<bool>,
    pub outputs: Vec<usize>,
    pub next_states: Vec<usize>,
    /// The steps of one pass through the stages, without the plans that they hold.
    pub work: u64,
}

impl Plan {
    /// Counts the tensors that a [`Frame`] allocates.
    pub fn hold_slots(&self, budget: &Budget) -> Result<(), ulna_core::Error> {
        self.slots.iter().try_for_each(|slot| match slot {
            Slot::Variable(info) => budget.hold(info.bytes() as u64, info),
            Slot::Constant(_) => Ok(()),
        })
    }
}

/// One session's tensors and executors for a [`Plan`].
pub(crate) struct Frame {
    plan: Arc<Plan>,
    tensors: Vec<Tensor>,
    runners: Vec<Runner>,
}

impl Frame {
    pub fn new(plan: &Arc<Plan>) -> Result<Self, Error> {
        let tensors = plan.slots.iter().map(|slot| match slot {
            Slot::Variable(info) => Tensor::zeros(info.clone()),
            Slot::Constant(tensor) => Ok(tensor.clone()),
        });
        Ok(Self {
            plan: Arc::clone(plan),
            tensors: tensors.collect::<Result<_, _>>()?,
            runners: plan.stages.iter().map(Stage::runner).collect::<Result<_, _>>()?,
        })
    }

    pub fn inputs_mut(&mut self) -> &mut [Tensor] {
        &mut self.tensors[..self.plan.inputs_read.len()]
    }

    pub fn states_mut(&mut self) -> &mut [Tensor] {
        &mut self.tensors[self.plan.inputs_read.len()..][..self.plan.next_states.len()]
    }

    pub fn output(&self, position: usize) -> &Tensor {
        &self.tensors[self.plan.outputs[position]]
    }

    pub fn outputs(&self) -> impl ExactSizeIterator<Item = &Tensor> {
        Inputs::chosen(&self.tensors, &self.plan.outputs).iter()
    }

    pub fn next_states(&self) -> impl Iterator<Item = &Tensor> {
        Inputs::chosen(&self.tensors, &self.plan.next_states).iter()
    }

    /// Runs every stage, and adds to the profile if there is one.
    pub fn run(&mut self, meter: &mut Meter<'_>, mut profile: Option<&mut Vec<Step>>) -> Result<(), Error> {
        meter.count_work(self.plan.work);
        for (stage, runner) in self.plan.stages.iter().zip(&mut self.runners) {
            let _span = tracing::trace_span!("stage", name = stage.owner).entered();
            let (earlier, later) = self.tensors.split_at_mut(stage.outputs.start);
            let inputs = Inputs::chosen(earlier, &stage.inputs);
            let outputs = &mut later[..stage.outputs.len()];
            let start = profile.is_some().then(Instant::now);
            let mut steps = Vec::new();
            match runner {
                Runner::Control(control) => control.run(&stage.owner, inputs, outputs, meter)?,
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
    pub fn call<'a>(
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
}

/// Overwrites tensors with others of the same shapes and types.
pub(crate) fn copy<'a>(sources: impl IntoIterator<Item = &'a Tensor>, targets: &mut [Tensor]) {
    for (source, target) in sources.into_iter().zip(targets) {
        target.bytes_mut().copy_from_slice(source.bytes());
    }
}
