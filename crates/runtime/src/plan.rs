//! A compiled graph, and the memory in which it runs.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use ulna_core::{BackendError, Executor, Inputs, Program, Step, Tensor, TensorInfo};

use crate::Error;

/// A tensor that exists outside the partitions.
pub(crate) enum Slot {
    Variable(TensorInfo),
    Constant(Tensor),
}

/// A partition, a branch or a loop.
pub(crate) struct Stage {
    /// Whom errors name.
    pub owner: String,
    pub program: Arc<dyn Program>,
    pub inputs: Vec<usize>,
    /// These slots follow all that the stage reads, so that the table splits into what it reads and what it writes.
    pub outputs: Range<usize>,
    /// The stage in a profile, if its program shows no steps of its own.
    pub summary: Step,
}

impl Stage {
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
}

/// One session's tensors and executors for a [`Plan`].
pub(crate) struct Frame {
    plan: Arc<Plan>,
    tensors: Vec<Tensor>,
    executors: Vec<Box<dyn Executor>>,
}

impl Frame {
    pub fn new(plan: &Arc<Plan>) -> Result<Self, Error> {
        let tensors = plan.slots.iter().map(|slot| match slot {
            Slot::Variable(info) => Tensor::zeros(info.clone()),
            Slot::Constant(tensor) => Ok(tensor.clone()),
        });
        let executor = |stage: &Stage| Arc::clone(&stage.program).executor().map_err(|cause| stage.failure(cause));
        Ok(Self {
            plan: Arc::clone(plan),
            tensors: tensors.collect::<Result<_, _>>()?,
            executors: plan.stages.iter().map(executor).collect::<Result<_, _>>()?,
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
    pub fn run(&mut self, mut profile: Option<&mut Vec<Step>>) -> Result<(), Error> {
        for (stage, executor) in self.plan.stages.iter().zip(&mut self.executors) {
            let (earlier, later) = self.tensors.split_at_mut(stage.outputs.start);
            let (inputs, outputs) = (Inputs::chosen(earlier, &stage.inputs), &mut later[..stage.outputs.len()]);
            let Some(profile) = &mut profile else {
                executor.run(inputs, outputs).map_err(|cause| stage.failure(cause))?;
                continue;
            };
            let start = Instant::now();
            let mut steps = executor.profile(inputs, outputs).map_err(|cause| stage.failure(cause))?;
            let time = start.elapsed();
            if steps.is_empty() {
                steps.push(stage.summary.clone());
                steps[0].time = time;
            }
            profile.append(&mut steps);
        }
        Ok(())
    }

    /// Runs on copies of those arguments that the graph reads.
    pub fn call<'a>(&mut self, arguments: impl IntoIterator<Item = &'a Tensor>) -> Result<(), Error> {
        for ((argument, input), &read) in arguments.into_iter().zip(&mut self.tensors).zip(&self.plan.inputs_read) {
            if read {
                input.bytes_mut().copy_from_slice(argument.bytes());
            }
        }
        self.run(None)
    }
}

/// Overwrites tensors with others of the same shapes and types.
pub(crate) fn copy<'a>(sources: impl IntoIterator<Item = &'a Tensor>, targets: &mut [Tensor]) {
    for (source, target) in sources.into_iter().zip(targets) {
        target.bytes_mut().copy_from_slice(source.bytes());
    }
}
