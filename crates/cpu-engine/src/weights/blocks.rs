//! Packs weights that are quantized in blocks, at their own size.

use bytemuck::cast_slice_mut;
use half::slice::HalfFloatSliceExt;
use ulna_core::layers::BlockFullyConnected;
use ulna_core::{Error, NodeView, Tensor, f16};

use crate::gemm::PackedBlocks;
use crate::kernels::blocks::{BlockFormat, BlockKernel, PANEL_VECTORS};
use crate::memory::Allocator;
use crate::{Kernels, MAX_LANES, ROUNDER};

/// What must be the same for matrices that are packed as one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BlockEncoding {
    bits: usize,
    signed: bool,
    quantize_inputs: bool,
    blocks: usize,
    pub block_size: usize,
}

impl BlockEncoding {
    /// The first kernel that suits. Weights of two bits are packed in four.
    fn kernel(self, kernels: &dyn Kernels) -> BlockKernel {
        for kernel in kernels.block_kernels() {
            let may_take_bytes = self.quantize_inputs && self.block_size.is_multiple_of(kernel.chunk_len);
            if kernel.bits == self.bits.max(4) && (may_take_bytes || !kernel.has_byte_inputs()) {
                return *kernel;
            }
        }
        unreachable!("every instruction set has kernels for inputs of 16 bits")
    }

    /// What is added to a weight, and so to its zero point, as it is packed.
    fn shift(self, kernel: BlockKernel) -> f32 {
        let half_range = (1 << (self.bits - 1)) as f32;
        match (self.signed, kernel.is_signed) {
            (true, false) => half_range,
            (false, true) => -half_range,
            _ => 0.0,
        }
    }
}

/// The constant operands of a [`BlockFullyConnected`].
#[derive(Clone, Copy)]
pub struct BlockWeights<'a> {
    pub encoding: BlockEncoding,
    weights: &'a Tensor,
    scales: &'a Tensor,
    pub(super) zero_points: Option<&'a Tensor>,
}

impl<'a> BlockWeights<'a> {
    /// `None` if the weights or the scales are computed.
    pub fn of(node: NodeView<'a>, layer: &BlockFullyConnected) -> Option<Self> {
        let &BlockFullyConnected { bits, signed, quantize_inputs, .. } = layer;
        let weights = node.constant(1)?;
        let [_, blocks, block_bytes] = weights.shape().around(1);
        let encoding = BlockEncoding { bits, signed, quantize_inputs, blocks, block_size: block_bytes * 8 / bits };
        Some(Self { encoding, weights, scales: node.constant(2)?, zero_points: node.constant(3) })
    }

    pub fn columns(self) -> usize {
        self.weights.shape()[0]
    }

    pub(super) fn tensors(self) -> impl Iterator<Item = &'a Tensor> {
        [self.weights, self.scales].into_iter().chain(self.zero_points)
    }
}

/// Matrices of one encoding that multiply the same input.
#[derive(Clone, Copy)]
pub struct BlockMatrix<'a> {
    pub sources: &'a [BlockWeights<'a>],
    /// If so, there are two of one size, and each panel has a vector of each. If not, their columns follow each other.
    pub is_gated: bool,
}

impl BlockMatrix<'_> {
    pub(super) fn pack(self, kernels: &dyn Kernels, allocator: &mut Allocator) -> Result<PackedBlocks, Error> {
        let encoding = self.sources[0].encoding;
        let (kernel, lanes) = (encoding.kernel(kernels), kernels.lanes());
        let has_zero_points = encoding.bits != kernel.bits || self.sources.iter().any(|it| it.zero_points.is_some());
        let headers = Vec::from_iter(self.sources.iter().map(|&source| Header::new(source, kernel, has_zero_points)));
        let has_half_header = headers.iter().all(|header| fits_f16(&header.scales) && fits_f16(&header.zero_points));
        let BlockEncoding { blocks, block_size, .. } = encoding;
        let centres_to_bytes = headers.iter().all(|header| header.centres_to_bytes(kernel));
        let format = BlockFormat { kernel, blocks, block_size, has_zero_points, has_half_header, centres_to_bytes };

        let n =
            if self.is_gated { self.sources[0].columns() } else { self.sources.iter().map(|it| it.columns()).sum() };
        let width = PANEL_VECTORS * lanes;
        let panels = if self.is_gated { n.div_ceil(lanes) } else { n.div_ceil(width) };
        let panel_len = format.vectors_per_panel() * lanes;
        let mut packed = allocator.take(4 * panels * panel_len)?;
        for (panel, words) in cast_slice_mut(&mut packed).chunks_exact_mut(panel_len).enumerate() {
            let mut columns = Vec::with_capacity(width);
            for position in panel * width..(panel + 1) * width {
                let (source, index) = self.locate(position, lanes);
                columns.push(Column::new(self.sources[source], &headers[source], index));
            }
            for (block, words) in words.chunks_exact_mut(format.vectors_per_block() * lanes).enumerate() {
                let (header, weights) = words.split_at_mut(format.header_vectors() * lanes);
                pack_header(&format, &columns, block, header);
                pack_weights(encoding, kernel, &columns, block, weights);
            }
        }
        // A mapped file can now drop their pages.
        self.sources.iter().flat_map(|source| source.tensors()).for_each(Tensor::release);
        Ok(PackedBlocks { format, lanes, n, is_gated: self.is_gated, packed })
    }

    /// The source of a packed column, and its place there. The last panel is filled up with copies of the last column.
    fn locate(self, position: usize, lanes: usize) -> (usize, usize) {
        let (mut source, mut index) = (0, position);
        if self.is_gated {
            source = position / lanes % PANEL_VECTORS;
            index = position / lanes / PANEL_VECTORS * lanes + position % lanes;
        } else {
            while source + 1 < self.sources.len() && index >= self.sources[source].columns() {
                index -= self.sources[source].columns();
                source += 1;
            }
        }
        (source, index.min(self.sources[source].columns() - 1))
    }
}

