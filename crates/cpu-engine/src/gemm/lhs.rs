//! The left-hand side of a GEMM, which is read where it lies.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::Kernels;
use crate::element::{ElementType, Elements};

/// Converts int8 to the [type](crate::IntegerGemm::Input) that an 8-bit microkernel multiplies.
pub fn stage_bytes(kernels: &dyn Kernels, bytes: &[i8], to: ElementType, staged: &mut [u8]) {
    match to {
        ElementType::I16 => kernels.widen(bytes, cast_slice_mut(staged)),
        ElementType::U8 => kernels.flip_sign_bits(cast_slice(bytes), staged),
        _ => staged[..bytes.len()].copy_from_slice(cast_slice(bytes)),
    }
}

/// Positions of elements in rising order, kept as the byte offsets that microkernels add.
pub struct Offsets {
    element_type: ElementType,
    bytes: Box<[u32]>,
}

impl Offsets {
    /// The positions of a grid, row by row. Each axis has a count and a stride.
    pub fn grid(
        element_type: ElementType,
        (rows, row_stride): (usize, usize),
        (columns, stride): (usize, usize),
    ) -> Self {
        let width = (columns - 1) * stride;
        assert!(rows == 1 || width <= row_stride, "the positions do not rise");
        let size = element_type.size();
        u32::try_from(((rows - 1) * row_stride + width) * size).expect("blocks are small");
        let mut bytes = Vec::with_capacity(rows * columns);
        for row in 0..rows {
            bytes.extend((0..columns).map(|column| ((row * row_stride + column * stride) * size) as u32));
        }
        Self { element_type, bytes: bytes.into() }
    }

    pub fn evenly(element_type: ElementType, count: usize, stride: usize) -> Self {
        Self::grid(element_type, (1, 0), (count, stride))
    }
}

/// Rows that are made of segments, which may lie anywhere in the elements.
#[derive(Clone, Copy)]
pub struct Lhs<'a> {
    elements: Elements<'a>,
    rows: &'a [u32],
    segments: &'a [u32],
}

impl<'a> Lhs<'a> {
    /// One row, for a GEMV.
    pub fn vector(elements: Elements<'a>) -> Self {
        Self { elements, rows: &[0], segments: &[0] }
    }

    /// The first `m` of some rows, each in one piece.
    pub fn rows(elements: Elements<'a>, starts: &'a Offsets, m: usize) -> Self {
        assert!(starts.element_type == elements.element_type());
        Self { elements, rows: &starts.bytes[..m], segments: &[0] }
    }

    /// The same rows, with segments at these positions from their starts.
    pub fn in_segments(self, segments: &'a Offsets) -> Self {
        assert!(segments.element_type == self.elements.element_type());
        Self { segments: &segments.bytes, ..self }
    }

    pub(super) fn m(self) -> usize {
        self.rows.len()
    }

    /// The start, and the offsets of rows and of segments, after a check that each segment has `k` such elements.
    #[inline]
    pub(super) fn checked(self, element_type: ElementType, k: usize) -> (*const u8, &'a [u32], &'a [u32]) {
        let last = self.rows[self.rows.len() - 1] as usize + self.segments[self.segments.len() - 1] as usize;
        let bytes = self.elements.bytes();
        assert!(element_type == self.elements.element_type() && last + k * element_type.size() <= bytes.len());
        (bytes.as_ptr(), self.rows, self.segments)
    }
}
