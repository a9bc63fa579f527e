//! What the names of a graph stand for.
//!
//! A sequence or an optional whose contents are known as the model loads costs nothing: it is a list of values. Any other is
//! a [`Container`], which the run fills.

use std::rc::Rc;

use ulna_core::layers::{ConcatFromSequence, ItemShapes, SplitToSequence};
use ulna_core::{DataType, Dim, Tensor, TensorInfo};
use ulna_import::Result;

use crate::builder::Builder;
use crate::tensors::{Constant, Nibbles};
use crate::types::{ItemSizes, Type};
use crate::value::{Value, concat};

#[derive(Clone)]
pub enum Item<'b> {
    Tensor(Value<'b>),
    /// At least one tensor.
    Sequence(Rc<[Value<'b>]>),
    /// An optional that has a value.
    Present(Rc<Item<'b>>),
    Container(Container<'b>),
    Nibbles(Nibbles),
}

/// A sequence, an optional or a map, as a tensor of [objects](ulna_core::Object).
#[derive(Clone)]
pub struct Container<'b> {
    pub value: Value<'b>,
    pub kind: Type,
}

impl<'b> Item<'b> {
    pub fn of(constant: Constant, builder: &'b Builder<'b>) -> Result<Self> {
        match constant {
            Constant::Tensor(tensor) => builder.constant(tensor).map(Self::Tensor),
            Constant::Nibbles(nibbles) => Ok(Self::Nibbles(nibbles)),
        }
    }

    /// An empty sequence, or an optional without a value.
    pub fn empty(kind: Type, builder: &'b Builder<'b>) -> Result<Self> {
        let shape: &[usize] = if matches!(kind, Type::Sequence(_)) { &[0] } else { &[] };
        let value = builder.constant(Tensor::zeros(TensorInfo::new(shape, kind.data_type())?)?)?;
        Ok(Self::Container(Container { value, kind }))
    }

    /// The inverse of [`Self::packed`].
    pub fn unpacked(value: Value<'b>, kind: &Type) -> Self {
        match kind {
            Type::Tensor(..) => Self::Tensor(value),
            _ => Self::Container(Container { value, kind: kind.clone() }),
        }
    }

    /// The item as one value, as it passes in and out of a graph, with its type.
    pub fn packed(&self) -> Result<(Value<'b>, Type)> {
        match self {
            Self::Sequence(values) => {
                let mut kind = type_of(values[0]);
                for &value in &values[1..] {
                    kind = kind.join(&type_of(value))?;
                }
                let parts = values.iter().map(|&value| sequence_of(value)).collect::<Result<Vec<_>>>()?;
                Ok((concat(&parts, 0)?, Type::Sequence(kind.into())))
            }
            Self::Present(item) => {
                let (value, kind) = item.packed()?;
                Ok((sequence_of(value)?.scalar()?, Type::Optional(kind.into())))
            }
            Self::Container(Container { value, kind }) => Ok((*value, kind.clone())),
            Self::Tensor(_) | Self::Nibbles(_) => self.tensor().map(|value| (value, type_of(value))),
        }
    }

    pub fn tensor(&self) -> Result<Value<'b>> {
        match self {
            Self::Tensor(value) => Ok(*value),
            Self::Sequence(_) => Err("expected a tensor, found a sequence".into()),
            Self::Present(_) => Err("expected a tensor, found an optional".into()),
            Self::Container(container) => Err(format!("expected a tensor, found {}", container.kind).into()),
            Self::Nibbles(_) => Err(unsupported!("4-bit elements are supported only as weights to dequantize")),
        }
    }

    /// bfloat16 is float32 between a model's edges.
    pub fn widened(self) -> Result<Self> {
        match self {
            Self::Tensor(value) if value.data_type() == DataType::BF16 => value.to_f32().map(Self::Tensor),
            other => Ok(other),
        }
    }

    pub fn values(&self) -> &[Value<'b>] {
        match self {
            Self::Tensor(value) | Self::Container(Container { value, .. }) => std::slice::from_ref(value),
            Self::Sequence(values) => values,
            Self::Present(item) => item.values(),
            Self::Nibbles(_) => &[],
        }
    }

    /// An item of the same kind, whose values are the next ones of `values`.
    pub fn with_values<'i>(&self, values: &mut impl Iterator<Item = Value<'i>>) -> Item<'i> {
        match self {
            Self::Tensor(_) => Item::Tensor(values.next().expect("there is one for each")),
            Self::Sequence(own) => Item::Sequence(values.take(own.len()).collect()),
            Self::Present(item) => Item::Present(item.with_values(values).into()),
            Self::Container(own) => Item::unpacked(values.next().expect("there is one for each"), &own.kind),
            Self::Nibbles(nibbles) => Item::Nibbles(nibbles.clone()),
        }
    }
}

impl<'b> From<Value<'b>> for Item<'b> {
    fn from(value: Value<'b>) -> Self {
        Self::Tensor(value)
    }
}

pub fn pack_all<'b>(items: &[Item<'b>]) -> Result<Vec<(Value<'b>, Type)>> {
    items.iter().map(Item::packed).collect()
}

pub fn unpack_all<'b>(values: &[Value<'b>], kinds: &[Type]) -> Vec<Item<'b>> {
    values.iter().zip(kinds).map(|(&value, kind)| Item::unpacked(value, kind)).collect()
}

pub fn type_of(value: Value<'_>) -> Type {
    Type::Tensor(value.data_type(), ItemSizes::of(value.shape()))
}

/// A sequence whose one item is the value.
pub fn sequence_of(value: Value<'_>) -> Result<Value<'_>> {
    let one = value.builder.list(&[1.into()])?;
    value.builder.layer(SplitToSequence::new(0).keep_axis(false), &[value.unsqueeze(0)?, one])
}

/// The one item of a sequence, which is of the given type.
pub fn only_item<'b>(sequence: Value<'b>, kind: &Type) -> Result<Item<'b>> {
    let sizes = match kind {
        Type::Tensor(_, sizes) => ranked(sizes)?.to_vec(),
        Type::Sequence(_) => vec![None],
        Type::Optional(_) | Type::Map(..) => Vec::new(),
    };
    let dims = [dims![1], first_shape(sequence, &sizes)?].concat();
    let layer = ConcatFromSequence::sized(0, sequence.builder.sizes(dims)?).new_axis(true);
    Ok(Item::unpacked(sequence.apply_as(layer, kind.data_type())?.squeeze(0)?, kind))
}

pub fn ranked(sizes: &ItemSizes) -> Result<&[Option<usize>]> {
    match sizes {
        ItemSizes::Ranked(sizes) => Ok(sizes),
        _ => Err(unsupported!("the rank of the tensors in it is not known, or is not the same for all")),
    }
}

/// The shape of the first item of a sequence. Its sizes that are not `known` are read when the model runs.
pub fn first_shape(sequence: Value<'_>, known: &[Option<usize>]) -> Result<Vec<Dim>> {
    if let Some(fixed) = known.iter().map(|size| size.map(Dim::from)).collect() {
        return Ok(fixed);
    }
    let read = sequence.slice(0, 0, 1)?.apply(ItemShapes::new(known.len()))?.numbers()?;
    Ok(known.iter().zip(read).map(|(known, read)| known.map_or(read, Dim::from)).collect())
}
