//! GEMMs on a matrix unit that several cores share, such as Arm's SME.
//!
//! The unit packs a block of rows, multiplies it with panels as the vector microkernels have them, and leaves the
//! accumulators in memory. A microkernel that only loads those then applies the epilogue. The unit adds the same terms in
//! the same order, so no result depends on whether it was used.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Panels;
use super::trial::Trials;
use crate::kernels::gemm::{Columns, EntryPoint, Microkernel, PanelCall};

/// The columns of the panels that a unit takes.
pub const UNIT_NR: usize = 16;
const MOST_BLOCK_ROWS: usize = 128;
/// The panels whose accumulators are in memory at a time.
const PANELS_AT_ONCE: usize = 16;
/// Bounds the memory of a packed block.
const MOST_WORDS: usize = 8192;

/// Where each row of a panel's accumulators begins.
static ROW_OFFSETS: [u32; MOST_BLOCK_ROWS] = {
    let (mut offsets, mut row) = ([0; MOST_BLOCK_ROWS], 0);
    while row < MOST_BLOCK_ROWS {
        offsets[row] = (4 * UNIT_NR * row) as u32;
        row += 1;
    }
    offsets
};

/// Asks for a block of rows to be transposed in words of 32 bits: the first word of each row, then the second, and so on.
pub struct PackCall<'a> {
    /// What the offsets count from.
    pub input: *const u8,
    /// The byte offset of each row. If they are fewer than a block, its other rows may hold anything.
    pub rows: &'a [u32],
    /// A row is made of segments at these byte offsets.
    pub segments: &'a [u32],
    /// Those of a segment.
    pub words: usize,
    /// Has room for all words of a whole block.
    pub packed: *mut u32,
}

/// Asks for a packed block to be multiplied with some panels.
pub struct UnitCall {
    /// The block.
    pub packed: *const u32,
    /// Those of a row.
    pub words: usize,
    /// The first panel.
    pub weights: *const u8,
    /// The bytes from one panel to the next.
    pub panel_stride: usize,
    /// At least one. `starts` and `accumulators` have room for an even number.
    pub panels: usize,
    /// What the accumulators of each column start at.
    pub starts: *const u32,
    /// Gets each panel's, row by row, for a whole block.
    pub accumulators: *mut u32,
}

/// A unit's loops for one format of weights. To call them, every address that the call describes must be valid.
pub struct UnitKernel {
    /// The rows of a block, if this thread can use the unit now.
    pub block_rows: fn() -> Option<usize>,
    /// Packs the left operand.
    pub pack: unsafe fn(&PackCall<'_>),
    /// Multiplies it.
    pub multiply: unsafe fn(&UnitCall),
    /// Has rows of accumulators for its inputs. Floats replace the biases, and integers are added to them.
    pub epilogue: Microkernel,
    /// The vector microkernels, whose panels it reads and which it must beat.
    pub vector_kernels: &'static [Microkernel],
    /// What has been timed so far.
    pub trials: Trials,
}

/// A processor's matrix unit.
#[derive(Clone, Copy)]
pub struct MatrixUnit {
    /// For the format of [`Isa::f32_microkernels`](crate::Isa::f32_microkernels).
    pub f32: &'static UnitKernel,
    /// For that of [`Isa::i8_microkernels`](crate::Isa::i8_microkernels).
    pub i8: &'static UnitKernel,
    /// Whether to use it wherever it can be, and not only where it wins.
    pub is_forced: bool,
}

/// What a [`Layout`](super::Layout) knows of the unit.
#[derive(Clone, Copy)]
pub struct UnitUse {
    pub kernel: &'static UnitKernel,
    pub is_forced: bool,
}

/// The unit's working memory. Only the worker that holds it uses the unit: a second would halve the first one's speed,
/// and does more on its own vectors.
static SCRATCH: Mutex<Vec<u32>> = Mutex::new(Vec::new());

impl Panels<'_> {
    /// The rows of a block and the working memory, if this GEMM is to use the unit.
    fn claim(&self, unit: UnitUse, panels: usize, words: usize) -> Option<(usize, MutexGuard<'static, Vec<u32>>)> {
        let block_rows = (unit.kernel.block_rows)().filter(|&rows| rows <= MOST_BLOCK_ROWS && words <= MOST_WORDS)?;
        if unit.is_forced {
            return Some((block_rows, SCRATCH.lock().unwrap_or_else(PoisonError::into_inner)));
        }
        let k = self.call.segments.len() * self.call.k;
        if !unit.kernel.wins([self.call.rows.len(), panels * UNIT_NR, k], block_rows) {
            return None;
        }
        Some((block_rows, SCRATCH.try_lock().ok()?))
    }

    /// Has the unit compute the first panels, if that pays, and gives their number.
    ///
    /// # Safety
    /// As for [`Self::run`].
    #[inline(never)]
    pub(super) unsafe fn run_on_unit<E: Columns>(
        &self,
        unit: UnitUse,
        entry: impl Fn(EntryPoint) -> unsafe fn(&PanelCall<'_, E>),
        epilogue: impl Fn(usize) -> E,
    ) -> usize {
        let PanelCall { input, rows, segments, k, weights, output, output_stride, .. } = self.call;
        let Some(first) = self.panels.first().filter(|panel| panel.columns == UNIT_NR) else { return 0 };
        let panels = &self.panels[..first.alike.min(self.panels.len())];
        let segment_words = k * self.layout.format().input_type().size() / 4;
        let words = segments.len() * segment_words;
        let Some((block_rows, mut scratch)) = self.claim(unit, panels.len(), words) else { return 0 };
        let panel_len = block_rows * UNIT_NR;
        let len = PANELS_AT_ONCE * panel_len + block_rows * words;
        if scratch.len() < len {
            scratch.resize(len, 0);
        }
        let (accumulators, packed) = scratch.split_at_mut(PANELS_AT_ONCE * panel_len);
        let (accumulators, packed) = (accumulators.as_mut_ptr(), packed.as_mut_ptr());
        let mut starts = [0; PANELS_AT_ONCE * UNIT_NR];
        for (index, rows) in rows.chunks(block_rows).enumerate() {
            let first_row = index * block_rows;
            // SAFETY: the scratch memory has room for a block and its accumulators. The caller vouches for the rest.
            unsafe {
                (unit.kernel.pack)(&PackCall { input, rows, segments, words: segment_words, packed });
                for group in panels.chunks(PANELS_AT_ONCE) {
                    if let Some(biases) = self.float_biases {
                        let biases = biases.cast::<u32>().add(group[0].column);
                        starts.as_mut_ptr().copy_from_nonoverlapping(biases, group.len() * UNIT_NR);
                    }
                    (unit.kernel.multiply)(&UnitCall {
                        packed,
                        words,
                        weights: weights.add(group[0].offset),
                        panel_stride: first.bytes,
                        panels: group.len(),
                        starts: starts.as_ptr(),
                        accumulators,
                    });
                    let mut call = self.call.with_epilogue(epilogue(first_row));
                    (call.rows, call.segments, call.columns) = (&ROW_OFFSETS[..rows.len()], &[0], UNIT_NR);
                    call.output = output.add(first_row * output_stride);
                    call.advance(group[0].column);
                    for panel in 0..group.len() {
                        call.input = accumulators.add(panel * panel_len).cast();
                        entry(unit.kernel.epilogue.entry)(&call);
                        call.advance(UNIT_NR);
                    }
                }
            }
        }
        panels.len()
    }
}
