//! What becomes of the accumulators of a GEMM with weights in blocks.

use ulna_core::layers::Clamp;

use super::PANEL_VECTORS;
use crate::kernels::math;
use crate::{MAX_LANES, Simd};

/// The activation of a gated linear unit, `activation(x · gate) * (x · up)`.
#[derive(Clone, Copy, PartialEq)]
pub enum Gate {
    Silu,
    Gelu,
    GeluTanH,
}

pub struct BlockEpilogue {
    /// With one, a panel's first vector is the gates of its second, and it gives one vector of results.
    pub gate: Option<Gate>,
    /// Null, or laid out as the results are.
    pub residual: *const f32,
    pub clamp: Clamp,
    pub output: *mut f32,
    /// The results from one row to the next.
    pub stride: usize,
    /// How many results of each row are stored.
    pub columns: usize,
}

/// Stores the results of some rows.
///
/// # Safety
/// The epilogue's addresses are valid for these rows.
#[inline(never)]
pub(super) unsafe fn store<S: Simd>(s: S, epilogue: &BlockEpilogue, rows: &[[S::Vector; PANEL_VECTORS]]) {
    s.vectorize(
        #[inline(always)]
        || {
            for (row, sums) in rows.iter().enumerate() {
                for vector in 0..epilogue.columns.div_ceil(S::LANES) {
                    let value = match epilogue.gate {
                        Some(gate) => s.mul(activate(s, gate, sums[0]), sums[1]),
                        None => sums[vector],
                    };
                    let column = vector * S::LANES;
                    let count = S::LANES.min(epilogue.columns - column);
                    // SAFETY: these are columns of one of the rows, for which the caller vouches.
                    unsafe { store_vector(s, epilogue, value, row * epilogue.stride + column, count) };
                }
            }
        },
    );
}

#[inline(always)]
fn activate<S: Simd>(s: S, gate: Gate, x: S::Vector) -> S::Vector {
    match gate {
        Gate::Silu => math::times_sigmoid(s, x, x),
        Gate::Gelu => math::gelu(s, x),
        Gate::GeluTanH => math::gelu_tanh(s, x),
    }
}

/// Finishes `count` results from position `at` on. Less than a vector goes by way of the stack.
#[inline(always)]
unsafe fn store_vector<S: Simd>(s: S, epilogue: &BlockEpilogue, mut value: S::Vector, at: usize, count: usize) {
    let &BlockEpilogue { residual, clamp, output, .. } = epilogue;
    // SAFETY: the caller vouches for those results and their residual.
    unsafe {
        if count == S::LANES {
            if !residual.is_null() {
                value = s.add(value, s.load(residual.add(at)));
            }
            s.store(output.add(at), s.clamp(value, clamp.min, clamp.max));
            return;
        }
        let mut spare = [0.0; MAX_LANES];
        if !residual.is_null() {
            spare.as_mut_ptr().copy_from_nonoverlapping(residual.add(at), count);
            value = s.add(value, s.load(spare.as_ptr()));
        }
        s.store(spare.as_mut_ptr(), s.clamp(value, clamp.min, clamp.max));
        output.add(at).copy_from_nonoverlapping(spare.as_ptr(), count);
    }
}
