//! The order of the keys of a [`Lookup`](crate::layers::Lookup).

use std::borrow::Cow;

use crate::{DataType, Object, Tensor};

/// The elements of a tensor, as keys.
pub enum Keys<'a> {
    /// Strings.
    Strings(&'a [Object]),
    /// Integers; or for floats, integers that are in the same order.
    Numbers(Cow<'a, [i64]>),
}

/// One of some [`Keys`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key<'a> {
    /// A string.
    String(&'a str),
    /// A number.
    Number(i64),
}

impl<'a> Keys<'a> {
    /// Those of a tensor. A table of strings or of `I64` is not copied.
    pub fn of(tensor: &'a Tensor) -> Self {
        match tensor.values::<i64>() {
            Ok(integers) => Self::Numbers(integers.into()),
            Err(_) if tensor.data_type() == DataType::String => Self::Strings(tensor.objects()),
            Err(_) if tensor.data_type().is_float() => {
                Self::Numbers(tensor.to_f64().into_iter().map(rank_of_float).collect())
            }
            Err(_) => Self::Numbers(tensor.to_i64().into()),
        }
    }

    /// The key at a position.
    #[inline]
    pub fn get(&self, position: usize) -> Key<'a> {
        match self {
            Self::Strings(strings) => string_key(&strings[position]),
            Self::Numbers(numbers) => Key::Number(numbers[position]),
        }
    }

    /// The position of a key among ones that are in ascending order.
    #[inline]
    pub fn find(&self, key: Key<'_>) -> Option<usize> {
        match (self, key) {
            (Self::Strings(strings), _) => strings.binary_search_by(|own| string_key(own).cmp(&key)).ok(),
            (Self::Numbers(numbers), Key::Number(number)) => numbers.binary_search(&number).ok(),
            (Self::Numbers(_), Key::String(_)) => None,
        }
    }

    /// The positions of the keys in ascending order. Equal ones keep their order.
    pub fn sorted_positions(&self) -> Vec<usize> {
        let mut positions = Vec::from_iter(match self {
            Self::Strings(strings) => 0..strings.len(),
            Self::Numbers(numbers) => 0..numbers.len(),
        });
        positions.sort_by_key(|&position| self.get(position));
        positions
    }
}

fn string_key(object: &Object) -> Key<'_> {
    Key::String(if let Object::String(text) = object { text } else { "" })
}

/// Both zeros have one rank, and so have all NaNs.
fn rank_of_float(value: f64) -> i64 {
    let magnitude = value.abs().to_bits() as i64;
    match value {
        _ if value.is_nan() => i64::MAX,
        ..0.0 => -magnitude,
        _ => magnitude,
    }
}
