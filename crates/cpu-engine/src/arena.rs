//! Places tensors in one block of memory, so that those which are never alive together share it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::memory::aligned;

pub struct Request {
    pub bytes: usize,
    /// The steps from the one that writes the tensor to the last that reads it.
    pub alive: RangeInclusive<usize>,
}

/// Beyond this many tensors, comparing each with all others takes too long.
const MOST_FOR_BEST_FIT: usize = 2000;

/// The offset of each request, and the size of the arena.
pub fn plan(requests: &[Request]) -> (Vec<usize>, usize) {
    let offsets = if requests.len() <= MOST_FOR_BEST_FIT { largest_first(requests) } else { earliest_first(requests) };
    let size = offsets.iter().zip(requests).map(|(offset, request)| offset + aligned(request.bytes)).max();
    (offsets, size.unwrap_or(0))
}

fn largest_first(requests: &[Request]) -> Vec<usize> {
    let mut order: Vec<_> = (0..requests.len()).collect();
    order.sort_by_key(|&index| std::cmp::Reverse(requests[index].bytes));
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
    let mut alive: BTreeMap<usize, &Request> = BTreeMap::new();
    for index in order {
        let request = &requests[index];
        alive.retain(|_, other| other.alive.end() >= request.alive.start());
        offsets[index] = first_gap(alive.iter().map(|(&offset, other)| (offset, other.bytes)), request.bytes);
        alive.insert(offsets[index], request);
    }
    offsets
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
            let request = |step| Request { bytes: random.usize(1..5000), alive: step..=step + random.usize(0..9) };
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
        let requests: Vec<_> = (0..50).map(|step| Request { bytes: 1024, alive: step..=step + 1 }).collect();
        assert_eq!(plan(&requests).1, 2048);
    }
}
