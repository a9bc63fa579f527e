//! Attention, a band of queries at a time: their scores stay in the cache from the first product to the second.
//! Both products leave out the last keys if no query of the band sees them.

use std::ops::Range;

use ulna_core::layers;
use ulna_core::semantics::MASKED;
use ulna_core::{BackendError, NodeView};

use super::{Grain, Operation, Properties, Role, even_pieces, same_rows};
use crate::element::Elements;
use crate::gemm::{Layout, Lhs, Offsets, Precision, Rhs, RhsShape, corner_gemm};
use crate::task::{Part, Scratch, Task};
use crate::{ElementType, Kernels};

/// A multiple of every microkernel's MR.
const BAND_ROWS: usize = 24;
/// So few queries do not pay for packing the keys and values that they share.
const MOST_DIRECT_ROWS: usize = 6;
/// Each task packs them again, which so many rows pay for.
const LEAST_TASK_ROWS: usize = 8 * BAND_ROWS;

/// Where the rows of an operand lie.
#[derive(Clone, Copy)]
pub struct Rows {
    /// Along the batch, the heads and the positions; 0 where it is broadcast.
    pub strides: [usize; 3],
    pub len: usize,
}

impl Rows {
    fn dense([batch, heads, positions, size]: [usize; 4]) -> Self {
        let within = [positions * size, size];
        let stride = |count: usize, stride: usize| if count == 1 { 0 } else { stride };
        let per_entry = heads * positions * size;
        let strides = [stride(batch, per_entry), stride(heads, within[0]), stride(positions, within[1])];
        Self { strides, len: batch * per_entry }
    }

    fn start(self, [batch, head, position]: [usize; 3]) -> usize {
        batch * self.strides[0] + head * self.strides[1] + position * self.strides[2]
    }
}

/// The two GEMMs of a head.
struct Gemms {
    keys: Layout,
    values: Layout,
    query_starts: Offsets,
    score_starts: Offsets,
}

/// Inputs: queries, keys, values, perhaps a bias with a number for each key, and the starts if it is causal.
pub struct Attention {
    kernels: &'static dyn Kernels,
    layer: layers::Attention,
    operands: [Rows; 3],
    bias: Option<Rows>,
    /// How many starts there are.
    starts: usize,
    heads: usize,
    /// Those of the keys and values.
    groups: usize,
    queries: usize,
    keys: usize,
    key_size: usize,
    value_size: usize,
    gemms: Option<Gemms>,
}

/// One head of the keys and values, and all else that a band reads.
struct Head<'a> {
    queries: &'a [f32],
    keys: &'a [f32],
    values: &'a [f32],
    bias: &'a [f32],
    /// The position of the first query among the keys, if the layer is causal.
    start: Option<i32>,
}

impl Attention {
    pub fn new(
        kernels: &'static dyn Kernels,
        layer: &layers::Attention,
        node: NodeView<'_>,
        operands: [Rows; 3],
    ) -> Self {
        let sizes = [0, 1, 2].map(|operand| layer.sizes(operand, &node.input(operand).shape()));
        let ([_, heads, queries, key_size], [_, groups, keys, value_size]) = (sizes[0], sizes[2]);
        let gemms = (heads / groups * queries > MOST_DIRECT_ROWS).then(|| Gemms {
            keys: Layout::new(kernels, Precision::F32, RhsShape::plain(keys, key_size)),
            values: Layout::new(kernels, Precision::F32, RhsShape::plain(value_size, keys)),
            query_starts: Offsets::evenly(ElementType::F32, BAND_ROWS, key_size),
            score_starts: Offsets::evenly(ElementType::F32, BAND_ROWS, keys.next_multiple_of(kernels.lanes())),
        });
        let (bias, starts) = layer.bias_and_starts(&node.inputs);
        let starts = starts.map_or(0, |starts| node.graph().info(starts).elements());
        let bias = bias.map(|bias| node.graph().info(bias).shape());
        let bias = bias.map(|shape| Rows::dense([shape[0], shape[1], shape[2], keys]));
        Self {
            kernels,
            layer: layer.clone(),
            operands,
            bias,
            starts,
            heads,
            groups,
            queries,
            keys,
            key_size,
            value_size,
            gemms,
        }
    }

