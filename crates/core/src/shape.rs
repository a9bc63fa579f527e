use std::fmt;
use std::ops::Deref;

use crate::Error;
use crate::dynamic::{UNKNOWN, is_dynamic};

/// The most dimensions that a tensor may have.
pub const MAX_RANK: usize = 8;

/// Keeps every index within `i32`, and every byte count far from overflow.
const MAX_ELEMENTS: usize = i32::MAX as usize;

/// A tensor's dimensions, outermost first. It reads as a slice.
///
/// In a graph, a dimension may be [dynamic](crate::Graph::dimension). Its number is then a symbol, and no count.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    dims: [usize; MAX_RANK],
    rank: u8,
    dynamic: bool,
    /// Zero if it is dynamic.
    elements: u32,
}

/// The shape of a scalar.
impl Default for Shape {
    fn default() -> Self {
        Self { dims: [0; MAX_RANK], rank: 0, dynamic: false, elements: 1 }
    }
}

impl Shape {
    /// A shape of at most [`MAX_RANK`] dimensions and 2³¹ − 1 elements.
    pub fn new(dims: impl AsRef<[usize]>) -> Result<Self, Error> {
        let dims = dims.as_ref();
        if dims.len() > MAX_RANK {
            return Err(Error::TooLarge(format!("a shape has {} dimensions; the limit is {MAX_RANK}", dims.len())));
        }
        // An empty dimension must not hide huge ones, whose strides would still overflow.
        let fixed = dims.iter().filter(|&&dim| !is_dynamic(dim));
        if fixed.fold(1usize, |count, &dim| count.saturating_mul(dim.max(1))) > MAX_ELEMENTS {
            return Err(Error::TooLarge(format!(
                "shape {} is past the limit of {MAX_ELEMENTS} elements",
                listed(dims)
            )));
        }
        let dynamic = dims.iter().any(|&dim| is_dynamic(dim));
        let elements = if dynamic { 0 } else { dims.iter().product::<usize>() as u32 };
        let mut shape = Self { dims: [0; MAX_RANK], rank: dims.len() as u8, dynamic, elements };
        shape.dims[..dims.len()].copy_from_slice(dims);
        Ok(shape)
    }

    /// The number of dimensions.
    #[inline]
    pub fn rank(&self) -> usize {
        self.len()
    }

    /// Whether no dimension is dynamic.
    pub fn is_fixed(&self) -> bool {
        !self.dynamic
    }

    /// The number of elements. That of a dynamic shape is above every limit.
    #[inline]
    pub fn elements(&self) -> usize {
        if self.dynamic { UNKNOWN } else { self.elements as usize }
    }

    /// The distance in elements between neighbours along each dimension of a fixed shape.
    pub fn strides(&self) -> Vec<usize> {
        (1..=self.rank()).map(|next| self[next..].iter().product()).collect()
    }

    /// The position of an axis that may count from the end, as -1 does for the last.
    pub fn axis(&self, axis: i32) -> Option<usize> {
        let position = if axis < 0 { axis + i32::from(self.rank) } else { axis };
        usize::try_from(position).ok().filter(|&position| position < self.rank())
    }

    /// The number of elements before, along and after an axis of a fixed shape.
    pub fn around(&self, axis: usize) -> [usize; 3] {
        [self[..axis].iter().product(), self[axis], self[axis + 1..].iter().product()]
    }
}

/// A size in a message, which has no graph at hand to name a dynamic one.
pub(crate) fn shown(size: usize) -> String {
    if is_dynamic(size) { "?".into() } else { size.to_string() }
}

/// The same for a list.
pub(crate) fn listed(sizes: &[usize]) -> String {
    format!("[{}]", sizes.iter().map(|&size| shown(size)).collect::<Vec<_>>().join(", "))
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
        write!(f, "[{}]", self.iter().map(|&dim| shown(dim)).collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
