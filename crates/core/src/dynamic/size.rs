use std::fmt;

/// The size of an axis, a padding or the like: a fixed count, or a [dynamic dimension](crate::Graph::dimension) of one
/// graph.
///
/// It is no number. Arithmetic on it gives a [`Dim`](crate::Dim), and it has no order:
///
/// ```compile_fail,E0369
/// let length = ulna_core::Graph::new().dimension("length", 16);
/// let is_long = length > 8;
/// ```
///
/// Sizes that are `==` are equal in every run. Others may still be equal in some runs.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Size(usize);

/// Counts lie below this, and the indices of entries from it on. One word keeps a `TensorInfo` small.
const FIRST_DYNAMIC: usize = usize::MAX / 4 * 3;

impl Size {
    /// The count, unless the size is dynamic.
    #[inline]
    pub fn fixed(self) -> Option<usize> {
        if self.is_dynamic() { None } else { Some(self.0) }
    }

    /// The count, for a backend: the graphs that it is given have no dynamic sizes.
    ///
    /// # Panics
    /// If the size is dynamic.
    #[inline]
    pub fn get(self) -> usize {
        self.fixed().expect("a dynamic size has no count")
    }

    /// Whether it is known only when the graph runs.
    #[inline]
    pub fn is_dynamic(self) -> bool {
        self.0 >= FIRST_DYNAMIC
    }

    pub(super) fn of_entry(index: usize) -> Self {
        Self(FIRST_DYNAMIC + index)
    }

    pub(super) fn entry_index(self) -> Option<usize> {
        self.0.checked_sub(FIRST_DYNAMIC)
    }

    /// The count of a size that is known to be fixed, without another check.
    #[inline]
    pub(crate) fn unchecked(self) -> usize {
        self.0
    }
}

/// A count near `usize::MAX` becomes a smaller one that is still past every limit.
impl From<usize> for Size {
    #[inline]
    fn from(count: usize) -> Self {
        Self(count.min(FIRST_DYNAMIC - 1))
    }
}

impl PartialEq<usize> for Size {
    #[inline]
    fn eq(&self, count: &usize) -> bool {
        self.fixed() == Some(*count)
    }
}

/// A dynamic size shows as `?`. Its graph has its [name](crate::Graph::dimension_name).
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_dynamic() { f.write_str("?") } else { self.0.fmt(f) }
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.entry_index() {
            Some(index) => write!(f, "?{index}"),
            None => write!(f, "{}", self.0),
        }
    }
}

/// [`Size::get`] for each size of a descriptor's field.
///
/// ```
/// use ulna_core::{ToFixed, layers::Convolution2d};
///
/// let layer = Convolution2d::new().padding([[1, 1], [0, 2]]);
/// let [[top, _], [_, right]] = layer.padding.to_fixed();
/// assert_eq!(top + right, 3);
/// ```
pub trait ToFixed {
    /// The same list with `usize` in the place of [`Size`].
    type Fixed;

    /// The counts.
    ///
    /// # Panics
    /// If a size is dynamic.
    fn to_fixed(&self) -> Self::Fixed;
}

impl ToFixed for Size {
    type Fixed = usize;

    fn to_fixed(&self) -> usize {
        self.get()
    }
}

impl<T: ToFixed, const N: usize> ToFixed for [T; N] {
    type Fixed = [T::Fixed; N];

    fn to_fixed(&self) -> Self::Fixed {
        self.each_ref().map(T::to_fixed)
    }
}

impl<T: ToFixed> ToFixed for [T] {
    type Fixed = Vec<T::Fixed>;

    fn to_fixed(&self) -> Self::Fixed {
        self.iter().map(T::to_fixed).collect()
    }
}

/// Makes a descriptor's field of the plain numbers that its constructor or setter takes.
pub(crate) trait FromNumbers<N> {
    fn from_numbers(numbers: N) -> Self;
}

impl<N: Into<Size>> FromNumbers<N> for Size {
    fn from_numbers(number: N) -> Self {
        number.into()
    }
}

impl<N, T: FromNumbers<N>, const COUNT: usize> FromNumbers<[N; COUNT]> for [T; COUNT] {
    fn from_numbers(numbers: [N; COUNT]) -> Self {
        numbers.map(T::from_numbers)
    }
}

impl<N, T: FromNumbers<N>> FromNumbers<Vec<N>> for Vec<T> {
    fn from_numbers(numbers: Vec<N>) -> Self {
        numbers.into_iter().map(T::from_numbers).collect()
    }
}

impl<N, T: FromNumbers<N>> FromNumbers<Option<N>> for Option<T> {
    fn from_numbers(numbers: Option<N>) -> Self {
        numbers.map(T::from_numbers)
    }
}
