use std::fmt;
use std::ops::Deref;

use crate::Error;

/// The most dimensions that a tensor may have.
pub const MAX_RANK: usize = 6;

/// Keeps every index within `i32`, and every byte count far from overflow.
const MAX_ELEMENTS: usize = i32::MAX as usize;

/// A tensor's dimensions, outermost first. It reads as a slice.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    dims: [usize; MAX_RANK],
    rank: u8,
}

impl Shape {
    /// A shape of at most [`MAX_RANK`] dimensions and 2³¹ − 1 elements.
    pub fn new(dims: impl AsRef<[usize]>) -> Result<Self, Error> {
        let dims = dims.as_ref();
        if dims.len() > MAX_RANK {
            return Err(Error::Tensor(format!("a shape has {} dimensions; the limit is {MAX_RANK}", dims.len())));
        }
        // An empty dimension must not hide huge ones, whose strides would still overflow.
        if dims.iter().fold(1usize, |count, &dim| count.saturating_mul(dim.max(1))) > MAX_ELEMENTS {
            return Err(Error::Tensor(format!("shape {dims:?} is past the limit of {MAX_ELEMENTS} elements")));
        }
        let mut shape = Self { dims: [0; MAX_RANK], rank: dims.len() as u8 };
        shape.dims[..dims.len()].copy_from_slice(dims);
        Ok(shape)
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.len()
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.iter().product()
    }

    /// The distance in elements between neighbours along each dimension.
    pub fn strides(&self) -> Vec<usize> {
        (1..=self.rank()).map(|next| self[next..].iter().product()).collect()
    }

    /// The position of an axis that may count from the end, as -1 does for the last.
    pub fn axis(&self, axis: i32) -> Option<usize> {
        let position = if axis < 0 { axis + i32::from(self.rank) } else { axis };
        usize::try_from(position).ok().filter(|&position| position < self.rank())
    }

    /// The number of elements before, along and after an axis.
    pub fn around(&self, axis: usize) -> [usize; 3] {
        [self[..axis].iter().product(), self[axis], self[axis + 1..].iter().product()]
    }
}

impl Deref for Shape {
    type Target = [usize];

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
        write!(f, "[{}]", self.iter().map(usize::to_string).collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
