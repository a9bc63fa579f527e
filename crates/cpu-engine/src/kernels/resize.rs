//! The two passes of bilinear resizing.

use ulna_core::semantics::Blend;

use super::elementwise::apply;
use super::for_vectors;
use crate::Floats;

#[inline(always)]
fn between<S: Floats>(s: S, a: S::Vector, b: S::Vector, weight: S::Vector) -> S::Vector {
    s.mul_add(s.sub(b, a), weight, a)
}

/// Makes one output pixel for each blend of two input pixels, which are at least one vector.
#[inline(always)]
pub fn blend_pixels<S: Floats>(s: S, blends: &[Blend], input: &[S::Element], output: &mut [S::Element]) {
    let channels = output.len() / blends.len();
    assert!(channels >= S::LANES);
    for (blend, pixel) in blends.iter().zip(output.chunks_exact_mut(channels)) {
        let a = &input[blend.first * channels..][..channels];
        let b = &input[blend.second * channels..][..channels];
        let weight = s.splat(blend.weight);
        for_vectors!(at in channels, S::LANES => {
            // SAFETY: all three pixels have that many channels.
            unsafe { s.store(pixel.as_mut_ptr().add(at), between(s, s.load(a.as_ptr().add(at)), s.load(b.as_ptr().add(at)), weight)) };
        });
    }
}

#[inline(always)]
pub fn blend_rows<S: Floats>(s: S, weight: f32, a: &[S::Element], b: &[S::Element], output: &mut [S::Element]) {
    apply!(s, [a = a, b = b] to output => between(s, a, b, s.splat(weight)));
}

#[inline(always)]
pub fn blend_each<S: Floats>(
    s: S,
    weights: &[S::Element],
    a: &[S::Element],
    b: &[S::Element],
    output: &mut [S::Element],
) {
    apply!(s, [a = a, b = b, weight = weights] to output => between(s, a, b, weight));
}
