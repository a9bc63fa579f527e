//! Dynamic dimensions: sizes that are known only when a graph runs.
//!
//! Shapes and descriptors hold sizes as `usize`. A dynamic one is a *symbol*: a number from a range that no real size
//! can reach, which stands for an entry of its graph's [`Dimensions`]. Equal symbols are equal sizes. Shape rules
//! compute with [`Dim`], and leave a check that they cannot decide until [`resolve`] runs them again on real sizes.
//! Backends only ever see what that gives.

mod dim;
mod dimensions;
mod resolution;
mod sizes;

pub use self::dim::{Dim, Operation};
pub use self::dimensions::{Dimension, Dimensions};
pub use self::resolution::{resolve, symbols_of};
pub use self::sizes::Sizes;
pub use crate::graph::{dimensions_mut, dimensions_of};

const FIRST_SYMBOL: usize = usize::MAX / 16 * 13;
const MOST_SYMBOLS: usize = 1 << 28;
/// Stands for a size that no entry describes, such as the number of elements of a dynamic shape.
pub(crate) const UNKNOWN: usize = symbol(MOST_SYMBOLS - 1);

/// The symbol of the entry at a position.
pub const fn symbol(position: usize) -> usize {
    FIRST_SYMBOL + position % MOST_SYMBOLS
}

/// The position of a symbol's entry, or `None` for a fixed size.
pub fn position(size: usize) -> Option<usize> {
    Some(size.wrapping_sub(FIRST_SYMBOL)).filter(|&position| position < MOST_SYMBOLS)
}

/// Whether a size is a symbol.
pub fn is_dynamic(size: usize) -> bool {
    position(size).is_some()
}

/// Whether two sizes may turn out to be equal.
pub fn agree(a: usize, b: usize) -> bool {
    a == b || is_dynamic(a) || is_dynamic(b)
}

/// The same for two shapes.
pub fn all_agree(a: &[usize], b: &[usize]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(&a, &b)| agree(a, b))
}

/// Of two sizes that must be equal, the one that says more.
pub fn better_known(a: usize, b: usize) -> usize {
    if is_dynamic(a) && !is_dynamic(b) { b } else { a }
}

/// Whether `a` may turn out to be at most `b`.
pub(crate) fn may_fit(a: usize, b: usize) -> bool {
    a <= b || is_dynamic(a) || is_dynamic(b)
}

/// Whether `size` may turn out to be a multiple of `divisor`.
pub(crate) fn may_divide(divisor: usize, size: usize) -> bool {
    divisor > 0 && (is_dynamic(divisor) || is_dynamic(size) || size.is_multiple_of(divisor))
}
