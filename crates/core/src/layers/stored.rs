//! Descriptors as trees of numbered values. This is for `ulna-serializer` alone, and no part of the stable API.

use std::sync::Arc;

use super::Clamp;
#[cfg(test)]
use super::format_page::Page;
use crate::{Graph, QuantParams, TensorInfo};

/// A descriptor, or a part of one.
#[derive(Debug, PartialEq)]
pub enum Value {
    /// A size, a mask, a bool or a choice.
    Natural(u64),
    Integer(i64),
    /// The bits of an `f32`, so that equal values are the same to the sign of a zero.
    Real(u32),
    Text(String),
    Bytes(Vec<u8>),
    Info(Box<TensorInfo>),
    Graph(Arc<Graph>),
    List(Vec<Value>),
    Record(Record),
}

/// The fields of a descriptor, with their numbers.
#[derive(Debug, Default, PartialEq)]
pub struct Record(pub Vec<(u16, Value)>);

/// A layer as the number of its kind and its descriptor.
pub trait StoredLayer: Sized {
    fn store(&self) -> (u16, Value);

    fn restore(kind: u16, descriptor: Value) -> Result<Self, String>;
}

/// A type that a descriptor's field may have.
pub(super) trait Stored: Sized {
    fn store(&self) -> Value;

    fn restore(value: Value) -> Result<Self, String>;

    /// Lists the type's numbers, if it has any, and gives its name in the format's manual.
    #[cfg(test)]
    fn document(page: &mut Page) -> String;
}

impl Record {
    pub(super) fn of(value: Value) -> Result<Self, String> {
        let Value::Record(record) = value else { return Err("expected a record".into()) };
        Ok(record)
    }

    pub(super) fn put<T: Stored>(&mut self, number: u16, field: &T, default: Option<&T>) {
        let value = field.store();
        if default.is_none_or(|default| default.store() != value) {
            self.0.insert(self.0.partition_point(|field| field.0 < number), (number, value));
        }
    }

    pub(super) fn take<T: Stored>(&mut self, number: u16, name: &str, default: Option<T>) -> Result<T, String> {
        let Some(position) = self.0.iter().position(|field| field.0 == number) else {
            return default.ok_or_else(|| format!("field {name} is missing"));
        };
        let (_, value) = self.0.remove(position);
        require!(self.0.iter().all(|field| field.0 != number), "field {name} is given twice");
        T::restore(value).map_err(|reason| format!("field {name}: {reason}"))
    }

    /// A field that nothing took may change the layer's meaning, so it cannot be ignored.
    pub(super) fn finish(self) -> Result<(), String> {
        self.0.first().map_or(Ok(()), |field| Err(unknown("field", field.0.into())))
    }
}

/// The refusal of a number that this release has not given out.
pub fn unknown(what: &str, number: u32) -> String {
    format!("Ulna {} knows no {what} {number}; the file may come from a later release", env!("CARGO_PKG_VERSION"))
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

/// Implements [`Stored`] for types that are one variant of [`Value`]. Restoring gives `None` if it is out of range.
macro_rules! leaves {
    ($($type:ty as $variant:ident $name:literal: $store:expr, $restore:expr;)*) => {$(
        impl Stored for $type {
            fn store(&self) -> Value {
                let store: fn(&Self) -> _ = $store;
                Value::$variant(store(self))
            }

            fn restore(value: Value) -> Result<Self, String> {
                let Value::$variant(stored) = value else { return Err(concat!("expected type ", $name).into()) };
                Some(stored).and_then($restore).ok_or_else(|| "it is out of range".into())
            }

            #[cfg(test)]
            fn document(_: &mut Page) -> String {
                $name.into()
            }
        }
    )*};
}

leaves! {
    bool as Natural "bool": |&flag| flag.into(), |number| (number <= 1).then_some(number == 1);
    u32 as Natural "natural": |&number| number.into(), |number| number.try_into().ok();
    usize as Natural "natural": |&number| number as u64, |number| number.try_into().ok();
    i32 as Integer "integer": |&number| number.into(), |number| number.try_into().ok();
    i64 as Integer "integer": |&number| number, Some;
    f32 as Real "real": |real| real.to_bits(), |bits| Some(f32::from_bits(bits));
    String as Text "text": Self::clone, Some;
    Vec<u8> as Bytes "bytes": Self::clone, Some;
    TensorInfo as Info "info": |info| Box::new(info.clone()), |info| Some(*info);
    Arc<Graph> as Graph "subgraph": Self::clone, Some;
}

fn list<'a, T: Stored + 'a>(items: impl IntoIterator<Item = &'a T>) -> Value {
    Value::List(items.into_iter().map(T::store).collect())
}

impl<T: Stored> Stored for Vec<T> {
    fn store(&self) -> Value {
        list(self)
    }

    fn restore(value: Value) -> Result<Self, String> {
        let Value::List(items) = value else { return Err("expected a list".into()) };
        items.into_iter().map(T::restore).collect()
    }

    #[cfg(test)]
    fn document(page: &mut Page) -> String {
        format!("[{}]", T::document(page))
    }
}

impl<T: Stored, const N: usize> Stored for [T; N] {
    fn store(&self) -> Value {
        list(self)
    }

    fn restore(value: Value) -> Result<Self, String> {
        Vec::restore(value)?.try_into().map_err(|items: Vec<T>| format!("expected {N} items, found {}", items.len()))
    }

    #[cfg(test)]
    fn document(page: &mut Page) -> String {
        format!("[{}; {N}]", T::document(page))
    }
}

impl<T: Stored> Stored for Option<T> {
    fn store(&self) -> Value {
        list(self)
    }

    fn restore(value: Value) -> Result<Self, String> {
        let mut items = Vec::restore(value)?;
        require!(items.len() <= 1, "expected one item or none, found {}", items.len());
        Ok(items.pop())
    }

    #[cfg(test)]
    fn document(page: &mut Page) -> String {
        format!("{}?", T::document(page))
    }
}

/// Implements [`Stored`] for plain structs, as records in which every field is required.
macro_rules! records {
    ($($name:ident { $($number:literal => $field:ident: $type:ty),* })*) => {$(
        impl Stored for $name {
            fn store(&self) -> Value {
                Value::Record(Record(vec![$(($number, self.$field.store())),*]))
            }

            fn restore(value: Value) -> Result<Self, String> {
                let mut record = Record::of(value)?;
                let restored = Self { $($field: record.take::<$type>($number, stringify!($field), None)?),* };
                record.finish().map(|()| restored)
            }

            #[cfg(test)]
            fn document(page: &mut Page) -> String {
                page.descriptor(stringify!($name), |page| {
                    vec![$(page.field::<$type>($number, stringify!($field), None)),*]
                })
            }
        }
    )*};
}

records! {
    Clamp { 1 => min: f32, 2 => max: f32 }
    QuantParams { 1 => scale: f32, 2 => zero_point: i32 }
}
