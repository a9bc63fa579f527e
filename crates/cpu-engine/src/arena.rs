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

/// Beyond this many pairs of tensors that are alive together, the tighter placement takes too long.
const MOST_PAIRS: usize = 1 << 20;

/// The offset of each request, and the size of the arena. The requests are in the order in which they come alive.
pub fn place_all(requests: &[Request]) -> (Vec<usize>, usize) {
    let offsets = largest_first(requests).unwrap_or_else(|| earliest_first(requests));
    let size = offsets.iter().zip(requests).map(|(offset, request)| offset + aligned(request.bytes)).max();
    (offsets, size.unwrap_or(0))
}

fn largest_first(requests: &[Request]) -> Option<Vec<usize>> {
    // For each request, the earlier ones that are still alive when it begins. Together they fill `earlier`.
    let (mut earlier, mut bounds, mut alive) = (Vec::new(), vec![0], Vec::<usize>::new());
    for (index, request) in requests.iter().enumerate() {
        alive.retain(|&other| requests[other].alive.end() >= request.alive.start());
        earlier.extend_from_slice(&alive);
        bounds.push(earlier.len());
        alive.push(index);
        if earlier.len() > MOST_PAIRS {
            return None;
        }
    }

    let mut order: Vec<_> = (0..requests.len()).collect();
    order.sort_by_key(|&index| Reverse(requests[index].bytes));
    let (mut offsets, mut taken) = (vec![None; requests.len()], Vec::new());
    for index in order {
        let Request { bytes, alive } = &requests[index];
        let later = (index + 1..requests.len()).take_while(|&other| requests[other].alive.start() <= alive.end());
        let others = earlier[bounds[index]..bounds[index + 1]].iter().copied().chain(later);
        taken.extend(others.filter_map(|other| Some((offsets[other]?, requests[other].bytes))));
        taken.sort_unstable();
        offsets[index] = Some(first_gap(taken.drain(..), *bytes));
    }
    offsets.into_iter().collect()
}

fn earliest_first(requests: &[Request]) -> Vec<usize> {
    let mut offsets = vec![0; requests.len()];
    let (mut gaps, mut alive) = (Gaps::default(), BinaryHeap::new());
    gaps.insert(0, usize::MAX);
    for (index, request) in requests.iter().enumerate() {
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
        for place in [|requests: &[Request]| largest_first(requests).unwrap(), earliest_first] {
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
