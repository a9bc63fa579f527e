use std::ops::{Add, Div, Mul, Rem, Sub};
use std::sync::Arc;

use super::Size;

/// A whole number that may depend on dynamic dimensions. [`Graph::size`](crate::Graph::size) makes a size of it, in a normal form.
///
/// `/` and `%` round towards negative infinity. Arithmetic on fixed numbers is done at once, and saturates.
///
/// ```
/// use ulna_core::{Dim, Graph};
///
/// let mut graph = Graph::new();
/// let length = graph.dimension("length", 8);
/// let half = graph.size((length + 1) / 2)?;
/// assert_eq!(graph.dimension_name(half), "(length+1)/2");
/// assert_eq!(graph.size(length * 384 / 12)?, graph.size((length + 1) * 32 - 32)?);
/// assert_eq!((Dim::from(7) / 2).fixed(), Some(3));
/// # Ok::<(), ulna_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Dim(pub(super) Expression);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Expression {
    Fixed(i64),
    /// The index of an entry.
    Entry(usize),
    Formula(Arc<(Operation, Dim, Dim)>),
}

/// How a formula combines two numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "they are those of `Dim`")]
pub enum Operation {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Min,
    Max,
    Broadcast,
}

impl Operation {
    /// `None` for a division by zero or an overflow. A normal form may have larger partial results than the formula
    /// that it came from, so these are wide and never saturate.
    pub(super) fn apply(self, a: i128, b: i128) -> Option<i128> {
        Some(match self {
            Self::Add => a.checked_add(b)?,
            Self::Sub => a.checked_sub(b)?,
            Self::Mul => a.checked_mul(b)?,
            Self::Div => {
                let truncated = a.checked_div(b)?;
                truncated - i128::from((a < 0) != (b < 0) && truncated * b != a)
            }
            Self::Rem => a.wrapping_sub(Self::Div.apply(a, b)?.wrapping_mul(b)),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::Broadcast if a == 1 => b,
            Self::Broadcast => a,
        })
    }
}

impl Dim {
    /// The number, if it depends on nothing.
    pub fn fixed(&self) -> Option<i64> {
        if let Expression::Fixed(number) = self.0 { Some(number) } else { None }
    }

    /// The product of some sizes, such as the number of elements of a shape.
    pub fn product(sizes: &[Size]) -> Self {
        sizes.iter().fold(Self::from(1), |product, &size| product * size)
    }

    /// The lesser of two.
    #[must_use]
    pub fn min(self, other: impl Into<Self>) -> Self {
        self.combine(Operation::Min, other.into())
    }

    /// The greater of two.
    #[must_use]
    pub fn max(self, other: impl Into<Self>) -> Self {
        self.combine(Operation::Max, other.into())
    }

    /// The size to which two axes are broadcast: the one that is not 1. It means nothing for sizes that do not broadcast.
    #[must_use]
    pub fn broadcast(self, other: impl Into<Self>) -> Self {
        self.combine(Operation::Broadcast, other.into())
    }

    /// 1 if this is less than the other, and else 0.
    #[must_use]
    pub fn less(self, other: impl Into<Self>) -> Self {
        (other.into() - self).max(0).min(1)
    }

    /// For a number that is 1 or 0: the first choice or the second.
    #[must_use]
    pub fn select(self, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        self.clone() * then + (Self::from(1) - self) * otherwise
    }

    /// Applies an operation, and simplifies what is plain without the graph, so that callers see fixed results early.
    fn combine(self, operation: Operation, other: Self) -> Self {
        use Operation::{Add, Broadcast, Div, Max, Min, Mul, Rem, Sub};
        match (operation, self.fixed(), other.fixed()) {
            (_, Some(a), Some(b)) if b != 0 || !matches!(operation, Div | Rem) => {
                operation.apply(a.into(), b.into()).map_or(i64::MAX, saturate).into()
            }
            (Add | Mul | Min | Max | Broadcast, Some(_), None) => other.combine(operation, self),
            (Add | Sub, _, Some(0)) | (Mul | Div | Broadcast, _, Some(1)) => self,
            (Mul, _, Some(0)) | (Rem, _, Some(1)) => 0.into(),
            (Broadcast, _, Some(_)) => other,
            (Min | Max | Broadcast, ..) if self == other => self,
            (Sub, ..) if self == other => 0.into(),
            _ => Self(Expression::Formula(Arc::new((operation, self, other)))),
        }
    }
}

pub(super) fn saturate(number: i128) -> i64 {
    number.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

impl From<Size> for Dim {
    fn from(size: Size) -> Self {
        match size.entry_index() {
            Some(index) => Self(Expression::Entry(index)),
            None => size.unchecked().into(),
        }
    }
}

impl From<usize> for Dim {
    fn from(count: usize) -> Self {
        i64::try_from(count).unwrap_or(i64::MAX).into()
    }
}

impl From<i64> for Dim {
    fn from(number: i64) -> Self {
        Self(Expression::Fixed(number))
    }
}

impl From<i32> for Dim {
    fn from(number: i32) -> Self {
        i64::from(number).into()
    }
}

impl From<&Self> for Dim {
    fn from(dim: &Self) -> Self {
        dim.clone()
    }
}

macro_rules! operators {
    ($($operation:ident $method:ident),*) => {$(
        impl<T: Into<Dim>> $operation<T> for Dim {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.combine(Operation::$operation, other.into())
            }
        }

        impl<T: Into<Dim>> $operation<T> for Size {
            type Output = Dim;

            fn $method(self, other: T) -> Dim {
                Dim::from(self).combine(Operation::$operation, other.into())
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div, Rem rem);
