//! The two passes of bilinear resizing.

use super::{for_vectors, read, write};
use crate::Simd;
use ulna_core::semantics::Blend;

/// Makes one output pixel for each blend of two input pixels, which are at least one vector.
#[inline(always)]
pub fn blend_pixels<S: Simd>(s: S, blends: &[Blend], input: &[f32], output: &mut [f32]) {
    let channels = output.len() / blends.len();
    for (blend, pixel) in blends.iter().zip(output.chunks_exact_mut(channels)) {
        let a = &input[blend.first * channels..][..channels];
        let b = &input[blend.second * channels..][..channels];
        for_vectors!(at in channels, S::LANES => {
            let start = read(s, &a[at..]);
            write(s, &mut pixel[at..], s.mul_add(s.sub(read(s, &b[at..]), start), s.splat(blend.weight), start));
        });
    }
}

#[inline(always)]
pub fn blend_rows(weight: f32, a: &[f32], b: &[f32], output: &mut [f32]) {
    for (result, (&a, &b)) in output.iter_mut().zip(a.iter().zip(b)) {
        *result = (b - a).mul_add(weight, a);
    }
}

#[inline(always)]
pub fn blend_each(weights: &[f32], a: &[f32], b: &[f32], output: &mut [f32]) {
    for ((result, &weight), (&a, &b)) in output.iter_mut().zip(weights).zip(a.iter().zip(b)) {
        *result = (b - a).mul_add(weight, a);
    }
}
