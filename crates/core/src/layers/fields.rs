//! Reflection over descriptors, with which `ulna-serializer` saves and loads layers without naming each of them.
//!
//! The macros in `declare.rs` implement these traits. A visitor takes the field's type as a parameter of its trait, so
//! that it can ask of that type whatever it needs.

use super::Layer;
pub use super::kinds::visit_kinds;

/// A field of a descriptor.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub number: u16,
    pub name: &'static str,
    /// The source text of its default, if it is optional.
    pub default: Option<&'static str>,
}

/// The descriptor of one kind of layer.
pub trait Kind: Clone + Into<Layer> {
    const NUMBER: u16;
    const NAME: &'static str;

    /// A layer's descriptor, if the layer is of this kind.
    fn of(layer: &Layer) -> Option<&Self>;
}

/// Is shown the descriptor type `D`.
pub trait KindVisitor<D> {
    fn visit(&mut self);
}

/// A descriptor whose fields `V` can visit.
pub trait VisitFields<V> {
    fn visit_fields(visitor: &mut V);

    /// A copy with the optional fields at their defaults, which may depend on the required ones.
    fn with_defaults(&self) -> Self;
}

/// Is shown the fields of type `T` of the descriptor `D`.
pub trait FieldVisitor<D, T> {
    fn visit(&mut self, field: Field, get: fn(&D) -> &T);
}

/// A descriptor that can be built from the fields in `S`.
pub trait FromFields<S, E>: Sized {
    fn from_fields(source: &mut S) -> Result<Self, E>;
}

/// Gives the fields of type `T` of a descriptor that is being built.
pub trait FieldSource<T, E> {
    fn take(&mut self, number: u16, name: &str, default: Option<T>) -> Result<T, E>;
}

/// An enum from which a field chooses.
pub trait Choice: Copy + PartialEq + 'static {
    const NAME: &'static str;
    /// Every variant, with its number.
    const VARIANTS: &'static [(u16, Self)];
}

pub(super) const fn assert_distinct(mut numbers: &[u16]) {
    while let [first, rest @ ..] = numbers {
        let mut others = rest;
        while let [other, more @ ..] = others {
            assert!(*first != *other, "a stored number is used twice");
            others = more;
        }
        numbers = rest;
    }
}
