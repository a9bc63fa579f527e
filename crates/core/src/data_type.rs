use std::fmt;

use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};
use half::{bf16, f16};

use crate::Object;

/// The type in which a tensor's elements are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DataType {
    /// `f32`.
    F32,
    /// [`f16`](struct@f16).
    F16,
    /// `i8`, usually quantized.
    I8,
    /// `u8`, usually quantized.
    U8,
    /// `i16`, usually quantized.
    I16,
    /// `i32`.
    I32,
    /// `i64`.
    I64,
    /// `bool`, one byte each.
    Bool,
    /// [`Complex`].
    Complex64,
    /// `f64`.
    F64,
    /// `u16`.
    U16,
    /// `u32`.
    U32,
    /// `u64`.
    U64,
    /// [`bf16`](struct@bf16). Layers cast and move it, and compute in other types.
    BF16,
    /// [`Object::String`].
    String,
    /// [`Object::Tensor`]. A vector of tensors is a sequence, and a scalar is an optional.
    Tensor,
    /// [`Object::Map`].
    Map,
}

impl DataType {
    /// The types of numbers that NumPy has too, under the names that these print as.
    pub const NUMPY: &[Self] = {
        use DataType::*;
        &[F32, F64, F16, I64, I32, I16, I8, U64, U32, U16, U8, Bool, Complex64]
    };

    /// Bytes per element, without those that an [`Object`] refers to.
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool => 1,
            Self::F16 | Self::BF16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 | Self::U64 | Self::Complex64 => 8,
            Self::String | Self::Tensor | Self::Map => size_of::<Object>(),
        }
    }

    /// Whether this is `F64`, `F32` or `F16`.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F64 | Self::F32 | Self::F16)
    }

    /// Whether this is one of the integer types.
    pub const fn is_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64) || self.is_unsigned()
    }

    /// Whether this is one of the integer types without a sign.
    pub const fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// Whether the elements are [`Object`]s, and so a tensor has no bytes.
    pub const fn is_object(self) -> bool {
        matches!(self, Self::String | Self::Tensor | Self::Map)
    }

    /// Whether a backend sees this type only if it [asks for such types](crate::Backend::takes_rare_types).
    pub const fn is_rare(self) -> bool {
        matches!(self, Self::U16 | Self::U32 | Self::U64 | Self::BF16) || self.is_object()
    }

    /// The least and the greatest whole number of the type; those of `i64` for `U64`, and for types that are no integers.
    pub const fn limits(self) -> (i64, i64) {
        match self {
            Self::Bool => (0, 1),
            Self::I8 => (-128, 127),
            Self::U8 => (0, 255),
            Self::I16 => (i16::MIN as i64, i16::MAX as i64),
            Self::U16 => (0, u16::MAX as i64),
            Self::U32 => (0, u32::MAX as i64),
            Self::I32 => (i32::MIN as i64, i32::MAX as i64),
            _ => (i64::MIN, i64::MAX),
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F64 => "float64",
            Self::F32 => "float32",
            Self::F16 => "float16",
            Self::I8 => "int8",
            Self::U8 => "uint8",
            Self::I16 => "int16",
            Self::I32 => "int32",
            Self::I64 => "int64",
            Self::Bool => "bool",
            Self::Complex64 => "complex64",
            Self::U16 => "uint16",
            Self::U32 => "uint32",
            Self::U64 => "uint64",
            Self::BF16 => "bfloat16",
            Self::String => "string",
            Self::Tensor => "tensor",
            Self::Map => "map",
        })
    }
}

/// A complex number, as Fourier transforms give them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Complex {
    /// The real part.
    pub re: f32,
    /// The imaginary part.
    pub im: f32,
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that tensors can hold.
pub trait Element: NoUninit + CheckedBitPattern + Default + PartialEq + fmt::Debug + sealed::Sealed {
    /// The matching [`DataType`].
    const TYPE: DataType;
}

macro_rules! elements {
    ($($rust:ty => $variant:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const TYPE: DataType = DataType::$variant;
        }
    )*};
}

elements!(f64 => F64, f32 => F32, f16 => F16, i8 => I8, u8 => U8, i16 => I16, i32 => I32, i64 => I64, bool => Bool,
          Complex => Complex64, u16 => U16, u32 => U32, u64 => U64, bf16 => BF16);
