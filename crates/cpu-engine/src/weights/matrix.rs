//! Packs weights for a GEMM.
//!
//! Only weights are packed. Biases and scales go to the epilogue, so that layers which differ in those share a copy.

use bytemuck::{Pod, cast_slice};
use ulna_core::{Error, f16};

use super::view::Weights;
use crate::gemm::{Corrections, Extraction, Layout, Precision, Rhs, RhsShape, may_saturate, suits_pairing};
use crate::kernels::NO_HALVES;
use crate::memory::{Allocator, Block};
use crate::{ElementType, Kernels};

/// Which weights make up each column of a right-hand side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// A column is a row of the weights.
    Rows,
    /// A column is one tap of one row, for a transposed convolution. All rows' first taps come first.
    Taps,
    /// A row is `[height, taps, channels]`, and a column is one of its taps at all heights. All rows' last taps come first.
    TapsAlongRow { taps: usize, channels: usize },
    /// A column is a row of `[frames, pixels, channels]`, read as `[pixels, frames, channels]`.
    FramesInnermost { frames: usize, channels: usize },
    /// Each source has `stride` columns, which are its rows and then repeats of the last.
    Stacked { stride: usize },
    /// Every weight is the zero point, so that the GEMM gives what that adds to each row's accumulators.
    ZeroPoint,
}

/// The right-hand sides of `groups` GEMMs, as views of constants.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub sources: &'a [Weights<'a>],
    pub order: Order,
    pub groups: usize,
    pub shape: RhsShape,
}

impl<'a> Matrix<'a> {
    /// One GEMM, with one segment.
    pub fn plain(sources: &'a [Weights<'a>], order: Order, n: usize, k: usize) -> Self {
        Self { sources, order, groups: 1, shape: RhsShape::plain(n, k) }
    }

    /// Columns are counted across the groups.
    fn column<W>(&self, index: usize, values: &mut [W], read: impl Fn(Weights<'a>, usize, usize, &mut [W])) {
        let first = self.sources[0];
        match self.order {
            Order::Rows => read(first, index, 0, values),
            Order::Taps => read(first, index % first.rows, index / first.rows * values.len(), values),
            Order::TapsAlongRow { taps, channels } => {
                let tap = taps - 1 - index / first.rows;
                for (height, values) in values.chunks_exact_mut(channels).enumerate() {
                    read(first, index % first.rows, (height * taps + tap) * channels, values);
                }
            }
            Order::FramesInnermost { frames, channels } => {
                let pixels = values.len() / (frames * channels);
                for (tap, values) in values.chunks_exact_mut(channels).enumerate() {
                    read(first, index, (tap % frames * pixels + tap / frames) * channels, values);
                }
            }
            Order::Stacked { stride } => {
                read(self.sources[index / stride], (index % stride).min(first.rows - 1), 0, values)
            }
            Order::ZeroPoint => unreachable!("only integers are packed with a zero point"),
        }
    }

    /// Reads a column of bytes, and gives their sum.
    fn integer_column(&self, index: usize, values: &mut [i8]) -> i32 {
        match self.order {
            Order::ZeroPoint => values.fill(self.sources[0].params(0).zero_point as i8),
            _ => self.column(index, values, Weights::read_i8),
        }
        values.iter().fold(0, |sum, &weight| sum.wrapping_add(weight.into()))
    }
}

/// Packs one matrix. `column` reads a column's weights, and `adjust` may change all of a panel's before they are packed.
fn pack_panels<W: Pod>(
    layout: &Layout,
    packed: &mut [u8],
    mut column: impl FnMut(usize, &mut [W]),
    mut adjust: impl FnMut(&mut [W]),
) {
    let RhsShape { segments, k, .. } = layout.shape();
    let mut columns = Vec::new();
    for (panel, span) in layout.spans().enumerate() {
        columns.resize(span.len() * segments * k, W::zeroed());
        for (index, values) in span.zip(columns.chunks_exact_mut(segments * k)) {
            column(index, values);
        }
        adjust(&mut columns);
        layout.pack_panel(packed, panel, cast_slice(&columns));
    }
}

/// Packed right-hand sides of one layout: the groups of a convolution, or the points of Winograd's transform.
pub struct PackedMatrices {
    pub layout: Layout,
    pub(super) packed: Block,
    /// For each matrix, if the microkernels saturate.
    corrections: Vec<Corrections>,
    /// For integers, the sum of each column's weights. It wraps round as accumulators do.
    pub column_sums: Vec<i32>,
    /// For Winograd's points, the sum of the squares of each input channel's weights, as a share of the greatest.
    pub channel_gains: Vec<f32>,
}

impl PackedMatrices {
    pub(super) fn zeroed(allocator: &mut Allocator, layout: Layout, count: usize) -> Result<Self, Error> {
        Ok(Self {
            packed: allocator.take(count * layout.bytes())?,
            layout,
            corrections: Vec::new(),
            column_sums: Vec::new(),
            channel_gains: Vec::new(),
        })
    }