    /// The rows of the result that share one head of the keys and values.
    fn group_rows(&self) -> usize {
        self.heads / self.groups * self.queries
    }

    /// The batch entry, the head and the position of a row of the result.
    fn place(&self, row: usize) -> [usize; 3] {
        [row / self.queries / self.heads, row / self.queries % self.heads, row % self.queries]
    }

    /// The floats of a band's queries, scores and unscaled results.
    fn band_floats(&self) -> [usize; 3] {
        let rows = if self.gemms.is_some() { BAND_ROWS } else { 1 };
        [self.key_size, self.keys.next_multiple_of(self.kernels.lanes()), self.value_size].map(|length| rows * length)
    }

    fn packed_bytes(&self) -> [usize; 2] {
        self.gemms.as_ref().map_or([0; 2], |gemms| [gemms.keys.bytes(), gemms.values.bytes()])
    }

    fn bias_of<'a>(&self, head: &Head<'a>, row: usize) -> &'a [f32] {
        self.bias.map_or(&[], |bias| &head.bias[bias.start(self.place(row))..][..self.keys])
    }

    /// The keys that can have a weight in a row of the result. No key is `0..0`.
    fn visible_keys(&self, head: &Head<'_>, row: usize) -> Range<usize> {
        let mut keys = match head.start {
            Some(start) => self.layer.visible_keys(start, row % self.queries, self.keys),
            None => 0..self.keys,
        };
        if self.bias.is_some()
            && let Some(count) = unmasked(&self.bias_of(head, row)[keys.clone()])
        {
            keys.end = keys.start + count;
        }
        if keys.is_empty() { 0..0 } else { keys }
    }

    /// Computes some rows of the result. Without GEMMs there is only one.
    fn band(
        &self,
        head: &Head<'_>,
        rows: Range<usize>,
        packed: [&[u8]; 2],
        scratch: &mut [&mut [f32]; 3],
        output: &mut [f32],
    ) {
        let (kernels, m, [queries, scores, mixed]) = (self.kernels, rows.len(), scratch);
        let mut visible = [const { 0..0 }; BAND_ROWS];
        for ((row, scaled), keys) in rows.clone().zip(queries.chunks_exact_mut(self.key_size)).zip(&mut visible) {
            kernels.scale(self.layer.scale, &head.queries[self.operands[0].start(self.place(row))..], scaled);
            *keys = self.visible_keys(head, row);
        }
        // The scores are those of `count` keys from `first` on.
        let first = if self.gemms.is_some() { 0 } else { visible[0].start };
        let count = visible.iter().fold(1, |end, keys| end.max(keys.end)) - first;
        let stride = self.keys.next_multiple_of(kernels.lanes());
        let width = count.next_multiple_of(kernels.lanes());
        let (scores, sums) = (&mut scores[..m * stride], &mut [0.0; BAND_ROWS][..m]);
        match &self.gemms {
            Some(Gemms { keys: layout, query_starts, .. }) => {
                let lhs = Lhs::rows(Elements::of(queries), query_starts, m);
                corner_gemm(lhs, Rhs::plain(layout, packed[0]), [self.key_size, count], scores, stride);
            }
            None => {
                let distance = self.operands[1].strides[2];
                kernels.dot_rows(queries, &head.keys[first * distance..], distance, &mut scores[..count]);
            }
        }
        for ((row, scores), keys) in rows.zip(scores.chunks_exact_mut(stride)).zip(visible) {
            let own = keys.start - first..keys.end - first;
            if self.bias.is_some() {
                kernels.add_to(&self.bias_of(head, row)[keys], &mut scores[own.clone()]);
            }
            scores[..own.start].fill(f32::NEG_INFINITY);
            scores[own.end..width].fill(f32::NEG_INFINITY);
        }
        kernels.exponentiate(width, scores, sums);
        match &self.gemms {
            Some(Gemms { values: layout, score_starts, .. }) => {
                let lhs = Lhs::rows(Elements::of(scores), score_starts, m);
                corner_gemm(lhs, Rhs::plain(layout, packed[1]), [count, self.value_size], mixed, self.value_size);
            }
            None => {
                let distance = self.operands[2].strides[2];
                kernels.weigh_rows(&scores[..count], &head.values[first * distance..], distance, mixed);
            }
        }
        for ((results, mixed), sum) in
            output.chunks_exact_mut(self.value_size).zip(mixed.chunks_exact(self.value_size)).zip(sums)
        {
            if sum.is_nan() && self.layer.nan_as_zero {
                results.fill(0.0)
            } else {
                kernels.scale(sum.recip(), mixed, results)
            }
        }
    }
}

