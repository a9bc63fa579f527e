//! The types of the engine's buffers.

use std::ops::Range;

use bytemuck::{Pod, cast_slice};
use ulna_core::{DataType, f16};

/// What a buffer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each is named for its Rust type")]
pub enum ElementType {
    F32,
    F16,
    I8,
    /// Bools, and uint8 at the edges of a partition.
    U8,
    I16,
    I32,
    /// Also float64 and complex numbers, as their bits.
    I64,
}

impl ElementType {
    /// The type of a caller's tensor.
    pub(crate) fn external(data_type: DataType) -> Self {
        match (data_type, data_type.size()) {
            (DataType::F32, _) => Self::F32,
            (DataType::F16, _) => Self::F16,
            (DataType::I8, _) => Self::I8,
            (_, 1) => Self::U8,
            (_, 2) => Self::I16,
            (_, 4) => Self::I32,
            _ => Self::I64,
        }
    }

    /// The type inside a partition, where uint8 is shifted to int8.
    pub(crate) fn internal(data_type: DataType) -> Self {
        if data_type == DataType::U8 { Self::I8 } else { Self::external(data_type) }
    }

    /// The bytes of one element, which is also its alignment.
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::F16 | Self::I16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::I64 => 8,
        }
    }
}

impl std::fmt::Display for ElementType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// The Rust type of an [`ElementType`].
pub trait Scalar: Pod + Send + Sync + sealed::Sealed {
    /// Which one it is.
    const TYPE: ElementType;
}

mod sealed {
    /// Kernels take the size and alignment of a scalar from its `TYPE`.
    pub trait Sealed {}
}

macro_rules! scalars {
    ($($scalar:ty => $variant:ident),*) => {$(
        impl sealed::Sealed for $scalar {}

        impl Scalar for $scalar {
            const TYPE: ElementType = ElementType::$variant;
        }
    )*};
}

scalars!(f32 => F32, f16 => F16, i8 => I8, u8 => U8, i16 => I16, i32 => I32, i64 => I64);

/// A slice whose type is known only at run time. It is aligned for that type.
#[derive(Clone, Copy)]
pub struct Elements<'a> {
    element_type: ElementType,
    bytes: &'a [u8],
}

impl<'a> Elements<'a> {
    pub fn new(element_type: ElementType, bytes: &'a [u8]) -> Self {
        assert!(bytes.is_empty() || bytes.as_ptr().addr() & (element_type.size() - 1) == 0, "misaligned elements");
        Self { element_type, bytes }
    }

    pub fn of<T: Scalar>(values: &'a [T]) -> Self {
        Self { element_type: T::TYPE, bytes: cast_slice(values) }
    }

    pub fn element_type(self) -> ElementType {
        self.element_type
    }

    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    pub fn values<T: Scalar>(self) -> &'a [T] {
        assert!(self.element_type == T::TYPE, "a buffer is read as another type");
        if self.bytes.is_empty() { &[] } else { cast_slice(self.bytes) }
    }

    pub fn slice(self, range: Range<usize>) -> Self {
        let size = self.element_type.size();
        Self { bytes: &self.bytes[range.start * size..range.end * size], ..self }
    }

    pub fn skip(self, count: usize) -> Self {
        Self { bytes: &self.bytes[count * self.element_type.size()..], ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "another type"]
    fn f16_is_not_i16() {
        Elements::of(&[f16::ONE]).values::<i16>();
    }

    #[test]
    #[should_panic = "misaligned"]
    fn misaligned_bytes_are_no_floats() {
        Elements::new(ElementType::F32, &cast_slice(&[0u32; 2])[1..5]);
    }
}
