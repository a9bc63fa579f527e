//! Runs a program: chain after chain, each as tasks for the team.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use ulna_core::{BackendError, Budget, Executor, Inputs, Step, Tensor};

use crate::memory::{Allocator, Block};
use crate::program::CpuProgram;
use crate::run::{Desk, Run, Shared};
use crate::team::Team;

pub struct CpuExecutor {
    program: Arc<CpuProgram>,
    arena: Block,
    desks: Vec<Mutex<Desk>>,
    /// Kept here so that a run allocates nothing.
    outputs: Vec<Shared>,
    turns: u64,
    team: Team,
}

impl CpuExecutor {
    pub fn new(program: Arc<CpuProgram>) -> Result<Self, BackendError> {
        // The program has counted this memory already.
        let mut allocator = Allocator::new(program.working_bytes(), Budget::default());
        let mut desk = || {
            Ok(Mutex::new(Desk {
                memory: allocator.take(program.scratch_bytes)?,
                held: Default::default(),
                turn: 0,
                times: Vec::new(),
            }))
        };
        let desks = (0..program.threads).map(|_| desk()).collect::<Result<_, BackendError>>()?;
        Ok(Self {
            arena: allocator.take(program.arena_bytes)?,
            desks,
            outputs: Vec::with_capacity(program.output_bytes.len()),
            turns: 0,
            team: Team::new(program.threads, program.pool.clone()),
            program,
        })
    }

    /// Runs all chains, and calls `after_each` when one is finished.
    fn run_chains(
        &mut self,
        inputs: Inputs<'_>,
        outputs: &mut [Tensor],
        mut after_each: impl FnMut(),
    ) -> Result<(), BackendError> {
        let program = &*self.program;
        let bytes = |tensor: &Tensor| tensor.bytes().len();
        if !inputs.iter().map(bytes).eq(program.input_bytes.iter().copied())
            || !outputs.iter().map(bytes).eq(program.output_bytes.iter().copied())
        {
            return Err(BackendError::new("the tensors are not those that the partition was compiled for"));
        }
        self.outputs.clear();
        self.outputs.extend(outputs.iter_mut().map(|output| Shared(output.bytes_mut().as_mut_ptr())));
        let run = Run { program, inputs, outputs: &self.outputs, arena: Shared(self.arena.as_mut_ptr()) };
        let failure = OnceLock::new();
        for chain in &program.chains {
            let _span = tracing::trace_span!("step", name = program.name_of(chain)).entered();
            self.turns += 1;
            self.team.for_each((chain.cuts.len() - 1) * chain.parts, &|task, seat| {
                let mut desk = self.desks[seat].lock().unwrap_or_else(PoisonError::into_inner);
                if std::mem::replace(&mut desk.turn, self.turns) != self.turns {
                    desk.held[..chain.band_bytes.len()].fill(0..0);
                }
                if let Err(error) = run.task(chain, task, &mut desk) {
                    // What the bands hold is now unfinished.
                    desk.turn = 0;
                    failure.get_or_init(|| error);
                }
            });
            if let Some(error) = failure.get() {
                return Err(error.clone());
            }
            after_each();
        }
        Ok(())
    }
}

impl Executor for CpuExecutor {
    fn run(&mut self, inputs: Inputs<'_>, outputs: &mut [Tensor]) -> Result<(), BackendError> {
        self.run_chains(inputs, outputs, || {})
    }

    /// One step for each operation. A chain's time is shared out by the time that its threads spent in each member.
    fn profile(&mut self, inputs: Inputs<'_>, outputs: &mut [Tensor]) -> Result<Vec<Step>, BackendError> {
        let program = Arc::clone(&self.program);
        let count = program.plans.len();
        let swap_times = |desks: &mut [Mutex<Desk>], count: usize| -> Vec<_> {
            let swap = |desk: &mut Mutex<Desk>| {
                std::mem::replace(
                    &mut desk.get_mut().unwrap_or_else(PoisonError::into_inner).times,
                    vec![Duration::ZERO; count],
                )
            };
            desks.iter_mut().map(swap).collect()
        };
        swap_times(&mut self.desks, count);
        let mut marks = Vec::with_capacity(count + 1);
        marks.push(Instant::now());
        let outcome = self.run_chains(inputs, outputs, || marks.push(Instant::now()));
        let times = swap_times(&mut self.desks, 0);
        outcome?;

        let busy = |member: usize| times.iter().map(|times| times[member].as_secs_f64()).sum::<f64>().max(1e-9);
        let mut steps = Vec::new();
        for (chain, marks) in program.chains.iter().zip(marks.windows(2)) {
            let total: f64 = chain.members.iter().map(|&member| busy(member)).sum();
            for (link, &member) in chain.members.iter().enumerate() {
                let instruction = &program.listing.instructions[member];
                let plan = &program.plans[member];
                let slots = &program.listing.slots;
                let read: usize =
                    instruction.inputs.iter().map(|input| input.len * slots[input.slot].element_size).sum();
                let mut step = Step::default();
                step.layers.clone_from(&instruction.credit.layers);
                step.kernel = format!("{}{}", if link > 0 { "+ " } else { "" }, plan.name);
                (step.multiply_adds, step.integer) = (instruction.credit.multiply_adds, instruction.credit.integer);
                step.bytes = (read + plan.weight_bytes + slots[instruction.output].bytes()) as u64;
                step.time = (marks[1] - marks[0]).mul_f64(busy(member) / total);
                steps.push(step);
            }
        }
        Ok(steps)
    }
}
