use std::fmt;
use std::ops::Deref;

use crate::{Error, Size};

/// The most dimensions that a tensor may have.
pub const MAX_RANK: usize = 8;

/// Keeps every index within `i32`, and every byte count far from overflow.
const MAX_ELEMENTS: usize = i32::MAX as usize;

/// A tensor's dimensions, outermost first. It reads as a slice.
///
/// All are fixed. The values of a graph have [`Dims`], which may be dynamic.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    dims: [usize; MAX_RANK],
    rank: u8,
    elements: u32,
}

/// The shape of a scalar.
impl Default for Shape {
    fn default() -> Self {
        Self { dims: [0; MAX_RANK], rank: 0, elements: 1 }
    }
}

impl Shape {
    /// A shape of at most [`MAX_RANK`] dimensions and 2³¹ − 1 elements.
    pub fn new(dims: impl AsRef<[usize]>) -> Result<Self, Error> {
        Self::of_slice(dims.as_ref())
    }

    fn of_slice(dims: &[usize]) -> Result<Self, Error> {
        check_rank(dims.len())?;
        // An empty dimension must not hide huge ones, whose strides would still overflow.
        if dims.iter().fold(1usize, |count, &dim| count.saturating_mul(dim.max(1))) > MAX_ELEMENTS {
            return Err(too_many_elements(format!("{dims:?}")));
        }
        let elements = dims.iter().product::<usize>() as u32;
        let mut shape = Self { dims: [0; MAX_RANK], rank: dims.len() as u8, elements };
        shape.dims[..dims.len()].copy_from_slice(dims);
        Ok(shape)
    }

    /// The number of dimensions.
    #[inline]
    pub fn rank(&self) -> usize {
        self.len()
    }

    /// The number of elements.
    #[inline]
    pub fn elements(&self) -> usize {
        self.elements as usize
    }

    /// The distance in elements between neighbours along each dimension.
    pub fn strides(&self) -> Vec<usize> {
        (1..=self.rank()).map(|next| self[next..].iter().product()).collect()
    }

    /// The position of an axis that may count from the end, as -1 does for the last.
    pub fn axis(&self, axis: i32) -> Option<usize> {
        position_of(axis, self.rank)
    }

    /// The number of elements before, along and after an axis.
    pub fn around(&self, axis: usize) -> [usize; 3] {
        [self[..axis].iter().product(), self[axis], self[axis + 1..].iter().product()]
    }
}

fn check_rank(rank: usize) -> Result<(), Error> {
    if rank > MAX_RANK {
        return Err(Error::TooLarge(format!("a shape has {rank} dimensions; the limit is {MAX_RANK}")));
    }
    Ok(())
}

fn too_many_elements(shape: String) -> Error {
    Error::TooLarge(format!("shape {shape} is past the limit of {MAX_ELEMENTS} elements"))
}

fn position_of(axis: i32, rank: u8) -> Option<usize> {
    let position = if axis < 0 { axis + i32::from(rank) } else { axis };
    usize::try_from(position).ok().filter(|&position| position < rank.into())
}

/// Sizes in a message, which has no graph at hand to name the dynamic ones.
pub(crate) fn listed(sizes: &[Size]) -> String {
    joined(sizes, ", ")
}

fn joined(sizes: &[Size], separator: &str) -> String {
    format!("[{}]", sizes.iter().map(Size::to_string).collect::<Vec<_>>().join(separator))
}

impl Deref for Shape {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.dims[..usize::from(self.rank)]
    }
}

impl AsRef<[usize]> for Shape {
    fn as_ref(&self) -> &[usize] {
        self
    }
}

impl<const RANK: usize> PartialEq<[usize; RANK]> for Shape {
    fn eq(&self, other: &[usize; RANK]) -> bool {
        **self == *other
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&Dims::from(*self), f)
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The shape of a graph's value, whose sizes may be [dynamic](crate::Graph::dimension). It reads as a slice.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Dims {
    sizes: [Size; MAX_RANK],
    rank: u8,
    dynamic: bool,
    /// Zero if it is dynamic.
    elements: u32,
}

/// The shape of a scalar.
impl Default for Dims {
    fn default() -> Self {
        Shape::default().into()
    }
}

impl Dims {
    /// At most [`MAX_RANK`] sizes, of which the fixed ones make at most 2³¹ − 1 elements.
    pub fn new(sizes: impl AsRef<[Size]>) -> Result<Self, Error> {
        Self::of_slice(sizes.as_ref())
    }

    fn of_slice(sizes: &[Size]) -> Result<Self, Error> {
        check_rank(sizes.len())?;
        let counts = sizes.iter().filter_map(|size| size.fixed());
        if counts.clone().fold(1usize, |product, count| product.saturating_mul(count.max(1))) > MAX_ELEMENTS {
            return Err(too_many_elements(listed(sizes)));
        }
        let dynamic = sizes.iter().any(|size| size.is_dynamic());
        let elements = if dynamic { 0 } else { counts.product::<usize>() as u32 };
        let mut dims = Self { sizes: [Size::default(); MAX_RANK], rank: sizes.len() as u8, dynamic, elements };
        dims.sizes[..sizes.len()].copy_from_slice(sizes);
        Ok(dims)
    }

    /// The number of dimensions.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank.into()
    }

    /// Whether no size is dynamic.
    #[inline]
    pub fn is_fixed(&self) -> bool {
        !self.dynamic
    }

    /// The shape, if no size is dynamic.
    #[inline]
    pub fn fixed(&self) -> Option<Shape> {
        if self.dynamic {
            return None;
        }
        let mut dims = [0; MAX_RANK];
        for (dim, size) in dims.iter_mut().zip(&self.sizes) {
            *dim = size.unchecked();
        }
        Some(Shape { dims, rank: self.rank, elements: self.elements })
    }

    /// The number of elements, if no size is dynamic.
    #[inline]
    pub fn fixed_elements(&self) -> Option<usize> {
        if self.dynamic { None } else { Some(self.elements as usize) }
    }

    /// Whether a fixed size is zero, so that there are no elements in any run.
    pub fn has_empty_axis(&self) -> bool {
        self.contains(&0.into())
    }

    /// The position of an axis that may count from the end, as -1 does for the last.
    pub fn axis(&self, axis: i32) -> Option<usize> {
        position_of(axis, self.rank)
    }
}

impl From<Shape> for Dims {
    fn from(shape: Shape) -> Self {
        Self { sizes: shape.dims.map(Size::from), rank: shape.rank, dynamic: false, elements: shape.elements }
    }
}

impl Deref for Dims {
    type Target = [Size];

    #[inline]
    fn deref(&self) -> &[Size] {
        &self.sizes[..usize::from(self.rank)]
    }
}

impl AsRef<[Size]> for Dims {
    fn as_ref(&self) -> &[Size] {
        self
    }
}

impl PartialEq<Shape> for Dims {
    fn eq(&self, other: &Shape) -> bool {
        **self == **other
    }
}

impl<const RANK: usize> PartialEq<[usize; RANK]> for Dims {
    fn eq(&self, other: &[usize; RANK]) -> bool {
        **self == *other
    }
}

impl fmt::Display for Dims {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&joined(self, ","))
    }
}

impl fmt::Debug for Dims {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}
