//! Operations that find positions: those of true flags, and those of the greatest values.

use std::ops::Range;

use ulna_core::BackendError;

use super::{Operation, Properties, Role, same_rows};
use crate::task::{Scratch, Task};

/// So many elements are passed over at once if none of them is wanted.
const BLOCK: usize = 16;

/// The positions of the `count` true flags among `length`. It fails if there are more or fewer.
pub struct TrueFlags {
    pub length: usize,
    pub count: usize,
    /// The layer and its result, for messages.
    pub names: [String; 2],
}

impl Operation for TrueFlags {
    fn name(&self) -> String {
        "non-zero".into()
    }

    fn properties(&self) -> Properties {
        let cycles = self.length as f32 / self.count as f32;
        Properties { fallible: true, ..Properties::new(Role::Arithmetic, self.count, cycles) }
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let flags = task.input::<u8>(0, 0..self.length);
        let positions = task.target.into_slice::<i32>();
        let mut found = 0;
        for (number, block) in flags.chunks(BLOCK).enumerate() {
            if block == [0; BLOCK] {
                continue;
            }
            // Each position is written, and kept only if its flag is true. A branch on that could not be predicted.
            for (at, &flag) in (number * BLOCK..).zip(block) {
                if let Some(position) = positions.get_mut(found) {
                    *position = at as i32;
                }
                found += usize::from(flag != 0);
            }
        }
        if found != self.count {
            let [layer, result] = &self.names;
            return Err(BackendError::new(format!(
                "{layer}: {found} elements are not zero, but its result is {result}"
            )));
        }
        Ok(())
    }
}

/// An integer that sorts as the float does. -0 equals 0, and NaN lies beyond the infinity of its sign.
pub fn sort_key(value: f32) -> i32 {
    let size = value.abs().to_bits() as i32;
    if value.is_sign_negative() { -size } else { size }
}

/// A key with its position. In rising order, greater keys come first, and of equal ones the earlier.
pub fn candidate(key: i32, position: usize) -> u64 {
    u64::from((key ^ i32::MAX) as u32) << 32 | position as u64
}

pub fn key_of(candidate: u64) -> i32 {
    (candidate >> 32) as i32 ^ i32::MAX
}

pub fn position_of(candidate: u64) -> usize {
    candidate as u32 as usize
}

/// The positions of the `k` greatest keys of `i32` in each row, in falling order of those.
pub struct TopK {
    pub length: usize,
    pub k: usize,
}

impl TopK {
    /// Once there are so many candidates, all but the best `k` are dropped.
    fn limit(&self) -> usize {
        self.k.saturating_mul(2).saturating_add(BLOCK).min(self.length)
    }

    /// Leaves the best `k` at the start of `candidates`. Only keys above the least of the best so far get there.
    fn select(&self, keys: &[i32], candidates: &mut [u64]) {
        let (k, limit) = (self.k, self.limit());
        let (mut count, mut threshold) = (k, i32::MAX);
        for (at, &key) in keys[..k].iter().enumerate() {
            candidates[at] = candidate(key, at);
            threshold = threshold.min(key);
        }
        for (number, block) in keys[k..].chunks(BLOCK).enumerate() {
            if let Some(whole) = block.first_chunk::<BLOCK>()
                && !whole.iter().fold(false, |any, &key| any | (key > threshold))
            {
                continue;
            }
            for (at, &key) in (k + number * BLOCK..).zip(block) {
                candidates[count] = candidate(key, at);
                count += usize::from(key > threshold);
            }
            if count >= limit {
                let (_, worst, _) = candidates[..count].select_nth_unstable(k - 1);
                (count, threshold) = (k, keys[position_of(*worst)]);
            }
        }
        candidates[..count].select_nth_unstable(k - 1);
        candidates[..k].sort_unstable();
    }
}

impl Operation for TopK {
    fn name(&self) -> String {
        "top-k".into()
    }

    fn properties(&self) -> Properties {
        let cycles = 100.0 + 0.5 * self.length as f32 / self.k as f32;
        Properties {
            scratch_bytes: Scratch::bytes_for([size_of::<u64>() * (self.limit() + BLOCK)]),
            least_band: self.k * Properties::LEAST_BAND.div_ceil(self.length),
            ..Properties::new(Role::Arithmetic, self.k, cycles)
        }
    }

    fn needs(&self, _: usize, results: Range<usize>) -> Option<Range<usize>> {
        Some(same_rows(results, self.k, self.length))
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let candidates = task.scratch.take::<u64>(self.limit() + BLOCK);
        let rows = task.input::<i32>(0, same_rows(task.range.clone(), self.k, self.length)).chunks_exact(self.length);
        for (keys, positions) in rows.zip(task.target.into_slice::<i32>().chunks_exact_mut(self.k)) {
            self.select(keys, candidates);
            for (position, &candidate) in positions.iter_mut().zip(&*candidates) {
                *position = position_of(candidate) as i32;
            }
        }
        Ok(())
    }
}
