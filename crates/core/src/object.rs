//! Elements that are not numbers.

use std::sync::Arc;

use crate::{DataType, Error, Tensor, TensorInfo};

/// An element of a tensor whose type [is no number](DataType::is_object). Clones share what it holds.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Object {
    /// No tensor, as in an optional without a value; or no map.
    Absent,
    /// Text.
    String(Arc<str>),
    /// An item of a sequence, or the value of an optional.
    Tensor(Arc<Tensor>),
    /// Keys with their values.
    Map(Map),
}

impl Object {
    pub(crate) fn zero(data_type: DataType) -> Self {
        if data_type == DataType::String { Self::String(Arc::default()) } else { Self::Absent }
    }

    pub(crate) fn is_of(&self, data_type: DataType) -> bool {
        match self {
            Self::Absent => data_type != DataType::String,
            Self::String(_) => data_type == DataType::String,
            Self::Tensor(_) => data_type == DataType::Tensor,
            Self::Map(_) => data_type == DataType::Map,
        }
    }

    /// The bytes that it refers to. Those that it shares with other objects count for each, but for the keys of maps.
    pub fn held_bytes(&self) -> u64 {
        match self {
            Self::Absent => 0,
            Self::String(text) => text.len() as u64,
            Self::Tensor(tensor) => {
                tensor.info().bytes() as u64 + tensor.objects().iter().map(Self::held_bytes).sum::<u64>()
            }
            Self::Map(map) => (map.keys.elements() * map.table.data_type().size()) as u64,
        }
    }
}

/// Keys, and a value for each. The maps that a classifier gives share their keys and one table of values.
#[derive(Clone, Debug)]
pub struct Map {
    keys: Arc<Tensor>,
    table: Arc<Tensor>,
    row: usize,
}

impl Map {
    /// A map of two vectors. Its keys are `I64` or `String`, and its values are numbers or strings.
    pub fn new(keys: Tensor, values: Tensor) -> Result<Self, Error> {
        let row = values.info().with_shape([1, values.elements()])?;
        Ok(Self::of_rows(keys, values.reinterpret(row)?)?.remove(0))
    }

    /// One for each row of a matrix, which has a column for each key.
    pub fn of_rows(keys: Tensor, table: Tensor) -> Result<Vec<Self>, Error> {
        let shape = table.shape();
        let fits = matches!(keys.data_type(), DataType::I64 | DataType::String)
            && !matches!(table.data_type(), DataType::Tensor | DataType::Map)
            && shape.rank() == 2
            && *keys.shape() == shape[1..];
        if !fits {
            return Err(Error::Tensor(format!("keys {} and values {} make no map", keys.info(), table.info())));
        }
        let (keys, table) = (Arc::new(keys), Arc::new(table));
        Ok((0..shape[0]).map(|row| Self { keys: Arc::clone(&keys), table: Arc::clone(&table), row }).collect())
    }

    /// Its keys, as a vector.
    pub fn keys(&self) -> &Tensor {
        &self.keys
    }

    /// A copy of its values, in the order of the keys.
    pub fn values(&self) -> Result<Tensor, Error> {
        let count = self.keys.elements();
        self.table.select(&Vec::from_iter(self.row * count..(self.row + 1) * count))
    }
}

impl PartialEq for Map {
    fn eq(&self, other: &Self) -> bool {
        self.keys == other.keys && self.values().ok() == other.values().ok()
    }
}

/// Strings, sequences, optionals and maps.
impl Tensor {
    /// A tensor of strings.
    ///
    /// ```
    /// let labels = ulna_core::Tensor::from_strings([2], ["cat", "dog"])?;
    /// assert_eq!(labels.strings()?, ["cat", "dog"]);
    /// # Ok::<(), ulna_core::Error>(())
    /// ```
    pub fn from_strings(
        shape: impl AsRef<[usize]>,
        strings: impl IntoIterator<Item = impl Into<Arc<str>>>,
    ) -> Result<Self, Error> {
        let objects = strings.into_iter().map(|text| Object::String(text.into())).collect();
        Self::from_objects(TensorInfo::new(shape, DataType::String)?, objects)
    }

    /// A sequence: a vector of tensors, whose shapes may differ.
    pub fn from_sequence(items: impl IntoIterator<Item = Tensor>) -> Result<Self, Error> {
        let objects = Vec::from_iter(items.into_iter().map(|item| Object::Tensor(item.into())));
        Self::from_objects(TensorInfo::new([objects.len()], DataType::Tensor)?, objects)
    }

    /// An optional: a scalar whose one element is a tensor, or is absent.
    pub fn from_optional(value: Option<Tensor>) -> Result<Self, Error> {
        let object = value.map_or(Object::Absent, |value| Object::Tensor(value.into()));
        Self::from_objects(TensorInfo::new([], DataType::Tensor)?, vec![object])
    }

    /// A scalar whose one element is a map.
    pub fn from_map(map: Map) -> Result<Self, Error> {
        Self::from_objects(TensorInfo::new([], DataType::Map)?, vec![Object::Map(map)])
    }

    /// Its strings; an error if it has another type.
    pub fn strings(&self) -> Result<Vec<&str>, Error> {
        self.present(DataType::String, |object| if let Object::String(text) = object { Some(&**text) } else { None })
    }

    /// The items of a sequence, or the value of an optional if it has one; an error if it has another type.
    pub fn tensors(&self) -> Result<Vec<&Tensor>, Error> {
        self.present(DataType::Tensor, |object| if let Object::Tensor(item) = object { Some(&**item) } else { None })
    }

    /// Its maps; an error if it has another type.
    pub fn maps(&self) -> Result<Vec<&Map>, Error> {
        self.present(DataType::Map, |object| if let Object::Map(map) = object { Some(map) } else { None })
    }

    fn present<T: ?Sized>(&self, data_type: DataType, read: fn(&Object) -> Option<&T>) -> Result<Vec<&T>, Error> {
        if self.data_type() != data_type {
            return Err(Error::Tensor(format!("expected {} values, found {data_type}", self.data_type())));
        }
        Ok(self.objects().iter().filter_map(read).collect())
    }
}
