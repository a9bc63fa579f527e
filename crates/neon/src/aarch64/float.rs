//! The float matrix product, which is the same in every tier.

use std::arch::aarch64::*;

use ulna_cpu_engine::{Tile, stepped};

use super::widening::Widening;
use super::{Vectors, for_steps};

type Plain = Vectors<Widening>;

pub const TILES: &[Tile] = &[Tile::float::<Plain, 6, 4>(), Tile::float::<Plain, 8, 2>(), Tile::float::<Plain, 8, 1>()];

#[inline(always)]
pub unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[float32x4_t; VECTORS]; ROWS],
    rows: [*const f32; ROWS],
    mut weights: *const f32,
    depth: usize,
) -> *const f32 {
    macro_rules! steps {
        ($values:ident, $($lane:literal)*) => {$(
            for vector in 0..VECTORS {
                let columns = vld1q_f32(weights);
                weights = weights.add(4);
                for row in 0..ROWS {
                    sums[row][vector] = vfmaq_laneq_f32::<$lane>(sums[row][vector], columns, $values[row]);
                }
            }
        )*};
    }
    // SAFETY: the caller vouches for `depth` values of each row, and for their weights.
    unsafe {
        let mut done = 0;
        for_steps!(values = vld1q_f32, 4 of rows from done to depth => {
            steps!(values, 0 1 2 3);
            weights = stepped(weights, 0);
        });
        for_steps!(values = vld1q_dup_f32, 1 of rows from done to depth => {
            steps!(values, 0);
            weights = stepped(weights, 0);
        });
    }
    weights
}