/// One number for each block of a source.
struct Header {
    scales: Vec<f32>,
    /// Those of the weights as they are packed. It is empty if the format has none.
    zero_points: Vec<f32>,
}

impl Header {
    fn new(source: BlockWeights<'_>, kernel: BlockKernel, has_zero_points: bool) -> Self {
        let (encoding, scales) = (source.encoding, source.scales.to_f32());
        let middle = if encoding.signed { 0.0 } else { (1 << (encoding.bits - 1)) as f32 };
        let mut zero_points = match source.zero_points {
            Some(given) => given.to_f32(),
            None if has_zero_points => vec![middle; scales.len()],
            None => Vec::new(),
        };
        let shift = encoding.shift(kernel);
        zero_points.iter_mut().for_each(|zero_point| *zero_point += shift);
        Self { scales, zero_points }
    }

    /// See [`BlockFormat::centres_to_bytes`]. Without an early exit, the loop is vectorized.
    fn centres_to_bytes(&self, kernel: BlockKernel) -> bool {
        let is_nibble = |value: f32| (value.clamp(0.0, 15.0) + ROUNDER) - ROUNDER == value;
        self.zero_points.is_empty()
            || (kernel.bits == 4 && self.zero_points.iter().fold(true, |all, &zero_point| all & is_nibble(zero_point)))
    }
}

/// All blocks of one column.
struct Column<'a> {
    weights: &'a [u8],
    /// Its scales and its zero points.
    header: [&'a [f32]; 2],
}

impl<'a> Column<'a> {
    fn new(source: BlockWeights<'a>, header: &'a Header, index: usize) -> Self {
        let [_, blocks, block_bytes] = source.weights.shape().around(1);
        let range = index * blocks..(index + 1) * blocks;
        Self {
            weights: &source.weights.bytes()[range.start * block_bytes..range.end * block_bytes],
            header: [&header.scales[range.clone()], header.zero_points.get(range).unwrap_or_default()],
        }
    }
}

/// Whether all values are finite and lose nothing as `f16`, as the scales of a model that was trained in 16 bits do.
fn fits_f16(values: &[f32]) -> bool {
    const PIECE: usize = 256;
    let (mut halves, mut widened) = ([f16::ZERO; PIECE], [0.0; PIECE]);
    values.chunks(PIECE).all(|piece| {
        halves[..piece.len()].convert_from_f32_slice(piece);
        halves.convert_to_f32_slice(&mut widened);
        // The difference of two infinities is NaN. Without an early exit, the loop is vectorized.
        piece.iter().zip(&widened).fold(true, |fits, (value, widened)| fits & (value - widened == 0.0))
    })
}

fn pack_header(format: &BlockFormat, columns: &[Column<'_>], block: usize, header: &mut [u32]) {
    let values = &mut [0.0; PANEL_VECTORS * MAX_LANES][..columns.len()];
    for (field, words) in header.chunks_exact_mut(format.scale_vectors() * columns.len() / PANEL_VECTORS).enumerate() {
        for (value, column) in values.iter_mut().zip(columns) {
            *value = column.header[field][block];
        }
        if format.has_half_header {
            cast_slice_mut::<_, f16>(words).convert_from_f32_slice(values);
        } else {
            cast_slice_mut(words).copy_from_slice(values);
        }
    }
}

/// Transposes the words of one block.
fn pack_weights(encoding: BlockEncoding, kernel: BlockKernel, columns: &[Column<'_>], block: usize, words: &mut [u32]) {
    let block_bytes = encoding.block_size * encoding.bits / 8;
    let sign_bits = match encoding.bits {
        _ if encoding.signed == kernel.is_signed => 0,
        2 => 0x2222_2222,
        4 => 0x8888_8888,
        _ => 0x8080_8080,
    };
    for (position, column) in columns.iter().enumerate() {
        let bytes = &column.weights[block * block_bytes..][..block_bytes];
        if encoding.bits == 2 {
            for (word, &pair) in bytes.as_chunks().0.iter().enumerate() {
                words[word * columns.len() + position] = spread(u16::from_le_bytes(pair)) ^ sign_bits;
            }
        } else {
            for (word, &four) in bytes.as_chunks().0.iter().enumerate() {
                words[word * columns.len() + position] = u32::from_le_bytes(four) ^ sign_bits;
            }
        }
    }
}

/// Gives each of eight weights of two bits four.
fn spread(weights: u16) -> u32 {
    let bytes = (u32::from(weights) | u32::from(weights) << 8) & 0x00ff_00ff;
    let nibbles = (bytes | bytes << 4) & 0x0f0f_0f0f;
    (nibbles | nibbles << 2) & 0x3333_3333
}