/// How many keys are left without the last ones whose weights are sure to be zero, as in a cache that is not yet full.
fn unmasked(bias: &[f32]) -> Option<usize> {
    let last = bias.iter().rposition(|&term| term > MASKED || term.is_nan())?;
    (bias[last] > -1e20).then_some(last + 1)
}

impl Operation for Attention {
    fn name(&self) -> String {
        format!("attention f32 {} of {}x{} to {}", self.heads, self.queries, self.key_size, self.keys)
    }

    fn properties(&self) -> Properties {
        let (rows, size) = (self.group_rows(), self.value_size);
        let task_rows = rows.div_ceil((rows / LEAST_TASK_ROWS).max(1)).next_multiple_of(BAND_ROWS).min(rows);
        let cycles = (self.keys * (self.key_size + size + 16)) as f32 / (2 * self.kernels.lanes() * size) as f32;
        Properties {
            grain: Grain { size: task_rows * size, period: rows * size },
            least_band: size,
            scratch_bytes: Scratch::bytes_for(
                self.band_floats().map(|floats| 4 * floats).into_iter().chain(self.packed_bytes()),
            ),
            ..Properties::new(Role::FloatMultiplyAdds, 1, if self.gemms.is_some() { cycles } else { 4.0 * cycles })
        }
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let mut scratch = self.band_floats().map(|floats| task.scratch.take::<f32>(floats));
        let [packed_keys, packed_values] = self.packed_bytes().map(|bytes| task.scratch.take::<u8>(bytes));
        let [queries, keys, values] =
            [0, 1, 2].map(|operand| task.input::<f32>(operand, 0..self.operands[operand].len));
        let bias = self.bias.map_or(&[][..], |bias| task.input(3, 0..bias.len));
        let starts =
            if self.layer.causal { task.input(3 + usize::from(self.bias.is_some()), 0..self.starts) } else { &[] };
        let (all, rows) = (same_rows(task.range, self.value_size, 1), self.group_rows());
        let output = task.target.into_slice::<f32>();
        for group in same_rows(all.clone(), rows, 1) {
            let place = [group / self.groups, group % self.groups, 0];
            let head = Head {
                queries,
                keys: &keys[self.operands[1].start(place)..],
                values: &values[self.operands[2].start(place)..],
                bias,
                start: starts.get(place[0]).or(starts.first()).copied(),
            };
            if let Some(gemms) = &self.gemms {
                gemms.keys.pack_columns(self.kernels, Part::WHOLE, packed_keys, head.keys, self.operands[1].strides[2]);
                gemms.values.pack_rows(Part::WHOLE, packed_values, head.values, self.operands[2].strides[2]);
            }
            let ours = all.start.max(group * rows)..all.end.min((group + 1) * rows);
            for band in even_pieces(ours, if self.gemms.is_some() { BAND_ROWS } else { 1 }, BAND_ROWS) {
                let results = &mut output[same_rows(band.start - all.start..band.end - all.start, 1, self.value_size)];
                self.band(&head, band, [packed_keys, packed_values], &mut scratch, results);
            }
        }
        Ok(())
    }
}
