//! A priority queue in scratch memory. Unlike a sort, it spends little on the candidates that are never reached.

use super::search::{candidate, key_of, position_of};

/// Positions by their scores, the greatest first, and of equal ones the earliest. Here -0 is less than 0.
pub struct ScoreQueue<'a> {
    /// A binary heap of [`candidate`]s, and then spare room.
    heap: &'a mut [u64],
    len: usize,
}

/// Maps the bits of floats to integers in the same order, and back.
fn ordered(bits: i32) -> i32 {
    if bits < 0 { bits ^ i32::MAX } else { bits }
}

fn entry(position: usize, score: f32) -> u64 {
    candidate(ordered(score.to_bits() as i32), position)
}

/// Writes an entry for each wanted score, and counts them. The first score has the position `first`.
fn write_entries<'s>(
    entries: &mut [u64],
    first: usize,
    scores: impl IntoIterator<Item = &'s f32>,
    is_wanted: impl Fn(f32) -> bool,
) -> usize {
    let mut count = 0;
    for (position, &score) in (first..).zip(scores) {
        if is_wanted(score) {
            entries[count] = entry(position, score);
            count += 1;
        }
    }
    count
}

impl<'a> ScoreQueue<'a> {
    /// A queue of the positions of those scores that are wanted. `memory` has room for all scores.
    pub fn new<'s>(
        memory: &'a mut [u64],
        scores: impl IntoIterator<Item = &'s f32>,
        is_wanted: impl Fn(f32) -> bool,
    ) -> Self {
        let len = write_entries(memory, 0, scores, is_wanted);
        Self::of_entries(memory, len)
    }

    /// The same for scores that lie side by side, and of which few are wanted.
    pub fn of_slice(memory: &'a mut [u64], scores: &[f32], is_wanted: impl Fn(f32) -> bool) -> Self {
        const PIECE: usize = 16;
        let (pieces, rest) = scores.as_chunks::<PIECE>();
        let mut len = 0;
        for (index, piece) in pieces.iter().enumerate() {
            // Without an early exit, the search is vectorized.
            if piece.iter().fold(false, |found, &score| found | is_wanted(score)) {
                len += write_entries(&mut memory[len..], index * PIECE, piece, &is_wanted);
            }
        }
        len += write_entries(&mut memory[len..], pieces.len() * PIECE, rest, is_wanted);
        Self::of_entries(memory, len)
    }

    fn of_entries(heap: &'a mut [u64], len: usize) -> Self {
        let mut queue = Self { heap, len };
        for node in (0..len / 2).rev() {
            queue.replace(node, queue.heap[node]);
        }
        queue
    }

    pub fn pop(&mut self) -> Option<(usize, f32)> {
        self.len = self.len.checked_sub(1)?;
        let best = self.heap[0];
        self.replace(0, self.heap[self.len]);
        Some((position_of(best), f32::from_bits(ordered(key_of(best)) as u32)))
    }

    /// Adds a position that has been popped.
    pub fn push(&mut self, position: usize, score: f32) {
        self.sift_up(0, self.len, entry(position, score));
        self.len += 1;
    }

    /// Puts an entry in the place of a subtree's root. The hole first sinks to a leaf, which takes no branch that could
    /// be mispredicted, and the entry then rises from there, as a rule not far.
    fn replace(&mut self, root: usize, entry: u64) {
        let mut hole = root;
        while 2 * hole + 1 < self.len {
            let left = 2 * hole + 1;
            let right = (left + 1).min(self.len - 1);
            let child = left + usize::from(self.heap[right] < self.heap[left]);
            self.heap[hole] = self.heap[child];
            hole = child;
        }
        self.sift_up(root, hole, entry);
    }

    fn sift_up(&mut self, root: usize, mut hole: usize, entry: u64) {
        while hole > root && entry < self.heap[(hole - 1) / 2] {
            self.heap[hole] = self.heap[(hole - 1) / 2];
            hole = (hole - 1) / 2;
        }
        self.heap[hole] = entry;
    }
}
