//! Times a matrix unit against the vector microkernels, once for each class of shapes that a model brings.
//!
//! Which of the two is faster differs from chip to chip, and no feature flag tells.

use std::hint::black_box;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use bytemuck::cast_slice;

use super::unit::{UnitKernel, UnitUse};
use super::{Epilogue, Layout, Lhs, Offsets, Rhs, RhsShape, gemm};
use crate::Requantization;
use crate::element::{ElementType, Elements};
use crate::task::Target;

/// The N and the K that are timed. A GEMM counts as the largest that it reaches, which understates the unit's lead.
const SIZES: [usize; 3] = [16, 64, 256];
/// The first round fills the caches and wakes the unit.
const ROUNDS: usize = 3;
/// A smaller lead may be noise.
const LEAST_SPEEDUP: f32 = 1.1;

/// For each N and K of those that are timed, the unit's time for a block of rows over that of the vectors.
#[derive(Default)]
pub struct Trials([[OnceLock<f32>; SIZES.len()]; SIZES.len()]);

impl Trials {
    /// None has been made.
    pub const fn new() -> Self {
        Self([const { [const { OnceLock::new() }; SIZES.len()] }; SIZES.len()])
    }
}

impl UnitKernel {
    /// Whether a GEMM of M, N and K is faster on the unit, which takes as long for part of a block as for all of it.
    pub(super) fn wins(&'static self, [m, n, k]: [usize; 3], block_rows: usize) -> bool {
        let class = |size: usize| SIZES.iter().rposition(|&least| least <= size);
        let (Some(n), Some(k)) = (class(n), class(k)) else { return false };
        if 4 * m < block_rows {
            return false;
        }
        let ratio = self.trials.0[n][k].get_or_init(|| self.time(block_rows, RhsShape::plain(SIZES[n], SIZES[k])));
        pays(*ratio, m, block_rows)
    }

    #[cold]
    fn time(&'static self, m: usize, shape: RhsShape) -> f32 {
        let RhsShape { n, k, .. } = shape;
        let mut layout = Layout::for_microkernels(self.vector_kernels, shape);
        let input_type = layout.format().input_type();
        // Zeros take as long as any other numbers, and serve as every operand.
        let zeros = vec![0i32; (m * k).max(layout.bytes() / 4)];
        let mut results = vec![0u32; m * n];
        let starts = Offsets::evenly(input_type, m, k);
        let lhs = Lhs::rows(Elements::new(input_type, cast_slice(&zeros)), &starts, m);
        let epilogue = if input_type == ElementType::F32 {
            Epilogue::PLAIN
        } else {
            let requantization = Requantization { zero_point: 0, min: i8::MIN, max: i8::MAX };
            Epilogue::Requantize { biases: &zeros, zero_point_terms: None, scales: &zeros, requantization }
        };
        let mut fastest = [Duration::MAX; 2];
        for round in 0..2 * ROUNDS {
            layout.unit = (round % 2 == 1).then_some(UnitUse { kernel: self, is_forced: true });
            let target = Target::new(input_type, bytemuck::cast_slice_mut(&mut results));
            let start = Instant::now();
            gemm(lhs, Rhs::plain(&layout, cast_slice(&zeros)), epilogue, target, n);
            black_box(&results);
            fastest[round % 2] = fastest[round % 2].min(start.elapsed());
        }
        let ratio = fastest[1].div_duration_f32(fastest[0]);
        tracing::debug!(m, n, k, ?input_type, ratio, "timed the matrix unit");
        ratio
    }
}

/// A clock that is too coarse gives a ratio of 0, infinity or NaN, and then the unit never wins.
fn pays(ratio: f32, m: usize, block_rows: usize) -> bool {
    ratio > 0.0 && LEAST_SPEEDUP * ratio * (m.next_multiple_of(block_rows) as f32) < m as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unit_must_win_clearly_and_with_its_unused_rows() {
        assert!(pays(0.9, 32, 32) && !pays(0.95, 32, 32));
        assert!(pays(0.5, 64, 32) && !pays(0.5, 33, 32));
        assert!([0.0, f32::INFINITY, f32::NAN].iter().all(|&ratio| !pays(ratio, 32, 32)));
    }
}
