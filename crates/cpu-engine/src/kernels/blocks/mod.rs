//! The microkernels for weights that are quantized in blocks.
//!
//! A panel is two vectors of columns, and is one stream of bytes, so that a GEMV reads memory front to back:
//!
//! ```text
//! │ scales │ zero points, if any │ word 0 of each column │ word 1 │ ... │ scales │ ...
//! └───────────────────────────── one block ─────────────────────────────┘
//! ```
//!
//! A *word* is 32 bits of one column's weights, in the order that the model has them in. K is cut into *chunks*, each of
//! which has 32 bytes of quantized inputs with a scale of their own: 32 inputs of 8 bits, or 16 of 16 bits. A kernel
//! unpacks a chunk's weights into registers, and takes all rows past them.

mod broadcast;
mod epilogue;
mod inputs;
mod prompt;
mod tiles;

pub use self::broadcast::{NibblePairs, broadcast_dot};
pub use self::epilogue::{BlockEpilogue, Gate};
pub use self::inputs::{QuantizedChunk, quantize_chunks};
use self::prompt::PromptKernel;
pub use self::prompt::{PROMPT_ROWS, PromptTile, TileInputs};
use crate::{BlockDot, Simd};

/// The vectors of columns in a panel.
pub const PANEL_VECTORS: usize = 2;
/// The most rows in one call. Their accumulators stay in the first-level cache.
pub const MOST_BLOCK_ROWS: usize = 64;
const CHUNK_BYTES: usize = 32;

/// How the weights of a panel are packed.
#[derive(Clone, Copy)]
pub struct BlockFormat {
    pub kernel: BlockKernel,
    pub blocks: usize,
    /// The weights of a block, without the padding that fills its last chunk.
    pub block_size: usize,
    pub has_zero_points: bool,
    /// Whether scales and zero points are `f16`, and not `f32`.
    pub has_half_header: bool,
    /// Whether each weight less its zero point is a whole number that fits a byte.
    pub centres_to_bytes: bool,
}

impl BlockFormat {
    pub fn chunks_per_block(&self) -> usize {
        self.block_size.div_ceil(self.kernel.chunk_len)
    }

    pub fn chunks(&self) -> usize {
        self.blocks * self.chunks_per_block()
    }

    /// The vectors that the scales of a block take, as do its zero points.
    pub fn scale_vectors(&self) -> usize {
        if self.has_half_header { PANEL_VECTORS / 2 } else { PANEL_VECTORS }
    }

    /// The vectors before the weights of a block.
    pub fn header_vectors(&self) -> usize {
        self.scale_vectors() * (1 + usize::from(self.has_zero_points))
    }

    pub fn vectors_per_block(&self) -> usize {
        let words = self.chunks_per_block() * self.kernel.chunk_len * self.kernel.bits / 32;
        self.header_vectors() + words * PANEL_VECTORS
    }

    pub fn vectors_per_panel(&self) -> usize {
        self.blocks * self.vectors_per_block()
    }
}

/// The arguments of a [`BlockKernel`]: some rows, and one panel.
pub struct BlockCall<'a> {
    pub format: &'a BlockFormat,
    pub weights: *const i32,
    /// The first chunk of each row, then the second of each, and so on.
    pub inputs: *const QuantizedChunk,
    /// At most [`MOST_BLOCK_ROWS`].
    pub rows: usize,
    pub epilogue: BlockEpilogue,
}

/// A microkernel, and the operands that it wants.
#[derive(Clone, Copy)]
pub struct BlockKernel {
    /// To call it, the processor must have its instructions, and every address that the call describes must be valid.
    pub(crate) entry: unsafe fn(&BlockCall<'_>),
    /// Those of a packed weight: 4 or 8.
    pub(crate) bits: usize,
    /// The inputs of a chunk.
    pub(crate) chunk_len: usize,
    /// Whether packed weights are in two's complement.
    pub(crate) is_signed: bool,
    /// For each of 16 bytes of a chunk, its position before the inputs were put in the order of the unpacked weights.
    input_order: [u8; 16],
    centres_first: bool,
    prompt: Option<PromptKernel>,
}

impl BlockKernel {
    /// The kernel around an inner loop, for weights of `BITS`. It keeps the weights of `VECTORS` vectors of columns in
    /// registers, up to eight for each, and multiplies `ROWS` rows at a time.
    pub const fn new<S: Simd, D: BlockDot<S>, const BITS: usize, const ROWS: usize, const VECTORS: usize>() -> Self {
        assert!(matches!(BITS, 4 | 8) && matches!(VECTORS, 1 | PANEL_VECTORS));
        assert!(BITS == 4 || size_of::<D::Input>() == 2 || D::TAKES_FULL_BYTES);
        Self {
            entry: tiles::panel::<S, D, BITS, ROWS, VECTORS>,
            bits: BITS,
            chunk_len: CHUNK_BYTES / size_of::<D::Input>(),
            is_signed: BITS == 8 && D::HAS_SIGNED_BYTES,
            input_order: inputs::order(size_of::<D::Input>(), 32 / BITS, D::WEIGHTS_PER_LANE),
            centres_first: D::CENTRES_FIRST,
            prompt: None,
        }
    }

    /// The same, with other tiles for many rows. `D` and `BITS` are those that it was made with.
    pub const fn with_prompt_tile<S: Simd, D: BlockDot<S>, P: PromptTile<S>, const BITS: usize>(self) -> Self {
        assert!(BITS == self.bits && self.has_byte_inputs() && self.centres_first);
        Self { prompt: Some(PromptKernel::new::<S, D, P, BITS>()), ..self }
    }

    /// Whether it quantizes inputs to 8 bits, and not to 16.
    pub(crate) const fn has_byte_inputs(&self) -> bool {
        self.chunk_len == CHUNK_BYTES
    }

    /// The zero point of packed weights that have none of their own.
    pub(crate) fn middle(&self) -> f32 {
        if self.is_signed { 0.0 } else { (1 << (self.bits - 1)) as f32 }
    }
}
