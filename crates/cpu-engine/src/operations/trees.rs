//! Decision trees over blocks of rows.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use ulna_core::BackendError;

use super::{Operation, Properties, Role, even_pieces, same_rows};
use crate::kernels::trees::{Number, PATHS};
use crate::task::{Scratch, Task};
use crate::weights::PackedTrees;

/// Trees of up to so many bytes stay in the second-level cache, and a block's keys should then stay in the first.
const SMALL_FOREST_BYTES: usize = 512 << 10;
const SMALL_BLOCK_BYTES: usize = 16 << 10;
/// Larger trees are fetched again for each block, so there should be few blocks.
const LARGE_BLOCK_BYTES: usize = 256 << 10;
const CYCLES_PER_STEP: f32 = 3.0;

pub struct Trees<T> {
    packed: Arc<PackedTrees>,
    /// The rows that go through all trees together.
    block: usize,
    number: PhantomData<T>,
}

impl<T: Number> Trees<T> {
    pub fn new(packed: Arc<PackedTrees>, rows: usize) -> Self {
        let forest = packed.forest::<T>();
        let row_bytes = (forest.keys_per_row() + forest.accumulators_per_row()) * size_of::<T>();
        let block_bytes = if packed.bytes() <= SMALL_FOREST_BYTES { SMALL_BLOCK_BYTES } else { LARGE_BLOCK_BYTES };
        let block = (block_bytes / row_bytes).max(1).next_multiple_of(PATHS).min(rows);
        Self { packed, block, number: PhantomData }
    }
}

impl<T: Number> Operation for Trees<T> {
    fn name(&self) -> String {
        format!("{} trees f{}", self.packed.forest::<T>().depths.len(), 8 * size_of::<T>())
    }

    fn properties(&self) -> Properties {
        let forest = self.packed.forest::<T>();
        let steps: f32 = forest.depths.iter().map(|&depth| depth as f32 + forest.width as f32).sum();
        let cycles = (CYCLES_PER_STEP * steps + forest.keys_per_row() as f32) / forest.targets as f32;
        let pieces = [forest.keys_per_row(), forest.accumulators_per_row()];
        Properties {
            least_band: PATHS.saturating_mul(forest.targets),
            scratch_bytes: Scratch::bytes_for(pieces.map(|count| self.block * count * size_of::<T>())),
            weight_bytes: self.packed.bytes(),
            ..Properties::new(Role::Arithmetic, forest.targets, cycles)
        }
    }

    fn needs(&self, _input: usize, results: Range<usize>) -> Option<Range<usize>> {
        let forest = self.packed.forest::<T>();
        Some(same_rows(results, forest.targets, forest.features))
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let forest = self.packed.forest::<T>();
        let keys = task.scratch.take(self.block * forest.keys_per_row());
        let accumulators = task.scratch.take(self.block * forest.accumulators_per_row());
        let mut output: &mut [T] = cast_slice_mut(task.target.into_bytes());
        for rows in even_pieces(same_rows(task.range, forest.targets, 1), self.block, PATHS) {
            let scores = output.split_off_mut(..rows.len() * forest.targets).expect("the blocks add up to the range");
            let input = (task.inputs)(0).bytes(same_rows(rows, 1, forest.features));
            forest.score(cast_slice(input), keys, accumulators, scores);
        }
        Ok(())
    }
}
