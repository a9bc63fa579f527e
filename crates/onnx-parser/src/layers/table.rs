//! Tables of operators: the translation for each name.

use ulna_import::Result;

use crate::item::Item;
use crate::operator::Op;
use crate::value::Value;

pub const STANDARD: &str = "";
pub const MICROSOFT: &str = "com.microsoft";

pub type Translation = for<'b> fn(&Op<'b>) -> Result<Vec<Item<'b>>>;

pub struct Table {
    /// The domain and the name of each operator.
    pub names: &'static [(&'static str, &'static str)],
    pub find: fn(&str, &str) -> Option<Translation>,
}

/// Declares a module's `TABLE`.
macro_rules! operators {
    (|$op:ident| $($domain:ident { $($($name:ident)|+ => $translation:expr,)* })*) => {
        pub const TABLE: $crate::layers::table::Table = $crate::layers::table::Table {
            names: &[$($($(($domain, stringify!($name)),)+)*)*],
            // Each translation is a function of its own, so that the frames of nested graphs stay small.
            find: |domain, name| match (domain, name) {
                $($($(($domain, stringify!($name)))|+ => {
                    Some(|$op| $translation.map($crate::layers::table::Results::into_items))
                })*)*
                _ => None,
            },
        };
    };
}

/// What a translation may give.
pub trait Results<'b> {
    fn into_items(self) -> Vec<Item<'b>>;
}

impl<'b> Results<'b> for Value<'b> {
    fn into_items(self) -> Vec<Item<'b>> {
        vec![self.into()]
    }
}

impl<'b> Results<'b> for Item<'b> {
    fn into_items(self) -> Vec<Item<'b>> {
        vec![self]
    }
}

impl<'b, T: Into<Item<'b>>> Results<'b> for Vec<T> {
    fn into_items(self) -> Vec<Item<'b>> {
        self.into_iter().map(T::into).collect()
    }
}
