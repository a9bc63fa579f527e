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
    /// For each band that is a ring, its elements. Element `i` of the result then lies at `i % ring`, and never moves.
    pub rings: SmallVec<[Option<usize>; 4]>,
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

    /// Keeps what is still wanted of the elements that `memory` has `held`. Unless it is a ring, they move to its front.
    ///
    /// Gives the elements that lie there from the front on. In a ring, any later ones start at the front again.
    pub fn advance(
        &self,
        held: &mut Range<usize>,
        memory: &mut [u8],
        size: usize,
        ring: Option<usize>,
    ) -> Range<usize> {
        if self.wanted.is_empty() {
            return self.wanted.clone();
        }
        let from = std::mem::replace(held, self.wanted.clone()).start;
        if let Some(ring) = ring {
            let front = self.wanted.start / ring * ring;
            return front..front + ring;
        }
        let kept = (self.fresh - self.wanted.start) * size;
        if kept > 0 && from != self.wanted.start {
            let start = (self.wanted.start - from) * size;
            memory.copy_within(start..start + kept, 0);
        }
        self.wanted.clone()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kept_elements_slide_to_the_front_unless_the_band_is_a_ring() {
        let band = Band { wanted: 6..10, fresh: 8 };
        for (ring, in_place, expected) in [(None, 6..10, [6, 7, 6, 7]), (Some(4), 4..8, [4, 5, 6, 7])] {
            let (mut held, mut memory) = (4..8, [4, 5, 6, 7]);
            assert_eq!(band.advance(&mut held, &mut memory, 1, ring), in_place);
            assert_eq!((held, memory), (6..10, expected));
        }
    }
}
