//! Runs a program: chain after chain, each as tasks for the team.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use ulna_core::{BackendError, Budget, Executor, Inputs, Step, Tensor};

use crate::lower::{Home, Operand};
use crate::memory::{Allocator, Block};
use crate::operations::{Part, Scratch, Source, Target, Task};
use crate::program::CpuProgram;
use crate::schedule::{Chain, LONGEST_CHAIN, needed};
use crate::team::Team;

/// What belongs to one thread.
#[repr(align(128))]
struct Desk {
    /// The bands of the current chain, and after them the operations' scratch memory.
    memory: Block,
    /// The elements that each band holds. Neighbouring tasks overlap, so the next one may find some of its own there.
    held: [Range<usize>; LONGEST_CHAIN],
    /// Which run of which chain that is true for.
    turn: u64,
    /// The time spent in each operation, while profiling.
    times: Vec<Duration>,
}

/// The start of memory that the threads of one run share.
#[derive(Clone, Copy)]
struct Shared(*mut u8);

// SAFETY: it is only an address. `Run` says why its uses do not conflict.
unsafe impl Send for Shared {}
// SAFETY: likewise.
unsafe impl Sync for Shared {}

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
                let (instruction, plan, slots) =
                    (&program.listing.instructions[member], &program.plans[member], &program.listing.slots);
                let read: usize =
                    instruction.inputs.iter().map(|input| input.len * slots[input.slot].element_size).sum();
                let mut step = Step::default();
                step.layers.clone_from(&instruction.credit.layers);
                step.kernel = format!("{}{}", if link > 0 { "+ " } else { "" }, plan.name);
                (step.multiply_adds, step.integer) = (instruction.credit.multiply_adds, instruction.credit.integer);
                step.bytes =
                    (read + plan.weight_bytes + slots[instruction.output].len * slots[instruction.output].element_size)
                        as u64;
                step.time = (marks[1] - marks[0]).mul_f64(busy(member) / total);
                steps.push(step);
            }
        }
        Ok(steps)
    }
}

/// The memory of one run.
///
/// While a chain runs, nothing is written but its last member's result, of which each task has its own range or part.
/// The arena's plan keeps that result apart from all that the chain reads.
struct Run<'a> {
    program: &'a CpuProgram,
    inputs: Inputs<'a>,
    outputs: &'a [Shared],
    arena: Shared,
}

impl Run<'_> {
    fn address(&self, slot: usize) -> *mut u8 {
        match &self.program.listing.slots[slot].home {
            Home::Input(index) => self.inputs.get(*index).bytes().as_ptr().cast_mut(),
            Home::Constant(tensor) => tensor.bytes().as_ptr().cast_mut(),
            Home::Output(index) => self.outputs[*index].0,
            Home::Engine => self.arena.0.wrapping_add(self.program.offsets[slot]),
        }
    }

    fn whole(&self, operand: Operand) -> Source<'_> {
        let size = self.program.listing.slots[operand.slot].element_size;
        // SAFETY: an operand lies within its slot, which nothing writes to while it is read.
        let bytes = unsafe {
            std::slice::from_raw_parts(self.address(operand.slot).add(operand.start * size), operand.len * size)
        };
        Source { bytes, start: 0 }
    }

    fn task(&self, chain: &Chain, task: usize, desk: &mut Desk) -> Result<(), BackendError> {
        let CpuProgram { listing, plans, .. } = self.program;
        let (band, last) = (task / chain.parts, chain.members.len() - 1);

        // Backwards: what each member must hold, and how much of that it has yet to compute.
        let mut work = [const { (0..0, 0) }; LONGEST_CHAIN];
        work[last] = (chain.cuts[band]..chain.cuts[band + 1], chain.cuts[band]);
        for link in (1..=last).rev() {
            let (fresh, held) = (work[link].1..work[link].0.end, &desk.held[link - 1]);
            if fresh.is_empty() {
                break;
            }
            let wanted = needed(listing, plans, [chain.members[link - 1], chain.members[link]], fresh)
                .expect("only such pairs are chained");
            let done = if held.contains(&wanted.start) { held.end.min(wanted.end) } else { wanted.start };
            work[link - 1] = (wanted, done);
        }

        let (mut bands, scratch) = desk.memory.split_at_mut(chain.band_bytes.iter().sum());
        let mut previous = None;
        for (link, (&member, (wanted, done))) in chain.members.iter().zip(work).enumerate() {
            let started = (!desk.times.is_empty()).then(Instant::now);
            let instruction = &listing.instructions[member];
            let (size, range) = (listing.slots[instruction.output].element_size, done..wanted.end);
            let buffer =
                bands.split_off_mut(..chain.band_bytes.get(link).copied().unwrap_or(0)).expect("the bands add up");
            let target = if link == last {
                let part = Part { index: task % chain.parts, count: chain.parts };
                // SAFETY: the range lies within the slot, and belongs to the parts of this band alone.
                unsafe {
                    Target::shared(self.address(instruction.output).add(range.start * size), range.len() * size, part)
                }
            } else {
                let kept = (done - wanted.start) * size;
                if !wanted.is_empty() {
                    let from = std::mem::replace(&mut desk.held[link], wanted.clone()).start;
                    if kept > 0 && from != wanted.start {
                        buffer.copy_within((wanted.start - from) * size..(done - from) * size, 0);
                    }
                }
                Target::of(&mut buffer[kept..wanted.len() * size])
            };
            if !range.is_empty() {
                let inputs = |input: usize| match previous {
                    Some((slot, source)) if slot == instruction.inputs[input].slot => source,
                    _ => self.whole(instruction.inputs[input]),
                };
                instruction.operation.run(Task { range, inputs: &inputs, target, scratch: Scratch(scratch) })?;
            }
            previous = Some((
                instruction.output,
                Source { bytes: &buffer[..(wanted.len() * size).min(buffer.len())], start: wanted.start * size },
            ));
            if let Some(started) = started {
                desk.times[member] += started.elapsed();
            }
        }
        Ok(())
    }
}
