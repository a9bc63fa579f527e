//! The right-hand side of a GEMM, packed in panels of NR columns.
//!
//! ```text
//!  panel 0                                      panel 1
//! ┌─ segment 0 ──────────────────┬─ segment 1 ─┬─────────
//! │ block 0: column 0 … NR-1 │ … │ …           │ …
//! └──────────────────────────────┴─────────────┴─────────
//! ```
//!
//! A block holds [`PackedFormat::k_block`] consecutive weights of each column.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::{MatrixUnit, UnitUse};
use crate::kernels::NO_HALVES;
use crate::kernels::gemm::{Microkernel, PackedFormat};
use crate::kernels::movement::{TILE_BYTES, Transposition, copy_pieces};
use crate::memory::aligned;
use crate::task::Part;
use crate::{Kernels, MAX_LANES};

/// The arithmetic of a GEMM. The instruction set decides its [`PackedFormat`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Precision {
    F32,
    F16,
    /// `F32`, for weights that lose nothing as bfloat16.
    Bf16,
    I8,
    /// `I8` by the microkernels that saturate, with [`Corrections`](super::Corrections). Packing chooses it.
    CorrectedI8,
}

/// The size of a right-hand side. Its rows come in segments, such as the rows of a filter, of `k` each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RhsShape {
    pub n: usize,
    pub segments: usize,
    pub k: usize,
}

impl RhsShape {
    pub fn plain(n: usize, k: usize) -> Self {
        Self { n, segments: 1, k }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Panel {
    pub microkernel: Microkernel,
    pub number: usize,
    /// Its first column. The last panel ends with the matrix, and so may overlap the one before it.
    pub column: usize,
    /// Fewer than NR if the microkernel masks the others, or if the whole matrix is narrower.
    pub columns: usize,
    pub offset: usize,
    pub bytes: usize,
    /// How many panels, from this one on, are as wide, do not overlap and have no corrections.
    pub alike: usize,
}

impl Panel {
    fn span(&self) -> Range<usize> {
        self.column..self.column + self.columns
    }

    /// Its bytes in scratch memory. Spare columns are cleared, as they are multiplied too and denormals would be slow.
    fn room_in<'a>(&self, packed: &'a mut [u8]) -> &'a mut [u8] {
        if self.columns < self.microkernel.nr {
            packed[self.offset..][..self.bytes].fill(0);
        }
        &mut packed[self.offset..]
    }
}

pub struct Layout {
    panels: Vec<Panel>,
    shape: RhsShape,
    format: PackedFormat,
    /// `k` in whole blocks.
    padded_k: usize,
    /// The columns of the narrowest microkernel.
    least_nr: usize,
    bytes: usize,
    /// A matrix unit that reads these panels too.
    pub unit: Option<UnitUse>,
}

impl Layout {
    pub fn new(kernels: &dyn Kernels, precision: Precision, shape: RhsShape) -> Self {
        let microkernels = match precision {
            Precision::F32 => kernels.f32_microkernels(),
            Precision::F16 => kernels.halves().expect(NO_HALVES).microkernels(),
            Precision::Bf16 => kernels.bf16_microkernels(),
            Precision::I8 => kernels.i8_microkernels(),
            Precision::CorrectedI8 => kernels.saturating_microkernels(),
        };
        let unit = kernels.matrix_unit().and_then(|MatrixUnit { f32, i8, is_forced }| match precision {
            Precision::F32 => Some(UnitUse { kernel: f32, is_forced }),
            Precision::I8 => Some(UnitUse { kernel: i8, is_forced }),
            _ => None,
        });
        Self { unit, ..Self::for_microkernels(microkernels, shape) }
    }

