use bytemuck::{Zeroable, cast_slice_mut};
use fastrand::Rng;
use half::f16;
use half::slice::HalfFloatSliceExt;
use ulna_core::layers::Clamp;

use super::{bytes, floats};
use crate::Kernels;
use crate::gemm::PackedBlocks;
use crate::kernels::blocks::{BlockFormat, PANEL_VECTORS, QuantizedChunk};
use crate::memory::Allocator;
use crate::task::Target;

/// With weights in blocks, a row gives the same bits among any number of others as it does alone.
pub fn prompt_tiles(kernels: &'static dyn Kernels) {
    let mut random = Rng::with_seed(12);
    for &kernel in kernels.block_kernels() {
        for (rows, blocks, block_size) in [(8, 1, 32), (11, 35, 32), (64, 2, 64), (13, 23, 96)] {
            let has_zero_points = kernel.bits == 4 && rows % 2 == 1;
            let format = BlockFormat {
                kernel,
                blocks,
                block_size,
                has_zero_points,
                has_half_header: block_size > 32,
                centres_to_bytes: true,
            };
            let weights = random_panel(&mut random, format, kernels.lanes());
            let k = blocks * block_size;
            let mut input = floats(&mut random, rows * k);
            input[..k].fill(-1.0);
            (input[k + 9], input[3 * k - 1]) = (f32::NAN, f32::INFINITY);
            let together = multiply(kernels, &weights, &input, k);
            let alone = Vec::from_iter(input.chunks(k).flat_map(|row| multiply(kernels, &weights, row, k)));
            let bits =
                |results: &[f32]| Vec::from_iter(results.iter().map(|it| (!it.is_nan()).then_some(it.to_bits())));
            assert!(together[weights.n..3 * weights.n].iter().all(|result| result.is_nan()));
            assert_eq!(
                bits(&together),
                bits(&alone),
                "{rows} rows by {blocks} blocks of {block_size} in {} bits",
                kernel.bits
            );
        }
    }
}

fn random_panel(random: &mut Rng, format: BlockFormat, lanes: usize) -> PackedBlocks {
    let n = PANEL_VECTORS * lanes;
    let mut packed = Allocator::default().take(4 * lanes * format.vectors_per_panel()).expect("it is small");
    for block in packed.chunks_exact_mut(4 * lanes * format.vectors_per_block()) {
        let (header, weights) = block.split_at_mut(4 * lanes * format.header_vectors());
        let mut fields = floats(random, n);
        if format.has_zero_points {
            fields.extend((0..n).map(|_| f32::from(random.u8(..16))));
        }
        if format.has_half_header {
            cast_slice_mut::<_, f16>(header).convert_from_f32_slice(&fields);
        } else {
            cast_slice_mut(header).copy_from_slice(&fields);
        }
        let values = bytes(random, weights.len());
        cast_slice_mut(weights).copy_from_slice(&values);
    }
    PackedBlocks { format, lanes, n, is_gated: false, packed }
}

fn multiply(kernels: &dyn Kernels, weights: &PackedBlocks, input: &[f32], k: usize) -> Vec<f32> {
    let rows = input.len() / k;
    let mut chunks = vec![QuantizedChunk::zeroed(); rows * weights.format.chunks()];
    kernels.quantize_chunks(&weights.format, k, input, &mut chunks);
    let mut results = vec![f32::NAN; rows * weights.n];
    weights.multiply(&chunks, None, None, Clamp::NONE, Target::of(&mut results));
    results
}
