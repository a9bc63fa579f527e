//! Attention. It takes the keys a block at a time and rescales what it has summed whenever a greater score turns up, so
//! no row of scores ever exists whole. Keys that `mask` hides from all the queries at hand are never read.
//!
//! Many queries are computed in `bands`, at the rate of a GEMM. A few are `decoding`, at the rate of the memory.

mod bands;
mod decoding;
mod mask;

use std::ops::Range;

use ulna_core::{NodeView, layers};

pub use self::bands::BandedAttention;
pub use self::decoding::DecodingAttention;
use self::mask::{Mask, MaskOperands, RowMask};
use crate::Kernels;
use crate::element::Elements;
use crate::kernels::attention::KvBlock;
use crate::task::Task;

/// Where the rows of the queries, the keys or the values lie.
#[derive(Clone, Copy)]
pub struct Rows {
    /// Along the batch, the heads and the positions; 0 where it is broadcast.
    pub strides: [usize; 3],
    pub len: usize,
}

impl Rows {
    fn start(self, [batch, head, position]: [usize; 3]) -> usize {
        batch * self.strides[0] + head * self.strides[1] + position * self.strides[2]
    }
}

/// What both operations know of their layer. Their inputs are its operands, and the keys and values may be `f16`.
pub struct Attention {
    kernels: &'static dyn Kernels,
    layer: layers::Attention,
    operands: [Rows; 3],
    mask: Mask,
    heads: usize,
    /// Those of the keys and values.
    groups: usize,
    queries: usize,
    keys: usize,
    key_size: usize,
    value_size: usize,
}

impl Attention {
    pub fn new(
        kernels: &'static dyn Kernels,
        layer: &layers::Attention,
        node: NodeView<'_>,
        operands: [Rows; 3],
    ) -> Self {
        let [_, heads, queries, key_size] = layer.sizes(0, &node.input(0).shape());
        let [_, groups, keys, value_size] = layer.sizes(2, &node.input(2).shape());
        let mask = Mask::new(layer, node, keys);
        Self { kernels, layer: layer.clone(), operands, mask, heads, groups, queries, keys, key_size, value_size }
    }

    /// Whether so few queries share their keys that they would leave most of a band empty.
    pub fn is_decoding(&self) -> bool {
        self.group_rows() <= decoding::MOST_QUERIES
    }

    /// The rows of the result that share one head of the keys and values.
    fn group_rows(&self) -> usize {
        self.heads / self.groups * self.queries
    }

    /// The batch entry, the head and the position of a row of the result.
    fn place(&self, row: usize) -> [usize; 3] {
        [row / self.queries / self.heads, row / self.queries % self.heads, row % self.queries]
    }

    fn name(&self) -> String {
        let kind = if self.layer.causal { ", causal" } else { "" };
        format!("attention f32 {} of {}x{} to {}{kind}", self.heads, self.queries, self.key_size, self.keys)
    }

    /// A rough count of the cycles that one query takes for so many keys, at the rate of a GEMM.
    fn cycles(&self, keys: usize) -> f32 {
        keys as f32 * (self.key_size + self.value_size + 16) as f32 / (2 * self.kernels.lanes()) as f32
    }

    /// Writes a row of the result, from its weighted values and the sum of its weights.
    fn write_result(&self, sums: &[f32], total: f32, results: &mut [f32]) {
        match normalizer(self.layer.nan_as_zero, total) {
            Some(factor) => self.kernels.scale(factor, sums, results),
            None => results.fill(0.0),
        }
    }

    /// Copies a block that cannot be read where it lies to rows of `width` floats.
    fn stage<'a>(&self, block: KvBlock<'_>, width: usize, staged: &'a mut [f32]) -> KvBlock<'a> {
        self.kernels.stage_block(block, width, staged);
        KvBlock { elements: Elements::of(staged), rows: block.rows, size: width, stride: width, later_rows: 0 }
    }

    fn apply_soft_cap(&self, scores: &mut [f32]) {
        if self.layer.soft_cap != 0.0 {
            self.kernels.soft_cap(self.layer.soft_cap, scores);
        }
    }
}

/// The operands of one task.
struct Operands<'a> {
    attention: &'a Attention,
    queries: &'a [f32],
    keys: Elements<'a>,
    values: Elements<'a>,
    mask: MaskOperands<'a>,
}

impl<'a> Operands<'a> {
    fn of<'t: 'a>(attention: &'a Attention, task: &Task<'t>) -> Self {
        let [queries, keys, values] =
            [0, 1, 2].map(|operand| (task.inputs)(operand).elements(0..attention.operands[operand].len));
        Self { attention, queries: queries.values(), keys, values, mask: attention.mask.operands(task) }
    }

    /// Writes the query for a row of the result, times the layer's scale and padded with zeros. Gives its mask.
    fn read_query(&self, row: usize, scaled: &mut [f32]) -> RowMask<'a> {
        let Attention { kernels, layer, operands, key_size, .. } = self.attention;
        let place = self.attention.place(row);
        let (query, padding) = scaled.split_at_mut(*key_size);
        kernels.scale(layer.scale, &self.queries[operands[0].start(place)..], query);
        if !padding.is_empty() {
            padding.fill(0.0);
        }
        self.mask.of_row(layer, place)
    }

    /// Some keys of a group, which counts through the whole batch.
    fn keys(&self, group: usize, positions: Range<usize>) -> KvBlock<'a> {
        self.block(self.keys, self.attention.operands[1], self.attention.key_size, group, positions)
    }

    fn values(&self, group: usize, positions: Range<usize>) -> KvBlock<'a> {
        self.block(self.values, self.attention.operands[2], self.attention.value_size, group, positions)
    }

    fn block(&self, all: Elements<'a>, rows: Rows, size: usize, group: usize, positions: Range<usize>) -> KvBlock<'a> {
        let groups = self.attention.groups;
        let start =
            if positions.is_empty() { 0 } else { rows.start([group / groups, group % groups, positions.start]) };
        KvBlock { elements: all.skip(start), rows: positions.len(), size, stride: rows.strides[2], later_rows: 0 }
    }
}

/// What a query's sums of weighted values are multiplied by, given the `total` of its weights. `None` stands for zeros.
fn normalizer(nan_as_zero: bool, total: f32) -> Option<f32> {
    // Without any weight, as when all keys are masked, the results are NaN too.
    let gives_nan = total.is_nan() || total == 0.0;
    if nan_as_zero && gives_nan { None } else { Some(total.recip()) }
}

/// What two ranges have in common. If that is nothing, it still lies within `bounds`.
fn within(range: &Range<usize>, bounds: &Range<usize>) -> Range<usize> {
    range.start.clamp(bounds.start, bounds.end)..range.end.clamp(bounds.start, bounds.end)
}
