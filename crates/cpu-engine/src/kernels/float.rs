//! The kernels that exist for `f32` and, where the processor has that, for `f16`.

use std::marker::PhantomData;

use ulna_core::f16;
use ulna_core::layers::{BinaryOperation, Clamp};
use ulna_core::semantics::Blend;

use super::depthwise::DepthwiseKernel;
use super::gemm::Activation;
use super::pooling::{self, PoolingRow};
use super::{elementwise, resize};
use crate::{Floats, HalfIsa, MAX_LANES, Microkernel};

/// The kernels of some vectors. Only [`float_kernels`] and [`half_kernels`] make one, from a proof of those.
struct Loops<S>(PhantomData<S>);

impl<S: Floats> Loops<S> {
    fn proof(&self) -> S {
        const { assert!(S::LANES <= MAX_LANES) };
        // SAFETY: `self` was made from one.
        unsafe { S::assume() }
    }
}

pub fn float_kernels<S: Floats>(_proof: S) -> &'static dyn FloatKernels<S::Element> {
    &Loops::<S>(PhantomData)
}

/// The kernels of these vectors.
pub fn half_kernels<S: HalfIsa>(_proof: S) -> &'static dyn HalfKernels {
    &Loops::<S>(PhantomData)
}

/// Declares [`FloatKernels`], and implements it for all vectors.
macro_rules! float_kernels {
    ($s:ident: $S:ident, $T:ident; $(fn $name:ident($($argument:ident: $type:ty),*) = $body:expr;)*) => {
        /// Loops over floats of one type, with the type of their vectors erased.
        pub trait FloatKernels<$T>: Send + Sync {
            fn lanes(&self) -> usize;
            fn depthwise(&self) -> DepthwiseKernel;
            $(fn $name(&self, $($argument: $type),*);)*
        }

        impl<$T, $S: Floats<Element = $T>> FloatKernels<$T> for Loops<$S> {
            fn lanes(&self) -> usize {
                $S::LANES
            }

            fn depthwise(&self) -> DepthwiseKernel {
                self.proof().depthwise()
            }

            $(fn $name(&self, $($argument: $type),*) {
                let $s = self.proof();
                $s.vectorize(#[inline(always)] move || $body)
            })*
        }
    };
}

float_kernels! {
    s: S, T;
    fn activate(activation: Activation<f32>, input: &[T], output: &mut [T]) =
        elementwise::activate(s, activation, input, output);
    fn binary(operation: BinaryOperation, clamp: Clamp, a: &[T], b: &[T], output: &mut [T]) =
        elementwise::binary(s, operation, clamp, a, b, output);
    fn prelu(input: &[T], alpha: &[T], output: &mut [T]) = elementwise::prelu(s, input, alpha, output);
    fn max_pool(row: &PoolingRow<'_, T>, output: &mut [T]) = pooling::float::<S, true>(s, row, output);
    fn mean_pool(row: &PoolingRow<'_, T>, output: &mut [T]) = pooling::float::<S, false>(s, row, output);
    fn blend_pixels(blends: &[Blend], input: &[T], output: &mut [T]) = resize::blend_pixels(s, blends, input, output);
    fn blend_each(weights: &[T], a: &[T], b: &[T], output: &mut [T]) = resize::blend_each(s, weights, a, b, output);
    fn blend_rows(weight: f32, a: &[T], b: &[T], output: &mut [T]) = resize::blend_rows(s, weight, a, b, output);
}

/// A [`HalfIsa`] with its type erased.
///
/// # Safety
/// As for that, whose implementors have this trait through [`half_kernels`].
#[allow(missing_docs, reason = "each is described there")]
pub unsafe trait HalfKernels: FloatKernels<f16> {
    fn microkernels(&self) -> &'static [Microkernel];
    fn narrow(&self, input: &[f32], output: &mut [f16]);
    fn widen(&self, input: &[f16], output: &mut [f32]);
}

// SAFETY: `HalfIsa` makes the same promises.
unsafe impl<S: HalfIsa> HalfKernels for Loops<S> {
    fn microkernels(&self) -> &'static [Microkernel] {
        S::MICROKERNELS
    }

    fn narrow(&self, input: &[f32], output: &mut [f16]) {
        self.proof().narrow(input, output);
    }

    fn widen(&self, input: &[f16], output: &mut [f32]) {
        self.proof().widen(input, output);
    }
}
