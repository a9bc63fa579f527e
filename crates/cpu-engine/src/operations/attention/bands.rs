//! Attention for many queries. A few bands of them take turns on each block of keys and values, which stays in the
//! cache meanwhile.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use smallvec::SmallVec;
use ulna_core::BackendError;

use super::mask::RowMask;
use super::{Attention, Operands, within};
use crate::MAX_LANES;
use crate::element::ElementType;
use crate::kernels::attention::bands::{BAND_VECTORS, OnlineSoftmax, TILE_ROWS};
use crate::kernels::attention::{KvBlock, LEAST_SCORE};
use crate::kernels::movement::Transposition;
use crate::operations::{Grain, Operation, Properties, Role, same_rows};
use crate::task::{Scratch, Task};

/// A band's scores for so many keys fit in the first-level cache.
const BLOCK_KEYS: usize = 128;
/// Rows that lie a multiple of so many floats apart crowd into a few sets of that cache.
const CROWDED_STRIDE: usize = 256;
const MOST_BAND_QUERIES: usize = BAND_VECTORS * MAX_LANES;
/// The most queries that share a block: a multiple of every band.
const MOST_TASK_QUERIES: usize = 4 * MOST_BAND_QUERIES;

pub struct BandedAttention {
    attention: Attention,
    /// The queries of a full band.
    band_queries: usize,
    /// The lengths of a key and of a value, padded to whole tiles.
    key_width: usize,
    value_width: usize,
    /// Which rows of the result are computed together.
    rows: Grain,
}

/// A worker's scratch memory.
struct Buffers<'a> {
    /// A band's queries, biases or sums with a row for each query, on their way to or from a transposition.
    lines: &'a mut [f32],
    /// These two have a row for each key of a block.
    scores: &'a mut [f32],
    biases: &'a mut [f32],
}

struct KeysAndValues<'a> {
    positions: Range<usize>,
    keys: KvBlock<'a>,
    values: KvBlock<'a>,
}

/// What a band keeps from block to block.
struct Band<'a> {
    /// Transposed.
    queries: &'a mut [f32],
    softmax: OnlineSoftmax<'a>,
}

impl BandedAttention {
    pub fn new(attention: Attention) -> Self {
        let band_queries = BAND_VECTORS * attention.kernels.lanes();
        // A band with the last queries of one head and the first of the next could skip no keys.
        let is_long = attention.queries >= 2 * band_queries;
        let period = if is_long { attention.queries } else { attention.group_rows() };
        let size = period.div_ceil(period.div_ceil(MOST_TASK_QUERIES)).next_multiple_of(band_queries);
        Self {
            band_queries,
            key_width: attention.key_size.next_multiple_of(TILE_ROWS),
            value_width: attention.value_size.next_multiple_of(TILE_ROWS),
            rows: Grain { size: size.min(period), period },
            attention,
        }
    }

    /// The floats of staged keys and values, of each of the [`Buffers`], and of all bands.
    fn scratch_floats(&self) -> [usize; 6] {
        let longest = self.key_width.max(self.value_width).max(BLOCK_KEYS);
        [
            // A band may start at any key of a block, and reads whole tiles from there.
            (BLOCK_KEYS + TILE_ROWS) * self.key_width,
            BLOCK_KEYS * self.value_width,
            self.band_queries * longest,
            self.band_queries * BLOCK_KEYS,
            self.band_queries * BLOCK_KEYS,
            self.rows.size.div_ceil(self.band_queries) * self.band_floats(),
        ]
    }

    fn band_floats(&self) -> usize {
        self.band_queries * (self.key_width + self.value_width + 2)
    }

