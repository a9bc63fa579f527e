//! Descriptors as trees of numbered values, which is how a file holds them.

use std::sync::{Arc, LazyLock};

use ulna_core::layers::fields::{
    Choice, Field, FieldSource, FieldVisitor, FromFields, Kind, KindVisitor, VisitFields, visit_kinds,
};
use ulna_core::layers::*;
use ulna_core::{Graph, QuantParams, Size, TensorInfo};

use crate::Error;
#[cfg(test)]
use crate::tests::format_page::Page;

/// A descriptor, or a part of one.
#[derive(Debug, PartialEq)]
pub enum Value {
    /// A size, a mask, a bool or a choice.
    Natural(u64),
    /// A dynamic size.
    Symbol(Size),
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

/// The number of a layer's kind, and its descriptor.
pub fn store_layer(layer: &Layer) -> (u16, Value) {
    let stored = CODECS.iter().find_map(|codec| Some((codec.number, (codec.store)(layer)?)));
    stored.expect("every kind of layer has a codec")
}

/// The inverse of [`store_layer`].
pub fn restore_layer(kind: u16, descriptor: Value) -> Result<Layer, Error> {
    let codec = CODECS.iter().find(|codec| codec.number == kind).ok_or_else(|| unknown("layer kind", kind.into()))?;
    (codec.restore)(descriptor).map_err(|error| error.within(codec.name))
}

/// How one kind of layer is stored and restored.
struct Codec {
    number: u16,
    name: &'static str,
    store: fn(&Layer) -> Option<Value>,
    restore: fn(Value) -> Result<Layer, Error>,
}

struct Codecs(Vec<Codec>);

static CODECS: LazyLock<Vec<Codec>> = LazyLock::new(|| {
    let mut codecs = Codecs(Vec::new());
    visit_kinds(&mut codecs);
    codecs.0
});

impl<D: Kind + VisitFields<Recorder<D>> + FromFields<Record, Error>> KindVisitor<D> for Codecs {
    fn visit(&mut self) {
        self.0.push(Codec {
            number: D::NUMBER,
            name: D::NAME,
            store: |layer| D::of(layer).map(store_descriptor),
            restore: |value| restore_descriptor::<D>(value).map(Into::into),
        });
    }
}

/// Collects the fields of a descriptor that are required or are not at their defaults, in order of their numbers.
struct Recorder<D> {
    descriptor: D,
    defaults: D,
    fields: Vec<(u16, Value)>,
}

impl<D, T: Stored> FieldVisitor<D, T> for Recorder<D> {
    fn visit(&mut self, field: Field, get: fn(&D) -> &T) {
        let value = get(&self.descriptor).store();
        if field.default.is_none() || get(&self.defaults).store() != value {
            self.fields.insert(self.fields.partition_point(|known| known.0 < field.number), (field.number, value));
        }
    }
}

fn store_descriptor<D: Clone + VisitFields<Recorder<D>>>(descriptor: &D) -> Value {
    let mut recorder =
        Recorder { descriptor: descriptor.clone(), defaults: descriptor.with_defaults(), fields: vec![] };
    D::visit_fields(&mut recorder);
    Value::Record(Record(recorder.fields))
}

fn restore_descriptor<D: FromFields<Record, Error>>(value: Value) -> Result<D, Error> {
    Record::read(value, D::from_fields)
}

/// A type that a descriptor's field may have.
pub trait Stored: Sized {
    fn store(&self) -> Value;

    fn restore(value: Value) -> Result<Self, Error>;

