//! Attention for a few queries, as in decoding. The queries of a group read its keys and values once, together.
//!
//! A long cache is cut into *spans*, so that threads can share even a single group. Each span gives a partial result, and a
//! second operation merges those. The spans follow from the number of keys alone, and so no result depends on the threads.

use std::ops::Range;

use ulna_core::BackendError;

use super::mask::RowMask;
use super::{Attention, Operands, normalizer, within};
use crate::kernels::attention::decoding::{BLOCK_KEYS, OnlineSoftmax};
use crate::kernels::attention::{KvBlock, LEAST_SCORE};
use crate::operations::{Operation, Properties, Role, same_rows};
use crate::task::{Scratch, Task};

/// The most queries of a group.
pub const MOST_QUERIES: usize = 8;
/// So many keys take some microseconds, which pays for merging their results.
const LEAST_SPAN_KEYS: usize = 256;
const MOST_SPANS: usize = 16;
/// A partial result is a query's sums of weighted values, and then the two numbers of its [`OnlineSoftmax`].
const SOFTMAX_FLOATS: usize = 2;

/// Gives the layer's result if there is one span. If not, it gives partial results for each group, span and query.
pub struct DecodingAttention {
    attention: Attention,
    spans: usize,
    span_keys: usize,
    /// The lengths of a key and of a value, padded to whole vectors.
    key_width: usize,
    value_width: usize,
}

/// A worker's scratch memory. The first three have a row for each query.
struct Buffers<'a> {
    queries: &'a mut [f32],
    scores: &'a mut [f32],
    sums: &'a mut [f32],
    biases: &'a mut [f32],
    /// For keys or values that cannot be read where they lie.
    staged: &'a mut [f32],
}

impl DecodingAttention {
    pub fn new(attention: Attention) -> Self {
        let wanted = (attention.keys / LEAST_SPAN_KEYS).clamp(1, MOST_SPANS);
        let (spans, lanes) = (1 << wanted.ilog2(), attention.kernels.lanes());
        Self {
            spans,
            span_keys: attention.keys.div_ceil(spans),
            key_width: attention.key_size.next_multiple_of(lanes),
            value_width: attention.value_size.next_multiple_of(lanes),
            attention,
        }
    }

    /// The operation that must follow, if there are several spans.
    pub fn merger(&self) -> Option<MergeSpans> {
        let Attention { ref layer, value_size, .. } = self.attention;
        let queries = self.attention.group_rows();
        (self.spans > 1).then_some(MergeSpans {
            spans: self.spans,
            queries,
            value_size,
            nan_as_zero: layer.nan_as_zero,
        })
    }

    /// The elements that this operation gives, for so many of the layer's result.
    pub fn output_len(&self, results: usize) -> usize {
        results / self.attention.value_size * self.spans * self.row_floats()
    }

    fn row_floats(&self) -> usize {
        self.attention.value_size + if self.spans > 1 { SOFTMAX_FLOATS } else { 0 }
    }

    /// The floats of each of the [`Buffers`].
    fn scratch_floats(&self) -> [usize; 5] {
        let queries = self.attention.group_rows();
        let staged = BLOCK_KEYS * self.key_width.max(self.value_width);
        [queries * self.key_width, queries * BLOCK_KEYS, queries * self.value_width, BLOCK_KEYS, staged]
    }

    fn attend(
        &self,
        operands: &Operands<'_>,
        [group, span]: [usize; 2],
        buffers: &mut Buffers<'_>,
        output: &mut [f32],
    ) {
        let (kernels, queries) = (self.attention.kernels, self.attention.group_rows());
        let mut masks = [RowMask::EMPTY; MOST_QUERIES];
        for (query, line) in buffers.queries.chunks_exact_mut(self.key_width).enumerate() {
            masks[query] = operands.read_query(group * queries + query, line);
        }
        let mut softmaxes = [OnlineSoftmax { greatest: LEAST_SCORE, total: 0.0 }; MOST_QUERIES];
        buffers.sums.fill(0.0);

        let needed = RowMask::keys_of_any(&masks);
        let keys = within(&needed, &(span * self.span_keys..(span + 1) * self.span_keys));
        for first in keys.clone().step_by(BLOCK_KEYS) {
            let block = first..keys.end.min(first + BLOCK_KEYS);
            let later_rows = needed.end - block.end;
            let of_keys = self.readable(operands.keys(group, block.clone()), later_rows, buffers.staged);
            kernels.score_keys(buffers.queries, of_keys, buffers.scores);
            for query in 0..queries {
                let scores = &mut buffers.scores[query * BLOCK_KEYS..][..block.len().next_multiple_of(kernels.lanes())];
                self.adjust_scores(&masks[query], &block, buffers.biases, scores);
                let sums = &mut buffers.sums[query * self.value_width..][..self.value_width];
                kernels.exponentiate_row(&mut softmaxes[query], scores, sums);
            }
            let of_values = self.readable(operands.values(group, block), later_rows, buffers.staged);
            kernels.weigh_values(buffers.scores, of_values, buffers.sums);
        }

        let (size, lines) = (self.attention.value_size, buffers.sums.chunks_exact(self.value_width));
        for ((results, sums), softmax) in output.chunks_exact_mut(self.row_floats()).zip(lines).zip(softmaxes) {
            if self.spans == 1 {
                self.attention.write_result(sums, softmax.total, results);
            } else {
                results[..size].copy_from_slice(&sums[..size]);
                results[size..].copy_from_slice(&[softmax.greatest, softmax.total]);
            }
        }
    }

