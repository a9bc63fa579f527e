//! Resampling along the middle axis of `[outer, length, inner]`.

use std::ops::Range;

use ulna_core::BackendError;

use super::{Grain, Operation, Properties, Role, same_rows};
use crate::Kernels;
use crate::kernels::weighted_gather::{ROWS_TOGETHER, TapTable};
use crate::task::{Source, Task};

/// Inputs: the tensor, positions that are in range, and weights. The last two are `[batch, taps, size]`.
pub struct WeightedGather {
    pub kernels: &'static dyn Kernels,
    /// The positions along `outer` that share an entry of the batch.
    pub blocks: usize,
    pub length: usize,
    pub inner: usize,
    pub taps: usize,
    pub size: usize,
}

impl WeightedGather {
    /// The taps of one entry of the batch, from the result at `first` on.
    fn table<'a>(&self, sources: [Source<'a>; 2], entry: usize, first: usize) -> TapTable<'a> {
        let all = same_rows(entry..entry + 1, 1, self.taps * self.size);
        let ours = all.start + first..all.end;
        TapTable {
            positions: sources[0].get(ours.clone()),
            weights: sources[1].get(ours),
            taps: self.taps,
            stride: self.size,
        }
    }
}

impl Operation for WeightedGather {
    fn name(&self) -> String {
        format!("weighted gather f32 of {} taps", self.taps)
    }

    fn properties(&self) -> Properties {
        let lanes = if self.inner >= self.kernels.lanes() { self.kernels.lanes() } else { 1 };
        let mut properties = Properties::new(Role::Arithmetic, self.inner, (self.taps + 1) as f32 / lanes as f32);
        if self.inner == 1 {
            properties.grain =
                Grain { size: ROWS_TOGETHER.min(self.blocks) * self.size, period: self.blocks * self.size };
        }
        properties
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        (input == 0).then(|| same_rows(results, self.size * self.inner, self.length * self.inner))
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let Self { kernels, blocks, length, inner, size, .. } = *self;
        let slices = same_rows(task.range.clone(), inner, 1);
        let mut output = task.target.into_slice::<f32>();
        // One call takes all rows of an entry of the batch, or the slices of one block.
        let span = if inner == 1 { blocks * size } else { size };
        for part in same_rows(slices.clone(), span, 1) {
            let ours = slices.start.max(part * span)..slices.end.min((part + 1) * span);
            let input = (task.inputs)(0).get(same_rows(ours.clone(), size, length * inner));
            let table = self.table([1, 2].map(task.inputs), ours.start / size / blocks, ours.start % size);
            let results = output.split_off_mut(..ours.len() * inner).expect("the parts add up to the range");
            if inner == 1 {
                kernels.resample_rows(table, length, input, results);
            } else {
                kernels.resample_slices(table, inner, input, results);
            }
        }
        Ok(())
    }
}
