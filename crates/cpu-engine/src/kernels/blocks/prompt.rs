//! Many rows of 8-bit inputs, as a prompt has, in tiles that stay in registers.
//!
//! A span of a panel's chunks is unpacked into the first-level cache, less its zero points, and each tile of
//! [`PROMPT_ROWS`] rows then runs along that span. The results are the very bits that [`tiles`](super::tiles) gives.

use std::mem::MaybeUninit;

use bytemuck::cast_slice_mut;

use super::tiles::{load_columns, load_header};
use super::{BlockCall, BlockFormat, CHUNK_BYTES, PANEL_VECTORS, QuantizedChunk};
use crate::{BlockDot, Simd};

/// The rows of a tile.
pub const PROMPT_ROWS: usize = 4;
/// Fewer rows do not pay for the way through memory.
const LEAST_ROWS: usize = 2 * PROMPT_ROWS;
/// The chunks that are unpacked at a time.
const SPAN: usize = 32;

/// The room that one chunk of a tile's rows has.
pub type TileInputs = [[u8; 16]; PROMPT_ROWS * size_of::<QuantizedChunk>() / 16];

/// The inner loop for prompts.
///
/// # Safety
/// `multiply` reads one [`TileInputs`] for each of its columns, and nothing else.
pub unsafe trait PromptTile<S: Simd> {
    /// One chunk of a panel, as `multiply` reads it.
    type Columns;

    /// Takes the zero points, which are whole, off weights that are laid out as for [`BlockDot::dot`].
    fn columns(
        s: S,
        weights: &[[S::I32; 8]; PANEL_VECTORS],
        zero_points: [S::Vector; PANEL_VECTORS],
        scales: [S::Vector; PANEL_VECTORS],
    ) -> Self::Columns;

    /// Lays out one chunk of each row as `multiply` reads it.
    fn inputs(s: S, values: [[[u8; 16]; 2]; PROMPT_ROWS], scales: [f32; PROMPT_ROWS]) -> TileInputs;

    /// For each chunk in turn, `sum = (product * row's scale).mul_add(column's scale, sum)`.
    ///
    /// # Safety
    /// There are inputs for each chunk, `stride` bytes apart.
    unsafe fn multiply(
        s: S,
        columns: &[Self::Columns],
        inputs: *const TileInputs,
        stride: usize,
        sums: &mut [[S::Vector; PANEL_VECTORS]; PROMPT_ROWS],
    );
}

/// A [`PromptTile`] with its types erased. To call its functions, the processor must have its instructions.
#[derive(Clone, Copy)]
pub(crate) struct PromptKernel {
    pub(super) arrange: unsafe fn(&mut [QuantizedChunk], usize),
    /// Adds to the accumulators of all whole tiles, and needs the addresses of the call to be valid.
    pub(super) accumulate: unsafe fn(&BlockCall<'_>, *mut f32),
}

impl PromptKernel {
    pub(super) const fn new<S: Simd, D: BlockDot<S>, P: PromptTile<S>, const BITS: usize>() -> Self {
        assert!(size_of::<D::Input>() == 1 && D::WEIGHTS_PER_LANE == 4);
        Self { arrange: arrange::<S, P>, accumulate: accumulate::<S, D, P, BITS> }
    }
}

impl BlockFormat {
    /// The kernel for the whole tiles among so many rows, if it is to be used.
    pub(super) fn prompt_kernel(&self, rows: usize) -> Option<PromptKernel> {
        self.kernel.prompt.filter(|_| self.centres_to_bytes && rows >= LEAST_ROWS)
    }
}

/// Rearranges the quantized chunks of each whole tile where they lie.
unsafe fn arrange<S: Simd, P: PromptTile<S>>(chunks: &mut [QuantizedChunk], rows: usize) {
    // SAFETY: the caller vouches for the processor.
    let s = unsafe { S::assume() };
    for all_rows in chunks.chunks_exact_mut(rows) {
        for tile in all_rows.as_chunks_mut::<PROMPT_ROWS>().0 {
            // Tiles read no offset, so the scale must carry its NaN to the results.
            let scales = tile.map(|row| if row.offset.is_nan() { f32::NAN } else { row.scale });
            let inputs = P::inputs(s, tile.map(|row| row.values), scales);
            cast_slice_mut(tile).copy_from_slice(&inputs);
        }
    }
}

unsafe fn accumulate<S: Simd, D: BlockDot<S>, P: PromptTile<S>, const BITS: usize>(
    call: &BlockCall<'_>,
    sums: *mut f32,
) {
    let format = call.format;
    let chunk_words = CHUNK_BYTES * BITS / 32 * PANEL_VECTORS * S::LANES;
    let mut span = [const { MaybeUninit::<P::Columns>::uninit() }; SPAN];
    let (mut header, mut packed, mut left_in_block) = (call.weights, call.weights, 0);
    // SAFETY: the caller vouches for the processor and the addresses. A span is written before it is read.
    unsafe {
        let s = S::assume();
        for first in (0..format.chunks()).step_by(SPAN) {
            let span = &mut span[..SPAN.min(format.chunks() - first)];
            for slot in span.iter_mut() {
                if left_in_block == 0 {
                    (header, left_in_block) = (packed, format.chunks_per_block());
                    packed = packed.add(format.header_vectors() * S::LANES);
                }
                let columns = load_columns::<S, D, BITS, PANEL_VECTORS, false>(s, format, header, packed, 0);
                let mut zero_points = [s.splat(format.kernel.middle()); PANEL_VECTORS];
                if format.has_zero_points {
                    for (vector, zero_point) in zero_points.iter_mut().enumerate() {
                        *zero_point = load_header(s, format, header, PANEL_VECTORS + vector);
                    }
                }
                slot.write(P::columns(s, &columns.weights, zero_points, columns.scales));
                packed = packed.add(chunk_words);
                left_in_block -= 1;
            }
            for tile in 0..call.rows / PROMPT_ROWS {
                let inputs = call.inputs.add(first * call.rows + tile * PROMPT_ROWS).cast();
                let sums = &mut *sums.cast::<[[S::Vector; PANEL_VECTORS]; PROMPT_ROWS]>().add(tile);
                P::multiply(s, span.assume_init_ref(), inputs, call.rows * size_of::<QuantizedChunk>(), sums);
            }
        }
    }
}
