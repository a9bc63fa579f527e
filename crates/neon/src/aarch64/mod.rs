//! The three tiers of instructions, which differ only in how they multiply 8-bit numbers.

mod dot;
mod float;
mod half;
mod lanes;
mod matrix;
mod vectors;
mod widening;

use std::arch::aarch64::int32x4_t;
use std::arch::is_aarch64_feature_detected;
use std::marker::PhantomData;
use std::sync::LazyLock;

use ulna_cpu_engine::{IntegerProduct, Isa, Kernels, Prefetch, Taps, Tile};

use self::dot::DotProduct;
use self::matrix::MatrixProduct;
use self::widening::Widening;

/// Proof that the processor has a tier's instructions.
#[derive(Clone, Copy)]
pub struct Vectors<T> {
    /// Whether to use the tiles that are scheduled for cores which issue in order.
    in_order: bool,
    tier: PhantomData<T>,
}

/// What every AArch64 processor has.
type Plain = Vectors<Widening>;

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
        (true, true) => of::<MatrixProduct>(in_order),
        (true, false) => of::<DotProduct<false>>(in_order),
        (false, _) => of::<Widening>(in_order),
    }
}

/// Whether every core is one that issues in order: a Cortex-A35, A53, A55, A510 or A520. Where there are others too,
/// those do the work.
pub static ALL_CORES_IN_ORDER: LazyLock<bool> = LazyLock::new(|| {
    const PARTS: [&str; 5] = ["0xd04", "0xd03", "0xd05", "0xd46", "0xd80"];
    let description = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let mut parts = description.lines().filter(|line| line.starts_with("CPU part")).peekable();
    parts.peek().is_some() && parts.all(|line| PARTS.iter().any(|part| line.ends_with(part)))
});

pub type Sums<const ROWS: usize, const VECTORS: usize> = [[int32x4_t; VECTORS]; ROWS];

/// What [`Isa`] and [`IntegerProduct`] leave to each tier. The functions need the tier's instructions.
pub trait Tier: Copy + Send + Sync + 'static {
    const NAME: &'static str;
    const DEPTH_STEP: usize;
    /// Its twin that is scheduled for cores which issue in order.
    type InOrder: Tier;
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

impl<T: Tier> Vectors<T> {
    const INTEGER_TILES: &[Tile] = &[
        // A widened value must be in one of the first sixteen registers, which leaves no room for six rows.
        if size_of::<T::Input>() == 2 {
            Tile::integer::<Self, Self, 4, 4>()
        } else {
            Tile::integer::<Self, Self, 6, 4>()
        },
        Tile::integer::<Self, Self, 8, 2>(),
        Tile::integer::<Self, Self, 8, 1>(),
    ];
}

impl<T: Tier> Isa for Vectors<T> {
    type Base = Plain;
    type IntegerTaps = T::Taps;
    type OffsetTaps = widening::WideningTaps;

    fn base(self) -> Plain {
        Vectors { in_order: self.in_order, tier: PhantomData }
    }

    fn name(self) -> &'static str {
        T::NAME
    }

    fn float_tiles(self) -> &'static [Tile] {
        match (self.in_order, T::DEPTH_STEP) {
            (false, _) => float::OUT_OF_ORDER,
            (true, 1) => float::IN_TURNS,
            (true, _) => float::IN_ORDER,
        }
    }

    fn half_tiles(self) -> &'static [Tile] {
        if is_aarch64_feature_detected!("fp16") { half::TILES } else { &[] }
    }

    fn narrow(self, input: &[f32], output: &mut [ulna_core::f16]) {
        half::narrow(input, output);
    }

    fn integer_tiles(self) -> &'static [Tile] {
        if self.in_order { Vectors::<T::InOrder>::INTEGER_TILES } else { Self::INTEGER_TILES }
    }

    fn integer_gain(self) -> f32 {
        T::DEPTH_STEP as f32
    }
}

impl<T: Tier> IntegerProduct<Self> for Vectors<T> {
    const DEPTH_STEP: usize = T::DEPTH_STEP;
    type Input = T::Input;

    #[inline(always)]
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        _: Self,
        sums: &mut Sums<ROWS, VECTORS>,
        rows: [*const T::Input; ROWS],
        weights: *const i8,
        depth: usize,
        _: &mut Prefetch,
    ) -> *const i8 {
        // SAFETY: the caller vouches for the instructions and the pointers.
        unsafe { T::multiply(sums, rows, weights, depth) }
    }

    #[inline(always)]
    fn swizzle<const ROWS: usize, const VECTORS: usize>(sums: &mut Sums<ROWS, VECTORS>) {
        T::swizzle(sums);
    }
}