    pub(super) fn for_microkernels(microkernels: &[Microkernel], shape: RhsShape) -> Self {
        let narrowest = microkernels.iter().min_by_key(|kernel| kernel.nr).expect("the precision has microkernels");
        let Microkernel { nr: least_nr, format, .. } = *narrowest;
        assert!(shape.segments > 0 && (shape.n >= least_nr || least_nr <= MAX_LANES));
        let padded_k = shape.k.next_multiple_of(format.k_block());
        let (mut panels, mut done, mut offset) = (Vec::new(), 0, 0);
        while done < shape.n {
            // One that finishes the matrix, exactly or with an overlap, or else the preferred one.
            let exact =
                microkernels.iter().find(|kernel| (kernel.least_columns..=kernel.nr).contains(&(shape.n - done)));
            let left = (shape.n - done).next_multiple_of(least_nr);
            let mut fitting = microkernels.iter().filter(|kernel| kernel.nr <= left.min(shape.n));
            let overlapping = fitting.clone().find(|kernel| kernel.nr == left);
            let microkernel = *exact.or(overlapping).or(fitting.next()).unwrap_or(narrowest);
            let columns = microkernel.nr.min(if exact.is_some() { shape.n - done } else { shape.n });
            done = shape.n.min(done + columns);
            let bytes = aligned(format.bytes(microkernel.nr * shape.segments * padded_k));
            panels.push(Panel {
                microkernel,
                number: panels.len(),
                column: done - columns,
                columns,
                offset,
                bytes,
                alike: 1,
            });
            offset += bytes;
        }
        let continues = |a: &Panel, b: &Panel| {
            a.columns == b.columns && a.column + a.columns == b.column && !a.microkernel.saturates
        };
        for run in panels.chunk_by_mut(continues) {
            run.iter_mut().rev().zip(1..).for_each(|(panel, alike)| panel.alike = alike);
        }
        Self { panels, shape, format, padded_k, least_nr, bytes: offset, unit: None }
    }

    /// Whether its microkernels have [paired](Microkernel::with_paired) loops that are not in use.
    pub fn has_unused_paired_loops(&self) -> bool {
        self.panels.iter().any(|panel| panel.microkernel.paired.is_some())
    }

    /// Takes those loops. Every column must [suit](suits_pairing) them.
    pub fn pair(&mut self) {
        for Panel { microkernel, .. } in &mut self.panels {
            microkernel.entry = microkernel.paired.take().unwrap_or(microkernel.entry);
        }
    }

    pub fn shape(&self) -> RhsShape {
        self.shape
    }

