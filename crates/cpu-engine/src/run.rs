//! One task of a chain, in the memory that the threads of a run share.

use std::ops::Range;
use std::time::{Duration, Instant};

use ulna_core::{BackendError, Inputs};

use crate::listing::{Home, Operand};
use crate::memory::Block;
use crate::operations::{Part, Scratch, Source, Target, Task};
use crate::program::CpuProgram;
use crate::schedule::{Chain, LONGEST_CHAIN, needed};

/// What belongs to one thread.
#[repr(align(128))]
pub struct Desk {
    /// The bands of the current chain, and after them the operations' scratch memory.
    pub memory: Block,
    /// The elements that each band holds. Neighbouring tasks overlap, so the next one may find some of its own there.
    pub held: [Range<usize>; LONGEST_CHAIN],
    /// Which run of which chain that is true for.
    pub turn: u64,
    /// The time spent in each operation, while profiling.
    pub times: Vec<Duration>,
}

/// The start of memory that the threads of one run share.
#[derive(Clone, Copy)]
pub struct Shared(pub *mut u8);

// SAFETY: it is only an address. `Run` says why its uses do not conflict.
unsafe impl Send for Shared {}
// SAFETY: likewise.
unsafe impl Sync for Shared {}

/// The memory of one run.
///
/// While a chain runs, nothing is written but its last member's result, of which each task has its own range or part.
/// The arena's plan keeps that result apart from all that the chain reads.
pub struct Run<'a> {
    pub program: &'a CpuProgram,
    pub inputs: Inputs<'a>,
    pub outputs: &'a [Shared],
    pub arena: Shared,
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

    pub fn task(&self, chain: &Chain, task: usize, desk: &mut Desk) -> Result<(), BackendError> {
        let CpuProgram { listing, plans, .. } = self.program;
        let (band, last) = (task / chain.parts, chain.members.len() - 1);

        // Backwards: what each member must hold, and how much of that it has yet to compute.
        let mut work = [const { (0..0, 0) }; LONGEST_CHAIN];
        work[last] = (chain.cuts[band]..chain.cuts[band + 1], chain.cuts[band]);
        for link in (1..=last).rev() {
            let fresh = work[link].1..work[link].0.end;
            let held = &desk.held[link - 1];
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
            let size = listing.slots[instruction.output].element_size;
            let range = done..wanted.end;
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
