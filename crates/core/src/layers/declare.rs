//! The macros that declare layers.
//!
//! Each kind, field and choice has a number before its `=>`, by which `.ulna` files know it. Names and order are free
//! to change; a number is never changed or used again. A field that is added later must have a default which keeps
//! the layer's meaning, and a default never changes: files leave out the fields that are at theirs.

/// Declares a descriptor. Fields before the `;` are arguments of `new`; those after it have defaults and setters.
macro_rules! descriptor {
    ($(#[$doc:meta])* $name:ident {
        $($(#[$required_doc:meta])* $required_number:literal => $required:ident: $required_type:ty),*;
        $($(#[$optional_doc:meta])* $number:literal => $optional:ident: $optional_type:ty = $default:expr),* $(,)?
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
            pub fn new($($required: $required_type),*) -> Self {
                Self { $($required,)* $($optional: $default,)* }
            }

            $(
                $(#[$optional_doc])*
                #[must_use]
                pub fn $optional(mut self, $optional: $optional_type) -> Self {
                    self.$optional = $optional;
                    self
                }
            )*
        }

        const _: () = super::stored::assert_distinct(&[$($required_number,)* $($number,)*]);

        // Not every descriptor has fields of both sorts.
        #[allow(unused_mut, unused_variables)]
        impl super::stored::Stored for $name {
            fn store(&self) -> super::stored::Value {
                let (mut record, defaults) = (super::stored::Record::default(), Self::new($(self.$required.clone()),*));
                $(record.put($required_number, &self.$required, None);)*
                $(record.put($number, &self.$optional, Some(&defaults.$optional));)*
                super::stored::Value::Record(record)
            }

            fn restore(value: super::stored::Value) -> Result<Self, String> {
                let mut record = super::stored::Record::of(value)?;
                let mut descriptor = Self::new($(record.take($required_number, stringify!($required), None)?),*);
                $(descriptor.$optional = record.take($number, stringify!($optional), Some(descriptor.$optional))?;)*
                record.finish().map(|()| descriptor)
            }

            #[cfg(test)]
            fn document(page: &mut super::format_page::Page) -> String {
                page.descriptor(stringify!($name), |page| vec![
                    $(page.field::<$required_type>($required_number, stringify!($required), None),)*
                    $(page.field::<$optional_type>($number, stringify!($optional), Some(stringify!($default))),)*
                ])
            }
        }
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

        const _: () = super::stored::assert_distinct(&[$($number),*]);

        impl super::stored::Stored for $name {
            fn store(&self) -> super::stored::Value {
                super::stored::Value::Natural(match self {
                    $(Self::$variant => $number,)*
                })
            }

            fn restore(value: super::stored::Value) -> Result<Self, String> {
                match u32::restore(value)? {
                    $($number => Ok(Self::$variant),)*
                    number => Err(super::stored::unknown(stringify!($name), number)),
                }
            }

            #[cfg(test)]
            fn document(page: &mut super::format_page::Page) -> String {
                page.choice(stringify!($name), &[$(($number, stringify!($variant))),*])
            }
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

        const _: () = stored::assert_distinct(&[$($number),*]);

        impl stored::StoredLayer for Layer {
            fn store(&self) -> (u16, stored::Value) {
                match self {
                    $(Self::$name(descriptor) => ($number, stored::Stored::store(descriptor)),)*
                }
            }

            fn restore(kind: u16, descriptor: stored::Value) -> Result<Self, String> {
                let (name, layer) = match kind {
                    $($number => (stringify!($name), stored::Stored::restore(descriptor).map(Self::$name)),)*
                    _ => return Err(stored::unknown("layer kind", kind.into())),
                };
                layer.map_err(|reason| format!("{name}: {reason}"))
            }
        }

        #[cfg(test)]
        const STORED_KINDS: &[(u16, fn(&mut format_page::Page) -> String)] =
            &[$(($number, <$name as stored::Stored>::document)),*];
    };
}

/// Returns the formatted reason as an error unless the condition holds.
macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($reason)+));
        }
    };
}
