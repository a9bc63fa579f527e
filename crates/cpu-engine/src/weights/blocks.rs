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
        let format = BlockFormat { blocks, chunks_per_block: self.block_size() / CHUNK, digits, has_zero_points };
        let mut packed = allocator.take(4 * format.vectors_per_panel() * n.next_multiple_of(lanes))?;
        let (words, scales): (&mut [u32], _) = (cast_slice_mut(&mut packed), self.scales.to_f32());
        let zero_points = self.zero_points.map(Tensor::to_f32);
        for (index, bytes) in self.weights.bytes().chunks_exact(block_bytes).enumerate() {
            let (column, block) = (index / blocks, index % blocks);
            let zero_point = zero_points.as_ref().map_or((1 << (self.bits - 1)) as f32, |all| all[index]);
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
        let all = bytes.iter().rev().fold(0, |all, &byte| all << 8 | u64::from(byte)) >> (4 * digit);
        let mask = (1 << self.bits.min(4)) - 1;
        (0..8).fold(0, |word, at| word | ((all >> (at * self.bits) & mask) as u32) << (at % 4 * 8 + at / 4 * 4))
    }
}
