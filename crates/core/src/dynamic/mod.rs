//! Dynamic dimensions: sizes that are known only when a graph runs.
//!
//! A graph's shapes and descriptors hold [`Size`]s. A dynamic one stands for an entry of the graph's [`Dimensions`],
//! which keeps formulas in a normal form, so that two spellings of one formula are one `Size`. Shape rules compute with
//! [`Dim`], and leave a check that they cannot decide until [`resolve`] runs them again on real sizes. Backends only
//! ever see what that gives.

mod bounds;
mod dim;
mod dimensions;
mod equalities;
mod normal_form;
mod polynomial;
mod resolution;
mod resolver;
mod size;
mod sizes;

pub use self::dim::{Dim, Operation};
pub use self::dimensions::{Dimension, Dimensions};
pub use self::equalities::Equalities;
pub use self::resolution::{resolve, sizes_of, with_sizes};
pub use self::resolver::Resolver;
pub(crate) use self::size::FromNumbers;
pub use self::size::{Size, ToFixed};
pub use self::sizes::Sizes;
pub use crate::graph::{dimensions_mut, dimensions_of};

/// Whether two sizes may turn out to be equal.
pub fn agree(a: impl Into<Size>, b: impl Into<Size>) -> bool {
    let (a, b) = (a.into(), b.into());
    a == b || a.is_dynamic() || b.is_dynamic()
}

/// The same for two shapes.
pub fn all_agree(a: &[Size], b: &[Size]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(&a, &b)| agree(a, b))
}

/// Of two sizes that must be equal, the one that says more.
pub(crate) fn better_known(a: Size, b: Size) -> Size {
    if a.is_dynamic() && !b.is_dynamic() { b } else { a }
}

/// Whether `a` may turn out to be at most `b`.
pub fn may_fit(a: impl Into<Size>, b: impl Into<Size>) -> bool {
    match (a.into().fixed(), b.into().fixed()) {
        (Some(a), Some(b)) => a <= b,
        _ => true,
    }
}

/// Whether `size` may turn out to be a multiple of `divisor`.
pub(crate) fn may_divide(divisor: impl Into<Size>, size: impl Into<Size>) -> bool {
    match (divisor.into().fixed(), size.into().fixed()) {
        (Some(0), _) => false,
        (Some(divisor), Some(size)) => size.is_multiple_of(divisor),
        _ => true,
    }
}