    pub fn format(&self) -> PackedFormat {
        self.format
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn padded_k(&self) -> usize {
        self.padded_k
    }

    pub(super) fn least_nr(&self) -> usize {
        self.least_nr
    }

    pub(super) fn panel_nr(&self, panel: usize) -> usize {
        self.panels[panel].microkernel.nr
    }

    /// The inputs past the end of a segment that are read, and multiplied by zero.
    pub fn overread(&self) -> usize {
        self.padded_k - self.shape.k
    }

    pub fn most_parts(&self) -> usize {
        (self.panels.len() / 2).max(1)
    }

    /// A rough count of cycles for each result.
    pub fn cycles(&self) -> f32 {
        /// The bias and the epilogue cost about as much as this many multiply-adds.
        const EPILOGUE: usize = 6;
        let vectors_per_cycle = if self.format.is_integer() { 3 } else { 2 };
        (self.shape.segments * self.padded_k + EPILOGUE) as f32 / (self.least_nr * vectors_per_cycle) as f32
    }

    /// The columns of each panel.
    pub fn spans(&self) -> impl Iterator<Item = Range<usize>> {
        self.panels.iter().map(Panel::span)
    }

    /// The panels that a part computes. No two parts share a column.
    pub(super) fn panels_of(&self, part: Part) -> &[Panel] {
        if part == Part::WHOLE {
            return &self.panels;
        }
        // The last panel may overlap the one before it, so they stay together.
        let count = self.panels.len();
        let boundary = |index: usize| {
            if index == part.count { count } else { (count * index / part.count).min(count.saturating_sub(2)) }
        };
        &self.panels[boundary(part.index)..boundary(part.index + 1)]
    }

    /// Packs one panel from its columns, one after the other. Padding is left as it is, and must be zero.
    pub fn pack_panel(&self, packed: &mut [u8], panel: usize, columns: &[u8]) {
        let Panel { microkernel: Microkernel { nr, .. }, offset, .. } = self.panels[panel];
        let interleave = match self.format.bytes(self.format.k_block()) {
            1 => interleave::<1>,
            2 => interleave::<2>,
            4 => interleave::<4>,
            _ => interleave::<8>,
        };
        let bytes = self.format.bytes(self.shape.k);
        let stride = self.shape.segments * bytes;
        let count = columns.len() / stride;
        let segments = packed[offset..].chunks_mut(self.format.bytes(self.padded_k * nr)).take(self.shape.segments);
        for (segment, to) in segments.enumerate() {
            for first in (0..count).step_by(4) {
                // Spare columns are never stored, so they may hold anything.
                let four = [0, 1, 2, 3]
                    .map(|next| &columns[(first + next).min(count - 1) * stride + segment * bytes..][..bytes]);
                interleave(four, to, first, nr);
            }
        }
    }

    /// Packs a whole `f32` matrix whose rows lie `stride` apart.
    pub fn pack_rows(&self, part: Part, packed: &mut [u8], matrix: &[f32], stride: usize) {
        assert!(self.format == PackedFormat::F32);
        for panel in self.panels_of(part) {
            let (span, starts) = (panel.span(), (0..self.shape.k).map(|row| 4 * row * stride));
            let (input, output) = (cast_slice(&matrix[span.start..]), panel.room_in(packed));
            copy_pieces(input, starts, 4 * span.len(), output, 4 * panel.microkernel.nr);
        }
    }

    /// The same for one whose columns do.
    pub fn pack_columns(&self, kernels: &dyn Kernels, part: Part, packed: &mut [u8], matrix: &[f32], stride: usize) {
        assert!(self.format == PackedFormat::F32);
        for panel in self.panels_of(part) {
            let (span, k, nr) = (panel.span(), self.shape.k, panel.microkernel.nr);
            let (columns, output) = (&matrix[span.start * stride..], panel.room_in(packed));
            if 4 * span.len().min(k) < TILE_BYTES {
                let floats: &mut [f32] = cast_slice_mut(output);
                (0..span.len() * k).for_each(|at| floats[at % k * nr + at / k] = columns[at / k * stride + at % k]);
                continue;
            }
            let (input, [input_stride, output_stride]) = (cast_slice(columns), [4 * stride, 4 * nr]);
            let rows = span.len();
            kernels.transpose(Transposition {
                element_size: 4,
                rows,
                columns: k,
                input,
                input_stride,
                output,
                output_stride,
            });
        }
    }
}

/// Whether the sums of a [paired](Microkernel::with_paired) loop fit 16 bits for this column, whatever the inputs.
pub fn suits_pairing(column: &[i8]) -> bool {
    let pairs = column.iter().zip(column.iter().skip(2));
    pairs.fold(true, |suits, (&first, &second)| suits & (first.max(second) > i8::MIN))
}

/// Writes four columns, in blocks of `BLOCK` bytes, into a panel that is `nr` columns wide.
fn interleave<const BLOCK: usize>(columns: [&[u8]; 4], panel: &mut [u8], first: usize, nr: usize) {
    let [a, b, c, d] = columns.map(|column| column.as_chunks::<BLOCK>().0);
    let slots = panel.as_chunks_mut::<BLOCK>().0;
    for (row, (((&a, &b), &c), &d)) in slots.chunks_exact_mut(nr).zip(a.iter().zip(b).zip(c).zip(d)) {
        row[first..][..4].copy_from_slice(&[a, b, c, d]);
    }
    for (next, rest) in
        columns.map(|column| column.as_chunks::<BLOCK>().1).into_iter().enumerate().filter(|(_, rest)| !rest.is_empty())
    {
        slots[a.len() * nr + first + next][..rest.len()].copy_from_slice(rest);
    }
}