    pub(super) fn pack(
        kernels: &dyn Kernels,
        allocator: &mut Allocator,
        matrix: Matrix<'_>,
        mut precision: Precision,
    ) -> Result<Self, Error> {
        if precision == Precision::I8 && needs_few_corrections(kernels, matrix.sources[0]) {
            precision = Precision::CorrectedI8;
        }
        let mut this = Self::zeroed(allocator, Layout::new(kernels, precision, matrix.shape), matrix.groups)?;
        match precision {
            Precision::F32 => this.fill(|index, values| matrix.column(index, values, Weights::read_f32)),
            Precision::F16 => {
                let mut floats = vec![0.0; matrix.shape.segments * matrix.shape.k];
                this.fill(|index, values: &mut [f16]| {
                    matrix.column(index, &mut floats, Weights::read_f32);
                    kernels.halves().expect(NO_HALVES).narrow(&floats, values);
                });
            }
            Precision::Bf16 => {
                let mut floats = vec![0.0; matrix.shape.segments * matrix.shape.k];
                this.fill(|index, values: &mut [u16]| {
                    matrix.column(index, &mut floats, Weights::read_f32);
                    values.iter_mut().zip(&floats).for_each(|(value, float)| *value = (float.to_bits() >> 16) as u16);
                });
            }
            Precision::I8 | Precision::CorrectedI8 => this.fill_integers(allocator, matrix, precision)?,
        }
        Ok(this)
    }

    /// `column` reads a column's weights. Columns are counted across the groups.
    fn fill<W: Pod>(&mut self, mut column: impl FnMut(usize, &mut [W])) {
        let n = self.layout.shape().n;
        for (group, packed) in self.packed.chunks_exact_mut(self.layout.bytes()).enumerate() {
            pack_panels(&self.layout, packed, |index, values| column(group * n + index, values), |_| ());
        }
    }

    /// Also finds the sums of the columns, and takes any corrections out of the weights.
    fn fill_integers(
        &mut self,
        allocator: &mut Allocator,
        matrix: Matrix<'_>,
        precision: Precision,
    ) -> Result<(), Error> {
        let n = matrix.shape.n;
        self.column_sums = vec![0; matrix.groups * n];
        let mut is_paired = self.layout.has_unused_paired_loops();
        for (group, packed) in self.packed.chunks_exact_mut(self.layout.bytes()).enumerate() {
            let column = |index: usize, values: &mut [i8]| {
                self.column_sums[group * n + index] = matrix.integer_column(group * n + index, values);
                is_paired = is_paired && suits_pairing(values);
            };
            if precision == Precision::CorrectedI8 {
                let mut extraction = Extraction::new(&self.layout);
                pack_panels(&self.layout, packed, column, |columns| extraction.take_from(columns));
                self.corrections.push(extraction.finish(allocator)?);
            } else {
                pack_panels(&self.layout, packed, column, |_| ());
            }
        }
        if is_paired {
            self.layout.pair();
        }
        Ok(())
    }

    pub fn get(&self, index: usize) -> Rhs<'_> {
        Rhs {
            layout: &self.layout,
            packed: &self.packed[index * self.layout.bytes()..],
            corrections: self.corrections.get(index),
        }
    }

    pub fn bytes(&self) -> usize {
        self.packed.len()
    }

    /// Each column's bias, less what the input's zero point and its being staged as `u8` add to its accumulator.
    pub fn integer_biases(&self, input_zero_point: i32, bias: impl Fn(usize) -> i64) -> Vec<i32> {
        let input_offset = if self.layout.format().input_type() == ElementType::U8 { 128 } else { 0 };
        let folded = |(column, &sum): (usize, &i32)| {
            (bias(column) as i32).wrapping_sub((input_zero_point + input_offset).wrapping_mul(sum))
        };
        self.column_sums.iter().enumerate().map(folded).collect()
    }
}

/// Whether there are microkernels that saturate, and a sample of the weights says that those are faster even with their
/// corrections. That depends on the weights alone, so the GEMM for their zero point takes the same type of input.
fn needs_few_corrections(kernels: &dyn Kernels, weights: Weights<'_>) -> bool {
    const SAMPLES: usize = 8;
    const SAMPLE_LENGTH: usize = 256;
    /// With fewer, too much of a block may be padding.
    const LEAST_K: usize = 32;
    /// The microkernels gain about a fifth, and a correction costs a little more than any other block.
    const BLOCKS_PER_CORRECTION: usize = 8;
    if kernels.saturating_microkernels().is_empty() || weights.k() < LEAST_K {
        return false;
    }
    let (rows, length) = (kernels.lanes().min(weights.rows), weights.k().min(SAMPLE_LENGTH) / 4 * 4);
    let (mut values, mut corrections) = ([0; SAMPLE_LENGTH], 0);
    for sample in 0..SAMPLES {
        let (first_row, start) = ((weights.rows - rows) / SAMPLES * sample, (weights.k() - length) / SAMPLES * sample);
        let mut flags = [false; SAMPLE_LENGTH / 4];
        for row in first_row..first_row + rows {
            weights.read_i8(row, start, &mut values[..length]);
            for (flag, &[a, b, c, d]) in flags.iter_mut().zip(values.as_chunks().0) {
                *flag |= may_saturate([a, b]) | may_saturate([c, d]);
            }
        }
        corrections += flags.iter().filter(|&&flag| flag).count();
    }
    corrections * BLOCKS_PER_CORRECTION <= SAMPLES * length / 4
}