    /// A block in rows of whole vectors.
    fn readable<'a>(&self, block: KvBlock<'a>, later_rows: usize, staged: &'a mut [f32]) -> KvBlock<'a> {
        let width = block.size.next_multiple_of(self.attention.kernels.lanes());
        if width > block.size {
            return self.attention.stage(block, width, staged);
        }
        KvBlock { later_rows, ..block }
    }

    /// Caps, biases and masks a query's scores for a block. Those after its end are masked too.
    fn adjust_scores(&self, mask: &RowMask<'_>, block: &Range<usize>, biases: &mut [f32], scores: &mut [f32]) {
        self.attention.apply_soft_cap(scores);
        if self.attention.mask.has_bias() {
            mask.write_bias(block, biases);
            self.attention.kernels.add_to(&biases[..block.len()], scores);
        }
        let own = within(&mask.keys, block);
        scores[..own.start - block.start].fill(f32::NEG_INFINITY);
        scores[own.end - block.start..].fill(f32::NEG_INFINITY);
    }
}

impl Operation for DecodingAttention {
    fn name(&self) -> String {
        self.attention.name()
    }

    fn properties(&self) -> Properties {
        // Waiting for memory takes some times as long as the arithmetic.
        let cycles = 3.0 * self.attention.cycles(self.span_keys) / self.row_floats() as f32;
        let grain = self.attention.group_rows() * self.row_floats();
        Properties {
            least_band: grain,
            scratch_bytes: Scratch::bytes_for(self.scratch_floats().map(|floats| floats * size_of::<f32>())),
            ..Properties::new(Role::FloatMultiplyAdds, grain, cycles)
        }
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let [queries, scores, sums, biases, staged] = self.scratch_floats().map(|floats| task.scratch.take(floats));
        let mut buffers = Buffers { queries, scores, sums, biases, staged };
        let operands = Operands::of(&self.attention, &task);
        let grain = self.attention.group_rows() * self.row_floats();
        let outputs = task.target.into_slice::<f32>().chunks_exact_mut(grain);
        for (span, output) in same_rows(task.range, grain, 1).zip(outputs) {
            self.attend(&operands, [span / self.spans, span % self.spans], &mut buffers, output);
        }
        Ok(())
    }
}

/// Input: the partial results of a [`DecodingAttention`].
pub struct MergeSpans {
    spans: usize,
    /// Those of a group.
    queries: usize,
    value_size: usize,
    nan_as_zero: bool,
}

impl Operation for MergeSpans {
    fn name(&self) -> String {
        format!("attention f32, merging {} spans", self.spans)
    }

    fn properties(&self) -> Properties {
        Properties::new(Role::Arithmetic, self.value_size, 0.5 * self.spans as f32)
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let (size, input) = (self.value_size, (task.inputs)(0));
        let row_floats = size + SOFTMAX_FLOATS;
        let outputs = task.target.into_slice::<f32>().chunks_exact_mut(size);
        for (row, results) in same_rows(task.range, size, 1).zip(outputs) {
            let group = row / self.queries;
            let of_group = input.get::<f32>(same_rows(group..group + 1, 1, self.spans * self.queries * row_floats));
            let partials = of_group.chunks_exact(row_floats).skip(row % self.queries).step_by(self.queries);
            let greatest = partials.clone().map(|partial| partial[size]).fold(LEAST_SCORE, f32::max);
            let mut total = 0.0;
            results.fill(0.0);
            for partial in partials {
                let factor = (partial[size] - greatest).exp();
                total += factor * partial[size + 1];
                results.iter_mut().zip(partial).for_each(|(result, sum)| *result += factor * sum);
            }
            match normalizer(self.nan_as_zero, total) {
                Some(factor) => results.iter_mut().for_each(|result| *result *= factor),
                None => results.fill(0.0),
            }
        }
        Ok(())
    }
}
