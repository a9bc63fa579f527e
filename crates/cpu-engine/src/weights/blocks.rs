//! Packs weights that are quantized in blocks, at their own size.

use bytemuck::cast_slice_mut;
use ulna_core::{Error, Tensor};

use crate::gemm::PackedBlocks;
use crate::kernels::blocks::{BlockFormat, CHUNK};
use crate::memory::Allocator;

/// The constant operands of a [`BlockFullyConnected`](ulna_core::layers::BlockFullyConnected).
#[derive(Clone, Copy)]
pub struct BlockWeights<'a> {
    pub bits: usize,
    pub signed: bool,
    pub weights: &'a Tensor,
    pub scales: &'a Tensor,
    pub zero_points: Option<&'a Tensor>,
}

impl BlockWeights<'_> {
    pub fn block_size(self) -> usize {
        self.weights.shape()[2] * 8 / self.bits
    }

    pub(super) fn pack(self, lanes: usize, allocator: &mut Allocator) -> Result<PackedBlocks, Error> {
        let [n, blocks, block_bytes] = self.weights.shape().around(1);
        let (digits, has_zero_points) = (self.bits.div_ceil(4), self.zero_points.is_some() || self.bits != 4);
        let (chunks_per_block, chunk_len) = (self.block_size().div_ceil(CHUNK), self.block_size().min(CHUNK));
        let format = BlockFormat { blocks, chunks_per_block, chunk_len, digits, has_zero_points };
        let mut packed = allocator.take(4 * format.vectors_per_panel() * n.next_multiple_of(lanes))?;
        let (words, scales): (&mut [u32], _) = (cast_slice_mut(&mut packed), self.scales.to_f32());
        let (zero_points, middle) = (self.zero_points.map(Tensor::to_f32), (1 << (self.bits - 1)) as f32);
        let shift = if self.signed { middle } else { 0.0 };
        for (index, bytes) in self.weights.bytes().chunks_exact(block_bytes).enumerate() {
            let (column, block) = (index / blocks, index % blocks);
            let zero_point = zero_points.as_ref().map_or(middle, |all| all[index] + shift);
            for digit in 0..digits {
                let vector =
                    column / lanes * format.vectors_per_panel() + (digit * blocks + block) * format.vectors_per_block();
                let header = if digit == 0 { [scales[index], zero_point] } else { [16.0 * scales[index], 0.0] };
                let header = header.into_iter().take(format.header()).map(f32::to_bits);
                let nibbles = bytes.chunks_exact(self.bits).map(|eight| self.word(eight, digit));
                let slots = words[vector * lanes + column % lanes..].iter_mut().step_by(lanes);
                slots.zip(header.chain(nibbles)).for_each(|(slot, word)| *slot = word);
            }
        }
        Ok(PackedBlocks { format, n, packed })
    }

    /// Four bits of each of eight weights: the first four in the low halves of the bytes, and the rest in the high ones.
    fn word(self, bytes: &[u8], digit: usize) -> u32 {
        let gather = |all: u64, bits: usize| {
            (0..8).fold(0, |nibbles, at| nibbles | ((all >> (at * bits)) as u32 & ((1 << bits.min(4)) - 1)) << (4 * at))
        };
        let (nibbles, sign_bits) = match *bytes {
            [a, b] => (gather(u16::from_le_bytes([a, b]).into(), 2), 0x2222_2222),
            [a, b, c, d] => (u32::from_le_bytes([a, b, c, d]), 0x8888_8888),
            _ => (gather(bytemuck::pod_read_unaligned::<u64>(bytes) >> (4 * digit), 8), 0x8888_8888 * digit as u32),
        };
        let unsigned = if self.signed { nibbles ^ sign_bits } else { nibbles };
        let spread = |four: u32| {
            let pairs = (four | four << 8) & 0x00ff_00ff;
            (pairs | pairs << 4) & 0x0f0f_0f0f
        };
        spread(unsigned & 0xffff) | spread(unsigned >> 16) << 4
    }
}
