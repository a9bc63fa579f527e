//! The three tiers of instructions, which differ only in how they multiply 8-bit numbers.

mod blocks;
mod bytes;
mod dot;
mod float;
mod float_taps;
mod half;
mod lanes;
mod matrix;
mod narrow;
mod prompt;
mod setting;
mod sme;
mod vectors;
mod widening;

use std::arch::aarch64::int32x4_t;
use std::arch::is_aarch64_feature_detected;
use std::marker::PhantomData;

use ulna_cpu_engine::{
    BlockKernel, DepthwiseKernel, HalfKernels, IntegerGemm, Isa, Kernels, MatrixUnit, Microkernel, Prefetch, Processor,
    Scalar,
};

use self::bytes::{ByteTaps, Bytes};
use self::dot::{DotProduct, DotTaps};
use self::matrix::I8mm;
pub use self::setting::SmeSetting;
use self::widening::WideningTaps;

/// Proof that the processor has a tier's instructions.
#[derive(Clone, Copy)]
pub struct Vectors<T> {
    /// Whether to use the tiles that are scheduled for cores which issue in order.
    in_order: bool,
    tier: PhantomData<T>,
}

/// What every AArch64 processor has.
type Plain = Vectors<Bytes>;

/// The kernels of the best tier that the processor has, scheduled for one kind of core.
pub fn kernels(in_order: bool) -> &'static dyn Kernels {
    fn of<T: Tier>(in_order: bool) -> &'static dyn Kernels {
        if in_order {
            &Vectors::<T> { in_order: true, tier: PhantomData }
        } else {
            &Vectors::<T> { in_order: false, tier: PhantomData }
        }
    }
    match (is_aarch64_feature_detected!("dotprod"), is_aarch64_feature_detected!("i8mm")) {
        (true, true) => of::<I8mm>(in_order),
        (true, false) => of::<DotProduct<false>>(in_order),
        (false, _) => of::<Bytes>(in_order),
    }
}

pub type Accumulators<const ROWS: usize, const VECTORS: usize> = [[int32x4_t; VECTORS]; ROWS];

/// What [`Isa`] and [`IntegerGemm`] leave to each tier. The functions need the tier's instructions.
///
/// # Safety
/// As for [`IntegerGemm`]. A tier whose `K_BLOCK` is 4 or more has `sdot`, and with 8 it has `smmla`.
pub unsafe trait Tier: Copy + Send + Sync + 'static {
    const NAME: &'static str;
    const K_BLOCK: usize;
    /// Its twin that is scheduled for cores which issue in order.
    type InOrder: Tier;
    type Input: Scalar;
    /// See [`Isa::integer_gain`].
    const GAIN: f32 = Self::K_BLOCK as f32;
    const MICROKERNELS: &[Microkernel] = &[
        // A widened value must be in one of the first sixteen registers, which leaves no room for six rows.
        if size_of::<Self::Input>() == 2 {
            Microkernel::integer::<Vectors<Self>, Vectors<Self>, 4, 4>()
        } else {
            Microkernel::integer::<Vectors<Self>, Vectors<Self>, 6, 4>()
        },
        Microkernel::integer::<Vectors<Self>, Vectors<Self>, 8, 2>(),
        Microkernel::integer::<Vectors<Self>, Vectors<Self>, 8, 1>(),
    ];

    unsafe fn vectorize<R>(code: impl FnOnce() -> R) -> R;

    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        acc: &mut Accumulators<ROWS, VECTORS>,
        rows: [*const Self::Input; ROWS],
        weights: *const i8,
        k: usize,
    ) -> *const i8;

    #[inline(always)]
    fn swizzle<const ROWS: usize, const VECTORS: usize>(_sums: &mut Accumulators<ROWS, VECTORS>) {}
}

// SAFETY: `kernels` detects the tier, `half` detects `fp16`, and a twin for in-order cores needs no more than its tier.
unsafe impl<T: Tier> Isa for Vectors<T> {
    type Base = Plain;

    fn base(self) -> Plain {
        Vectors { in_order: self.in_order, tier: PhantomData }
    }

    fn name(self) -> &'static str {
        T::NAME
    }

    fn f32_microkernels(self) -> &'static [Microkernel] {
        match (self.in_order, T::K_BLOCK) {
            (false, _) => float::OUT_OF_ORDER,
            (true, ..4) => float::IN_TURNS,
            (true, _) => float::IN_ORDER,
        }
    }

    fn halves(self) -> Option<&'static dyn HalfKernels> {
        half::kernels()
    }

    fn matrix_unit(self) -> Option<MatrixUnit> {
        let setting = SmeSetting::get().ok()?;
        let is_usable = T::K_BLOCK == I8mm::K_BLOCK && setting != SmeSetting::Off && Processor::get().has_sme;
        is_usable.then_some(MatrixUnit { f32: &sme::F32, i8: &sme::I8, is_forced: setting == SmeSetting::On })
    }

    fn bf16_microkernels(self) -> &'static [Microkernel] {
        narrow::BF16_MICROKERNELS
    }

    fn block_kernels(self) -> &'static [BlockKernel] {
        match T::K_BLOCK {
            8 => blocks::WITH_I8MM,
            4 => blocks::WITH_DOT,
            _ => blocks::PLAIN,
        }
    }

    fn i8_microkernels(self) -> &'static [Microkernel] {
        if self.in_order { T::InOrder::MICROKERNELS } else { T::MICROKERNELS }
    }

    fn i8_depthwise(self, zero_point: i32) -> DepthwiseKernel {
        // The tiers that have `sdot` share one copy of the loops.
        let with_dot = (T::K_BLOCK >= 4).then_some(Vectors::<DotProduct<false>> { in_order: false, tier: PhantomData });
        match (with_dot, zero_point) {
            (Some(proof), 0) => DepthwiseKernel::new::<_, DotTaps<false>>(proof),
            // The negated zero point must be a byte.
            (Some(proof), -127..) => DepthwiseKernel::new::<_, DotTaps<true>>(proof),
            _ => DepthwiseKernel::new::<_, WideningTaps>(self.base()),
        }
    }

    fn paired_depthwise(self, height: usize) -> Option<DepthwiseKernel> {
        if T::K_BLOCK >= 4 || self.in_order || height == 1 {
            None
        } else if height == 3 {
            Some(DepthwiseKernel::new::<_, ByteTaps<3>>(self.base()))
        } else {
            Some(DepthwiseKernel::new::<_, ByteTaps<2>>(self.base()))
        }
    }

    fn widened_depthwise(self) -> Option<DepthwiseKernel> {
        Some(DepthwiseKernel::new::<_, WideningTaps>(self.base()))
    }

    fn integer_gain(self) -> f32 {
        if self.in_order { T::InOrder::GAIN } else { T::GAIN }
    }
}

// SAFETY: `Tier` makes the same promise.
unsafe impl<T: Tier> IntegerGemm<Self> for Vectors<T> {
    const K_BLOCK: usize = T::K_BLOCK;
    type Input = T::Input;

    #[inline(always)]
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        _: Self,
        acc: &mut Accumulators<ROWS, VECTORS>,
        rows: [*const T::Input; ROWS],
        weights: *const i8,
        k: usize,
        _: &mut Prefetch,
    ) -> *const i8 {
        // SAFETY: the caller vouches for the instructions and the pointers.
        unsafe { T::multiply(acc, rows, weights, k) }
    }

    #[inline(always)]
    fn swizzle<const ROWS: usize, const VECTORS: usize>(acc: &mut Accumulators<ROWS, VECTORS>) {
        T::swizzle(acc);
    }
}
