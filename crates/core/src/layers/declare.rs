//! The macros that declare layers.
//!
//! Each kind, field and choice has a number before its `=>`, by which `.ulna` files know it. Names and order are free
//! to change; a number is never changed or used again. A field that is added later must have a default which keeps
//! the layer's meaning, and a default never changes: files leave out the fields that are at theirs.

/// Declares a descriptor. Fields before the `;` are arguments of `new`; those after it have defaults and setters.
///
/// A field that holds [`Size`](crate::Size)s says after `as` which plain numbers `new` or its setter takes.
macro_rules! descriptor {
    ($(#[$doc:meta])* $name:ident {
        $($(#[$required_doc:meta])* $required_number:literal => $required:ident: $required_type:ty $(as $required_plain:ty)?),*;
        $($(#[$optional_doc:meta])* $number:literal => $optional:ident: $optional_type:ty $(as $optional_plain:ty)? = $default:expr),* $(,)?
    }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$required_doc])* pub $required: $required_type,)*
            $($(#[$optional_doc])* pub $optional: $optional_type,)*
        }

        #[allow(clippy::new_without_default)]
        impl $name {
            /// The descriptor with its other fields at their defaults.
            pub fn new($($required: argument_type!($required_type $(, $required_plain)?)),*) -> Self {
                Self::from_required($(field_value!($required $(, $required_plain)?)),*)
            }

            if_any! {
                [$($($required_plain,)?)*]
                /// Like [`Self::new`], with sizes that may be [dynamic](crate::Graph::dimension).
                pub fn sized($($required: $required_type),*) -> Self {
                    Self::from_required($($required),*)
                }
            }

            fn from_required($($required: $required_type),*) -> Self {
                Self { $($required,)* $($optional: $default,)* }
            }

            /// Each field's name and value.
            pub(super) fn named_fields(&self) -> Vec<(&'static str, &dyn std::fmt::Debug)> {
                vec![$((stringify!($required), &self.$required),)* $((stringify!($optional), &self.$optional),)*]
            }

            $(
                $(#[$optional_doc])*
                #[must_use]
                pub fn $optional(mut self, $optional: argument_type!($optional_type $(, $optional_plain)?)) -> Self {
                    self.$optional = field_value!($optional $(, $optional_plain)?);
                    self
                }
            )*
        }

        const _: () = {
            use super::fields::*;

            assert_distinct(&[$($required_number,)* $($number,)*]);

            // Not every descriptor has fields of both sorts.
            #[allow(unused_variables)]
            impl<V> VisitFields<V> for $name
            where
                $(V: FieldVisitor<Self, $required_type>,)*
                $(V: FieldVisitor<Self, $optional_type>,)*
            {
                fn visit_fields(visitor: &mut V) {
                    $(
                        let field = Field { number: $required_number, name: stringify!($required), default: None };
                        FieldVisitor::<Self, $required_type>::visit(visitor, field, |this| &this.$required);
                    )*
                    $(
                        let default = Some(stringify!($default));
                        let field = Field { number: $number, name: stringify!($optional), default };
                        FieldVisitor::<Self, $optional_type>::visit(visitor, field, |this| &this.$optional);
                    )*
                }

                fn with_defaults(&self) -> Self {
                    Self::from_required($(self.$required.clone()),*)
                }
            }

            #[allow(unused_mut, unused_variables)]
            impl<S, E> FromFields<S, E> for $name
            where
                $(S: FieldSource<$required_type, E>,)*
                $(S: FieldSource<$optional_type, E>,)*
            {
                fn from_fields(source: &mut S) -> Result<Self, E> {
                    let mut this = Self::from_required($(source.take($required_number, stringify!($required), None)?),*);
                    $(this.$optional = source.take($number, stringify!($optional), Some(this.$optional))?;)*
                    Ok(this)
                }
            }
        };
    };
}

/// The type of a constructor's or a setter's argument: the plain one if the field has that.
macro_rules! argument_type {
    ($field:ty) => {
        $field
    };
    ($field:ty, $plain:ty) => {
        $plain
    };
}

/// A field's value, from that argument.
macro_rules! field_value {
    ($argument:ident) => {
        $argument
    };
    ($argument:ident, $plain:ty) => {
        crate::dynamic::FromNumbers::from_numbers($argument)
    };
}

/// An item, unless a list of types is empty.
macro_rules! if_any {
    ([] $item:item) => {};
    ([$($listed:ty,)+] $item:item) => {
        $item
    };
}

/// Declares an enum from which a descriptor's field chooses.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $number:literal => $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        const _: () = super::fields::assert_distinct(&[$($number),*]);

        impl super::fields::Choice for $name {
            const NAME: &'static str = stringify!($name);
            const VARIANTS: &'static [(u16, Self)] = &[$(($number, Self::$variant)),*];
        }
    };
}

/// Declares [`Layer`](super::Layer) from the list of all descriptors.
macro_rules! layers {
    ($($number:literal => $name:ident,)*) => {
        /// Any layer. Each variant holds the descriptor of its name, and each descriptor converts into it.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Layer {
            $(#[doc = concat!("See [`", stringify!($name), "`].")] $name($name),)*
        }

        impl Layer {
            /// The name of every kind of layer.
            pub const KINDS: &[&str] = &[$(stringify!($name)),*];

            /// The descriptor's name, such as `Convolution2d`.
            pub fn kind(&self) -> &'static str {
                match self {
                    $(Self::$name(_) => stringify!($name),)*
                }
            }

            pub(crate) fn named_fields(&self) -> Vec<(&'static str, &dyn std::fmt::Debug)> {
                match self {
                    $(Self::$name(descriptor) => descriptor.named_fields(),)*
                }
            }

            fn rules(&self) -> &dyn Infer {
                match self {
                    $(Self::$name(descriptor) => descriptor,)*
                }
            }
        }

        $(impl From<$name> for Layer {
            fn from(descriptor: $name) -> Self {
                Self::$name(descriptor)
            }
        })*

        mod kinds {
            use super::fields::{Kind, KindVisitor, assert_distinct};
            use super::*;

            const _: () = assert_distinct(&[$($number),*]);

            $(impl Kind for $name {
                const NUMBER: u16 = $number;
                const NAME: &'static str = stringify!($name);

                fn of(layer: &Layer) -> Option<&Self> {
                    if let Layer::$name(descriptor) = layer { Some(descriptor) } else { None }
                }
            })*

            /// Shows a visitor the type of every descriptor.
            pub fn visit_kinds<V>(visitor: &mut V)
            where
                $(V: KindVisitor<$name>,)*
            {
                $(KindVisitor::<$name>::visit(visitor);)*
            }
        }
    };
}

/// Returns the formatted reason as an error unless the condition holds.
macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($reason)+).into());
        }
    };
}

/// The same for a form that a model may have, but Ulna does not support.
macro_rules! supported_if {
    ($condition:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::RuleError::unsupported(format!($($reason)+)));
        }
    };
}
