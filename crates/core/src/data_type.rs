use std::fmt;

use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};
use half::f16;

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
}

impl DataType {
    /// Bytes per element.
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool => 1,
            Self::F16 | Self::I16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::I64 | Self::Complex64 => 8,
        }
    }

    /// Whether this is `F64`, `F32` or `F16`.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F64 | Self::F32 | Self::F16)
    }

    /// Whether this is one of the integer types.
    pub const fn is_integer(self) -> bool {
        matches!(self, Self::I8 | Self::U8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// The least and the greatest whole number of the type; those of `i64` for types that are no integers.
    pub const fn limits(self) -> (i64, i64) {
        match self {
            Self::Bool => (0, 1),
            Self::I8 => (-128, 127),
            Self::U8 => (0, 255),
            Self::I16 => (i16::MIN as i64, i16::MAX as i64),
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
          Complex => Complex64);
