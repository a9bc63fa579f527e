//! GEMM microkernels: an instruction set's inner loop, between a bias and an epilogue.
//!
//! A microkernel computes tiles of `ROWS` (MR) by `VECTORS * LANES` (NR) results. There are no edge kernels: the
//! last tile of a column or a row overlaps its neighbour, and writes the same values again. With masks, the last vector
//! of a row of floats is cut short instead.

mod call;
mod float;
mod integer;
mod tiles;

pub use self::call::{
    Activation, Columns, FloatEpilogue, IntegerEpilogue, IntegerOutput, NO_BIASES, PanelCall, QuantizedRow,
};
use self::float::Float;
use self::integer::Integer;
use self::tiles::panel;
use crate::element::{ElementType, Scalar};
use crate::floats::Floats;
use crate::isa::{FloatGemm, IntegerGemm};
use crate::simd::{MAX_LANES, Simd};

/// The most columns of a microkernel.
pub const MAX_NR: usize = 4 * MAX_LANES;

/// Up to this K, a GEMM's time goes to writing its results.
pub const SHORT_K: usize = 16;

/// How the weights of a GEMM are packed, and what they are multiplied with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PackedFormat {
    F32,
    F16,
    /// `f32` weights whose low halves are all zero, without those. They are multiplied in `f32`.
    Bf16,
    I8 {
        /// See [`IntegerGemm::Input`].
        input: ElementType,
        /// See [`IntegerGemm::K_BLOCK`].
        k_block: usize,
    },
}

impl PackedFormat {
    pub fn input_type(self) -> ElementType {
        match self {
            Self::F32 | Self::Bf16 => ElementType::F32,
            Self::F16 => ElementType::F16,
            Self::I8 { input, .. } => input,
        }
    }

    /// How many consecutive weights of one column lie side by side.
    pub fn k_block(self) -> usize {
        match self {
            Self::I8 { k_block, .. } => k_block,
            Self::Bf16 => 2,
            _ => 1,
        }
    }

    /// The bytes of so many weights.
    pub fn bytes(self, weights: usize) -> usize {
        match self {
            Self::F32 => 4 * weights,
            Self::F16 | Self::Bf16 => 2 * weights,
            Self::I8 { .. } => weights,
        }
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::I8 { .. })
    }
}

/// To call one, the processor must have its instructions, and every address that the call describes must be valid.
#[derive(Clone, Copy, Debug)]
pub enum EntryPoint {
    Float(unsafe fn(&PanelCall<'_, FloatEpilogue>)),
    Integer(unsafe fn(&PanelCall<'_, IntegerEpilogue>)),
}

/// A GEMM kernel for panels of one width.
#[derive(Clone, Copy, Debug)]
pub struct Microkernel {
    pub(crate) mr: usize,
    pub(crate) nr: usize,
    /// The fewest columns that it can write: `nr`, unless it masks its last vector.
    pub(crate) least_columns: usize,
    pub(crate) format: PackedFormat,
    /// See [`IntegerGemm::SATURATES`].
    pub(crate) saturates: bool,
    pub(crate) entry: EntryPoint,
    /// See [`Self::with_paired`].
    pub(crate) paired: Option<EntryPoint>,
}

impl Microkernel {
    /// A float microkernel of `ROWS` rows, at least 4, by at most 4 `VECTORS`.
    pub const fn float<S: Floats, P: FloatGemm<S>, const ROWS: usize, const VECTORS: usize>() -> Self {
        let format = match S::Element::TYPE {
            ElementType::F32 if P::HAS_BF16_PAIRS => PackedFormat::Bf16,
            ElementType::F32 => PackedFormat::F32,
            ElementType::F16 => PackedFormat::F16,
            _ => panic!("float operands are f32 or f16"),
        };
        let whole = Self::new::<S>(ROWS, VECTORS, format, EntryPoint::Float(panel::<Float<S, P>, ROWS, VECTORS>));
        if S::HAS_MASKS { Self { least_columns: whole.nr - S::LANES + 1, ..whole } } else { whole }
    }

    /// An 8-bit microkernel of `ROWS` rows, at least 4, by 1, 2 or 4 `VECTORS`.
    pub const fn integer<S: Simd, P: IntegerGemm<S>, const ROWS: usize, const VECTORS: usize>() -> Self {
        assert!(4usize.is_multiple_of(VECTORS) && 8usize.is_multiple_of(P::K_BLOCK));
        assert!(!P::SATURATES || P::K_BLOCK == 4);
        let format = PackedFormat::I8 { input: P::Input::TYPE, k_block: P::K_BLOCK };
        let entry = EntryPoint::Integer(panel::<Integer<S, P>, ROWS, VECTORS>);
        Self { saturates: P::SATURATES, ..Self::new::<S>(ROWS, VECTORS, format, entry) }
    }

    /// The same with a faster loop, which adds the products of weights that lie two apart along K in 16 bits. A matrix
    /// gets that loop if packing finds no two such weights that are both -128.
    pub const fn with_paired<S: Simd, P: IntegerGemm<S>, const ROWS: usize, const VECTORS: usize>(self) -> Self {
        let paired = Self::integer::<S, P, ROWS, VECTORS>();
        assert!(paired.nr == self.nr && !paired.saturates);
        let PackedFormat::I8 { input, k_block } = self.format else { panic!("only integers are paired") };
        assert!(input as u8 == P::Input::TYPE as u8 && k_block == P::K_BLOCK);
        Self { paired: Some(paired.entry), ..self }
    }

    const fn new<S: Floats>(mr: usize, vectors: usize, format: PackedFormat, entry: EntryPoint) -> Self {
        assert!(mr >= 4 && vectors > 0 && S::LANES <= MAX_LANES && vectors * S::LANES <= MAX_NR);
        Self {
            mr,
            nr: vectors * S::LANES,
            least_columns: vectors * S::LANES,
            format,
            saturates: false,
            entry,
            paired: None,
        }
    }
}
