//! The three tiers of instructions, which differ only in how they multiply 8-bit numbers.

mod dot;
mod float;
mod matrix;
mod vectors;
mod widening;

use std::arch::aarch64::{float32x4_t, int32x4_t};
use std::arch::is_aarch64_feature_detected;
use std::marker::PhantomData;

use ulna_cpu_engine::{Isa, Kernels, Prefetch, Taps, Tile};

/// Proof that the processor has a tier's instructions.
#[derive(Clone, Copy)]
pub struct Vectors<T>(PhantomData<T>);

pub fn best_kernels() -> &'static dyn Kernels {
    match (is_aarch64_feature_detected!("dotprod"), is_aarch64_feature_detected!("i8mm")) {
        (true, true) => &Vectors::<matrix::MatrixProduct>(PhantomData),
        (true, false) => &Vectors::<dot::DotProduct>(PhantomData),
        (false, _) => &Vectors::<widening::Widening>(PhantomData),
    }
}

pub type Sums<const ROWS: usize, const VECTORS: usize> = [[int32x4_t; VECTORS]; ROWS];

/// What [`Isa`] leaves to each tier; see there. The functions need the tier's instructions.
pub trait Tier: Copy + Send + Sync + 'static {
    const NAME: &'static str;
    const DEPTH_STEP: usize;
    type Input: Copy;
    type Taps: Taps<Vectors<Self>, Element = i8>;

    unsafe fn vectorize<R>(code: impl FnOnce() -> R) -> R;

    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        sums: &mut Sums<ROWS, VECTORS>,
        rows: [*const Self::Input; ROWS],
        weights: *const i8,
        depth: usize,
    ) -> *const i8;

    #[inline(always)]
    fn swizzle<const ROWS: usize, const VECTORS: usize>(_sums: &mut Sums<ROWS, VECTORS>) {}
}

impl<T: Tier> Isa for Vectors<T> {
    const NAME: &'static str = T::NAME;
    const FLOAT_TILES: &'static [Tile] = float::TILES;
    const INTEGER_TILES: &'static [Tile] =
        &[Tile::integer::<Self, 6, 4>(), Tile::integer::<Self, 8, 2>(), Tile::integer::<Self, 8, 1>()];
    const DEPTH_STEP: usize = T::DEPTH_STEP;
    type Input = T::Input;
    type IntegerTaps = T::Taps;
    type OffsetTaps = widening::WideningTaps;

    #[inline(always)]
    unsafe fn multiply_f32<const ROWS: usize, const VECTORS: usize>(
        self,
        sums: &mut [[float32x4_t; VECTORS]; ROWS],
        rows: [*const f32; ROWS],
        weights: *const f32,
        depth: usize,
        _: &mut Prefetch,
    ) -> *const f32 {
        // SAFETY: the caller vouches for the pointers.
        unsafe { float::multiply(sums, rows, weights, depth) }
    }

    #[inline(always)]
    unsafe fn multiply_i8<const ROWS: usize, const VECTORS: usize>(
        self,
        sums: &mut Sums<ROWS, VECTORS>,
        rows: [*const T::Input; ROWS],
        weights: *const i8,
        depth: usize,
        _: &mut Prefetch,
    ) -> *const i8 {
        // SAFETY: `self` proves the instructions, and the caller vouches for the pointers.
        unsafe { T::multiply(sums, rows, weights, depth) }
    }

    #[inline(always)]
    fn swizzle<const ROWS: usize, const VECTORS: usize>(self, sums: &mut Sums<ROWS, VECTORS>) {
        T::swizzle(sums);
    }
}

/// Runs the body for as long as `$count` more values of each row are left, with those values loaded.
macro_rules! for_steps {
    ($values:ident = $load:expr, $count:literal of $rows:ident from $done:ident to $depth:ident => $body:block) => {
        let size = size_of_val(&*$rows[0]);
        while $done < $depth / $count * $count * size {
            let mut $values = [$load($rows[0].byte_add($done)); ROWS];
            for row in 1..ROWS {
                $values[row] = $load($rows[row].byte_add($done));
            }
            $done = ulna_cpu_engine::opaque($done + $count * size);
            $body
        }
    };
}
use for_steps;