    /// A band of so many queries in its memory.
    fn band<'a>(&self, memory: &'a mut [f32], queries: usize) -> Band<'a> {
        let width = queries.next_multiple_of(self.attention.kernels.lanes());
        let (queries, rest) = memory.split_at_mut(self.key_width * width);
        let (greatest, rest) = rest.split_at_mut(width);
        let (totals, rest) = rest.split_at_mut(width);
        Band { queries, softmax: OnlineSoftmax { greatest, totals, sums: &mut rest[..self.value_width * width] } }
    }

    /// Computes rows of the result that belong to one group.
    fn attend(
        &self,
        operands: &Operands<'_>,
        rows: Range<usize>,
        buffers: &mut Buffers<'_>,
        [staged_keys, staged_values, bands]: [&mut [f32]; 3],
        output: &mut [f32],
    ) {
        let value_size = self.attention.value_size;
        let mut masks = SmallVec::<[RowMask<'_>; MOST_TASK_QUERIES.next_power_of_two()]>::new();
        for (first, memory) in rows.clone().step_by(self.band_queries).zip(bands.chunks_mut(self.band_floats())) {
            let count = self.band_queries.min(rows.end - first);
            for query in 0..count {
                masks.push(
                    operands.read_query(first + query, &mut buffers.lines[query * self.key_width..][..self.key_width]),
                );
            }
            self.begin(self.band(memory, count), count, buffers.lines);
        }

        let (group, needed) = (rows.start / self.attention.group_rows(), RowMask::keys_of_any(&masks));
        for first in needed.clone().step_by(BLOCK_KEYS) {
            let positions = first..needed.end.min(first + BLOCK_KEYS);
            let keys = self.readable(operands.keys(group, positions.clone()), staged_keys);
            let values = self.readable(operands.values(group, positions.clone()), staged_values);
            let block = KeysAndValues { positions, keys, values };
            for (masks, memory) in masks.chunks(self.band_queries).zip(bands.chunks_mut(self.band_floats())) {
                self.add_block(self.band(memory, masks.len()), masks, &block, buffers);
            }
        }

        for (results, memory) in
            output.chunks_mut(self.band_queries * value_size).zip(bands.chunks_mut(self.band_floats()))
        {
            let OnlineSoftmax { totals, sums, .. } = self.band(memory, results.len() / value_size).softmax;
            self.transpose(sums, totals.len(), buffers.lines);
            let lines = buffers.lines.chunks_exact(self.value_width);
            for ((results, sums), &total) in results.chunks_exact_mut(value_size).zip(lines).zip(&*totals) {
                self.attention.write_result(sums, total, results);
            }
        }
    }

    /// A block in `f32`, of which whole tiles can be read.
    fn readable<'a>(&self, block: KvBlock<'a>, staged: &'a mut [f32]) -> KvBlock<'a> {
        let KvBlock { elements, rows, size, stride, .. } = block;
        let is_in_place = elements.element_type() == ElementType::F32
            && size.is_multiple_of(TILE_ROWS)
            && !stride.is_multiple_of(CROWDED_STRIDE)
            && (rows + TILE_ROWS) * stride + size <= elements.values::<f32>().len();
        if is_in_place { block } else { self.attention.stage(block, size.next_multiple_of(TILE_ROWS), staged) }
    }

    /// Starts a band whose `count` queries are in `lines`.
    fn begin(&self, band: Band<'_>, count: usize, lines: &mut [f32]) {
        let lines = &mut lines[..band.queries.len()];
        lines[count * self.key_width..].fill(0.0);
        self.transpose(lines, self.key_width, band.queries);
        band.softmax.greatest.fill(LEAST_SCORE);
        band.softmax.totals.fill(0.0);
        band.softmax.sums.fill(0.0);
    }

    /// Takes a band through those keys of a block that any of its queries needs.
    fn add_block(
        &self,
        mut band: Band<'_>,
        masks: &[RowMask<'_>],
        block: &KeysAndValues<'_>,
        buffers: &mut Buffers<'_>,
    ) {
        let keys = within(&RowMask::keys_of_any(masks), &block.positions);
        if keys.is_empty() {
            return;
        }
        let (kernels, width, skipped) =
            (self.attention.kernels, band.softmax.totals.len(), keys.start - block.positions.start);
        let factors = [
            &block.keys.elements.values()[skipped * block.keys.stride..],
            &band.queries[..self.attention.key_size * width],
        ];
        kernels.score_band(factors, [keys.len(), block.keys.stride, width], buffers.scores);
        self.attention.apply_soft_cap(&mut buffers.scores[..keys.len() * width]);
        if self.attention.mask.has_bias() {
            self.add_biases(masks, &keys, width, buffers);
        }
        let scores = &mut buffers.scores[..keys.len() * width];
        self.hide_keys(masks, &keys, width, scores);
        kernels.exponentiate_band(&mut band.softmax, scores);
        let values = &block.values.elements.values()[skipped * block.values.stride..];
        kernels.weigh_band([values, scores], [block.values.stride, width], band.softmax.sums);
    }

    fn add_biases(&self, masks: &[RowMask<'_>], keys: &Range<usize>, width: usize, buffers: &mut Buffers<'_>) {
        let (kernels, scores) = (self.attention.kernels, &mut buffers.scores[..keys.len() * width]);
        if masks.iter().all(|mask| mask.has_same_bias(&masks[0])) {
            masks[0].write_bias(keys, buffers.biases);
            return kernels.add_to_rows(&buffers.biases[..keys.len()], width, scores);
        }
        let length = keys.len().next_multiple_of(kernels.lanes());
        let lines = &mut buffers.lines[..width * length];
        for (mask, line) in masks.iter().zip(lines.chunks_exact_mut(length)) {
            mask.write_bias(keys, line);
        }
        self.transpose(lines, length, buffers.biases);
        kernels.add_to(buffers.biases, scores);
    }

    /// Masks the scores of the keys that only other queries of the band need.
    fn hide_keys(&self, masks: &[RowMask<'_>], keys: &Range<usize>, width: usize, scores: &mut [f32]) {
        if masks.iter().all(|mask| mask.keys.start <= keys.start && keys.end <= mask.keys.end) {
            return;
        }
        let (mut firsts, mut lasts) = ([0.0; MOST_BAND_QUERIES], [0.0; MOST_BAND_QUERIES]);
        for (query, mask) in masks.iter().enumerate() {
            let own = within(&mask.keys, keys);
            firsts[query] = (own.start - keys.start) as f32;
            lasts[query] = (own.end - keys.start) as f32 - 1.0;
        }
        self.attention.kernels.hide_scores([&firsts[..width], &lasts[..width]], scores);
    }

    fn transpose(&self, matrix: &[f32], columns: usize, output: &mut [f32]) {
        let (rows, element_size) = (matrix.len() / columns, size_of::<f32>());
        self.attention.kernels.transpose(Transposition {
            element_size,
            rows,
            columns,
            input: cast_slice(matrix),
            input_stride: columns * element_size,
            output: cast_slice_mut(output),
            output_stride: rows * element_size,
        });
    }
}

impl Operation for BandedAttention {
    fn name(&self) -> String {
        self.attention.name()
    }

    fn properties(&self) -> Properties {
        let size = self.attention.value_size;
        Properties {
            grain: Grain { size: self.rows.size * size, period: self.rows.period * size },
            least_band: size,
            scratch_bytes: Scratch::bytes_for(self.scratch_floats().map(|floats| floats * size_of::<f32>())),
            ..Properties::new(Role::FloatMultiplyAdds, 1, self.attention.cycles(self.attention.keys) / size as f32)
        }
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let [keys, values, lines, scores, biases, bands] =
            self.scratch_floats().map(|floats| task.scratch.take(floats));
        let mut buffers = Buffers { lines, scores, biases };
        let (operands, size) = (Operands::of(&self.attention, &task), self.attention.value_size);
        let all = same_rows(task.range, size, 1);
        let output = task.target.into_slice::<f32>();
        let mut first = all.start;
        while first < all.end {
            let end = self.rows.round_up(first + 1);
            let results = &mut output[(first - all.start) * size..(end - all.start) * size];
            self.attend(&operands, first..end, &mut buffers, [keys, values, bands], results);
            first = end;
        }
        Ok(())
    }
}