    /// Lists the type's numbers, if it has any, and gives its name in the format's manual.
    #[cfg(test)]
    fn document(page: &mut Page) -> String;
}

impl Record {
    /// Lets `read` take all fields. One that it leaves may change the layer's meaning, so it cannot be ignored.
    fn read<T>(value: Value, read: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        let Value::Record(mut record) = value else { return Err(Error::Invalid("expected a record".into())) };
        let restored = read(&mut record)?;
        record.0.first().map_or(Ok(restored), |field| Err(unknown("field", field.0.into())))
    }
}

impl<T: Stored> FieldSource<T, Error> for Record {
    fn take(&mut self, number: u16, name: &str, default: Option<T>) -> Result<T, Error> {
        let Some(position) = self.0.iter().position(|field| field.0 == number) else {
            return default.ok_or_else(|| Error::Invalid(format!("field {name} is missing")));
        };
        let (_, value) = self.0.remove(position);
        if self.0.iter().any(|field| field.0 == number) {
            return Err(Error::Invalid(format!("field {name} is given twice")));
        }
        T::restore(value).map_err(|error| error.within(format_args!("field {name}")))
    }
}

/// The refusal of a number that this release has not given out.
pub fn unknown(what: &str, number: u32) -> Error {
    Error::Unsupported(format!(
        "Ulna {} knows no {what} {number}; the file may come from a later release",
        env!("CARGO_PKG_VERSION")
    ))
}

/// Implements [`Stored`] for types that are one variant of [`Value`]. Restoring gives `None` if it is out of range.
macro_rules! leaves {
    ($($type:ty as $variant:ident $name:literal: $store:expr, $restore:expr;)*) => {$(
        impl Stored for $type {
            fn store(&self) -> Value {
                let store: fn(&Self) -> _ = $store;
                Value::$variant(store(self))
            }

            fn restore(value: Value) -> Result<Self, Error> {
                let Value::$variant(stored) = value else { return Err(Error::Invalid(concat!("expected type ", $name).into())) };
                Some(stored).and_then($restore).ok_or_else(|| Error::Invalid("it is out of range".into()))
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
    f32 as Real "real": |float| float.to_bits(), |bits| Some(f32::from_bits(bits));
    String as Text "text": Self::clone, Some;
    Vec<u8> as Bytes "bytes": Self::clone, Some;
    TensorInfo as Info "info": |info| Box::new(info.clone()), |info| Some(*info);
    Arc<Graph> as Graph "subgraph": Self::clone, Some;
}

impl Stored for Size {
    fn store(&self) -> Value {
        self.fixed().map_or(Value::Symbol(*self), |count| count.store())
    }

    fn restore(value: Value) -> Result<Self, Error> {
        match value {
            Value::Symbol(symbol) => Ok(symbol),
            other => usize::restore(other).map(Size::from),
        }
    }

    #[cfg(test)]
    fn document(_: &mut Page) -> String {
        "natural".into()
    }
}

fn list<'a, T: Stored + 'a>(items: impl IntoIterator<Item = &'a T>) -> Value {
    Value::List(items.into_iter().map(T::store).collect())
}

impl<T: Stored> Stored for Vec<T> {
    fn store(&self) -> Value {
        list(self)
    }

    fn restore(value: Value) -> Result<Self, Error> {
        let Value::List(items) = value else { return Err(Error::Invalid("expected a list".into())) };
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

    fn restore(value: Value) -> Result<Self, Error> {
        Vec::restore(value)?
            .try_into()
            .map_err(|items: Vec<T>| Error::Invalid(format!("expected {N} items, found {}", items.len())))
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

    fn restore(value: Value) -> Result<Self, Error> {
        let mut items = Vec::restore(value)?;
        if items.len() > 1 {
            return Err(Error::Invalid(format!("expected one item or none, found {}", items.len())));
        }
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

            fn restore(value: Value) -> Result<Self, Error> {
                Record::read(value, |record| Ok(Self { $($field: record.take($number, stringify!($field), None)?),* }))
            }

            #[cfg(test)]
            fn document(page: &mut Page) -> String {
                page.record(stringify!($name), |page| {
                    $(page.field::<$type>(Field { number: $number, name: stringify!($field), default: None });)*
                })
            }
        }
    )*};
}

records! {
    Clamp { 1 => min: f32, 2 => max: f32 }
    QuantParams { 1 => scale: f32, 2 => zero_point: i32 }
}

/// Implements [`Stored`] for descriptors that are also fields of others.
macro_rules! nested {
    ($($name:ident)*) => {$(
        impl Stored for $name {
            fn store(&self) -> Value {
                store_descriptor(self)
            }

            fn restore(value: Value) -> Result<Self, Error> {
                restore_descriptor(value)
            }

            #[cfg(test)]
            fn document(page: &mut Page) -> String {
                page.record(Self::NAME, Self::visit_fields)
            }
        }
    )*};
}

nested!(Activation Slice);

/// Implements [`Stored`] for enums, as the numbers of their variants.
macro_rules! choices {
    ($($name:ident)*) => {$(
        impl Stored for $name {
            fn store(&self) -> Value {
                let variant = Self::VARIANTS.iter().find(|variant| variant.1 == *self);
                Value::Natural(variant.expect("every variant is listed").0.into())
            }

            fn restore(value: Value) -> Result<Self, Error> {
                let number = u32::restore(value)?;
                let variant = Self::VARIANTS.iter().find(|variant| u32::from(variant.0) == number);
                variant.map(|variant| variant.1).ok_or_else(|| unknown(Self::NAME, number))
            }

            #[cfg(test)]
            fn document(page: &mut Page) -> String {
                page.choice::<Self>()
            }
        }
    )*};
}

choices! {
    ActivationFunction ArgMinMaxFunction BinaryOperation ComparisonOperation DataLayout Distribution
    LogicalBinaryOperation NormalizationChannel NormalizationMethod OutputShapeRounding PaddingMethod PaddingMode
    PoolingAlgorithm ReduceOperation ResizeMethod ScatterNdFunction TreeAggregate UnaryOperation
}
