//! Places tensors in one block of memory, so that those which are never alive together share it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ops::RangeInclusive;

use crate::memory::aligned;

pub struct Request {
    pub bytes: usize,
    /// The chains from the one that writes the tensor to the last that reads it.
    pub alive: RangeInclusive<usize>,
}

impl Request {
    fn room(&self) -> usize {
        aligned(self.bytes.max(1))
    }
}

/// Beyond this many tensors, comparing each with all others takes too long.
const MOST_FOR_BEST_FIT: usize = 2000;

/// The offset of each request, and the size of the arena.
pub fn place_all(requests: &[Request]) -> (Vec<usize>, usize) {
    let offsets = if requests.len() <= MOST_FOR_BEST_FIT { largest_first(requests) } else { earliest_first(requests) };
    let size = offsets.iter().zip(requests).map(|(offset, request)| offset + aligned(request.bytes)).max();
    (offsets, size.unwrap_or(0))
}

fn largest_first(requests: &[Request]) -> Vec<usize> {
    let mut order: Vec<_> = (0..requests.len()).collect();
    order.sort_by_key(|&index| Reverse(requests[index].bytes));
    let mut offsets = vec![0; requests.len()];
    let mut placed: Vec<usize> = Vec::new();
    for index in order {
        let alive = &requests[index].alive;
        let meets = |other: &&usize| {
            let other = &requests[**other].alive;
            other.start() <= alive.end() && alive.start() <= other.end()
        };
        let taken = placed.iter().filter(meets).map(|&other| (offsets[other], requests[other].bytes));
        offsets[index] = first_gap(taken, requests[index].bytes);
        placed.insert(placed.partition_point(|&other| offsets[other] < offsets[index]), index);
    }
    offsets
}

fn earliest_first(requests: &[Request]) -> Vec<usize> {
    let mut order: Vec<_> = (0..requests.len()).collect();
    order.sort_by_key(|&index| *requests[index].alive.start());
    let mut offsets = vec![0; requests.len()];
    let (mut gaps, mut alive) = (Gaps::default(), BinaryHeap::new());
    gaps.insert(0, usize::MAX);
    for index in order {
        let request = &requests[index];
        while let Some(&Reverse((_, dead))) = alive.peek().filter(|Reverse((end, _))| end < request.alive.start()) {
            alive.pop();
            gaps.give_back(offsets[dead], Request::room(&requests[dead]));
        }
        offsets[index] = gaps.take(request.room());
        alive.push(Reverse((*request.alive.end(), index)));
    }
    offsets
}

/// The free stretches of an arena, of which the last has no end.
#[derive(Default)]
struct Gaps {
    sizes: BTreeMap<usize, usize>,
    /// Size and offset.
    by_size: BTreeSet<(usize, usize)>,
}

impl Gaps {
    /// Takes the front of the smallest gap that has room.
    fn take(&mut self, bytes: usize) -> usize {
        let &(size, offset) = self.by_size.range((bytes, 0)..).next().expect("the last gap has no end");
        self.remove(offset);
        if size > bytes {
            self.insert(offset + bytes, size - bytes);
        }
        offset
    }

    fn give_back(&mut self, mut offset: usize, mut bytes: usize) {
        bytes += self.remove(offset + bytes);
        if let Some((&before, _)) = self.sizes.range(..offset).next_back().filter(|&(at, size)| at + size == offset) {
            (offset, bytes) = (before, bytes + self.remove(before));
        }
        self.insert(offset, bytes);
    }

    fn insert(&mut self, offset: usize, size: usize) {
        self.sizes.insert(offset, size);
        self.by_size.insert((size, offset));
    }

    /// Gives the size of the gap that began at an offset, or zero.
    fn remove(&mut self, offset: usize) -> usize {
        let size = self.sizes.remove(&offset).unwrap_or(0);
        self.by_size.remove(&(size, offset));
        size
    }
}

/// The lowest offset with room for `bytes`, among (offset, size) pairs in rising order.
fn first_gap(taken: impl Iterator<Item = (usize, usize)>, bytes: usize) -> usize {
    let mut free = 0;
    for (offset, size) in taken {
        if free + bytes <= offset {
            break;
        }
        free = free.max(offset + aligned(size));
    }
    free
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tensors_that_are_alive_together_never_overlap() {
        let mut random = fastrand::Rng::with_seed(1);
        for place in [largest_first, earliest_first] {
            let request = |chain| Request { bytes: random.usize(1..5000), alive: chain..=chain + random.usize(0..9) };
            let requests: Vec<_> = (0..200).map(request).collect();
            let offsets = place(&requests);
            for a in 0..requests.len() {
                for b in (0..a).filter(|&b| requests[b].alive.contains(&a)) {
                    assert!(
                        offsets[a] + requests[a].bytes <= offsets[b] || offsets[b] + requests[b].bytes <= offsets[a]
                    );
                }
            }
        }
    }

    #[test]
    fn a_chain_needs_room_for_two_tensors() {
        let requests: Vec<_> = (0..50).map(|chain| Request { bytes: 1024, alive: chain..=chain + 1 }).collect();
        assert_eq!(place_all(&requests).1, 2048);
        assert_eq!(earliest_first(&requests).iter().max(), Some(&1024));
    }
}
