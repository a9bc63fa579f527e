//! Operations that run together on bands of rows, and which elements each of them computes in a task.

use std::ops::Range;

use smallvec::SmallVec;

use crate::lowered::LoweredGraph;
use crate::task::Part;

/// The most operations in a chain.
pub const LONGEST_CHAIN: usize = 8;

/// Positions in the lowered graph.
pub type Members = SmallVec<[usize; 4]>;

/// Operations that run together, each but the first reading the band of the one before.
pub struct Chain {
    pub members: Members,
    /// Where the last member's result is cut, both ends included.
    pub cuts: SmallVec<[usize; 4]>,
    /// Into how many parts the columns of each band are cut; 1 unless the chain has one member.
    pub parts: usize,
    /// The bytes of each member's band; none for the last.
    pub band_bytes: SmallVec<[usize; 4]>,
}

/// What one member of a chain does in one task.
#[derive(Clone, Default)]
pub struct Band {
    /// The elements that it must hold afterwards.
    pub wanted: Range<usize>,
    /// The first of those that it does not hold already.
    pub fresh: usize,
}

impl Band {
    pub fn to_compute(&self) -> Range<usize> {
        self.fresh..self.wanted.end
    }

    /// Moves what `memory` can keep of the elements that it `held` to its front, and gives the room for the others.
    pub fn slide<'a>(&self, held: &mut Range<usize>, memory: &'a mut [u8], element_size: usize) -> &'a mut [u8] {
        let kept = (self.fresh - self.wanted.start) * element_size;
        if !self.wanted.is_empty() {
            let from = std::mem::replace(held, self.wanted.clone()).start;
            if kept > 0 && from != self.wanted.start {
                let start = (self.wanted.start - from) * element_size;
                memory.copy_within(start..start + kept, 0);
            }
        }
        &mut memory[kept..self.wanted.len() * element_size]
    }
}

impl Chain {
    pub fn tasks(&self) -> usize {
        (self.cuts.len() - 1) * self.parts
    }

    pub fn last(&self) -> usize {
        self.members[self.members.len() - 1]
    }

    /// The elements and the columns of the chain's result that a task computes. No two tasks share any.
    #[inline]
    pub fn share_of(&self, task: usize) -> (Range<usize>, Part) {
        if self.parts == 1 {
            return (self.cuts[task]..self.cuts[task + 1], Part::WHOLE);
        }
        let band = task / self.parts;
        (self.cuts[band]..self.cuts[band + 1], Part { index: task % self.parts, count: self.parts })
    }

    /// Works backwards from some results to the band of each member but the last, given what those have `held`.
    pub fn bands(
        &self,
        graph: &LoweredGraph,
        mut results: Range<usize>,
        held: &[Range<usize>],
    ) -> [Band; LONGEST_CHAIN] {
        let mut bands = <[Band; LONGEST_CHAIN]>::default();
        for link in (0..self.members.len() - 1).rev() {
            if results.is_empty() {
                break;
            }
            let pair = [self.members[link], self.members[link + 1]];
            let wanted = needed(graph, pair, results).expect("only such pairs are chained");
            let fresh = if held[link].contains(&wanted.start) { held[link].end.min(wanted.end) } else { wanted.start };
            bands[link] = Band { wanted, fresh };
            results = bands[link].to_compute();
        }
        bands
    }
}

/// The elements of the producer's result that some results of its reader need, if they can be chained.
pub fn needed(graph: &LoweredGraph, [producer, reader]: [usize; 2], results: Range<usize>) -> Option<Range<usize>> {
    let (producer, reader) = (&graph.ops[producer], &graph.ops[reader]);
    let mut needed: Option<Range<usize>> = None;
    for (input, _) in reader.inputs.iter().enumerate().filter(|(_, operand)| operand.buffer() == producer.output) {
        let next = reader.operation.needs(input, results.clone())?;
        needed = Some(needed.map_or(next.clone(), |known| known.start.min(next.start)..known.end.max(next.end)));
    }
    let grain = producer.properties.grain;
    needed.map(|needed| grain.round_down(needed.start)..grain.round_up(needed.end))
}
