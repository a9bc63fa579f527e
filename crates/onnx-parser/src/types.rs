//! What is known of a value before the model runs, where a [`TensorInfo`](ulna_core::TensorInfo) cannot say it: what a
//! sequence, an optional or a map holds.

use std::fmt;
use std::sync::Arc;

use ulna_core::{DataType, Dims};
use ulna_import::Result;

use crate::{schema, tensors};

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Tensor(DataType, ItemSizes),
    Sequence(Arc<Type>),
    Optional(Arc<Type>),
    /// The types of its keys and its values.
    Map(DataType, DataType),
}

/// What the shapes of some tensors have in common.
#[derive(Clone, Debug, PartialEq)]
pub enum ItemSizes {
    /// There is no tensor yet, as in an empty sequence.
    NoneYet,
    /// A rank, and the sizes that are fixed.
    Ranked(Vec<Option<usize>>),
    /// Not even a rank.
    Unknown,
}

impl ItemSizes {
    pub fn of(dims: Dims) -> Self {
        Self::Ranked(dims.iter().map(|size| size.fixed()).collect())
    }
}

impl Type {
    /// `None` if the file leaves it empty.
    pub fn read(declared: &schema::Type) -> Result<Option<Self>> {
        supported_if!(declared.opaque.is_none() && declared.sparse_tensor.is_none(), "it is sparse or opaque");
        if let Some(sequence) = &declared.sequence {
            return Ok(Self::read_inner(sequence.item.as_deref())?.map(|item| Self::Sequence(item.into())));
        }
        if let Some(optional) = &declared.optional {
            return Ok(Self::read_inner(optional.item.as_deref())?.map(|item| Self::Optional(item.into())));
        }
        if let Some(map) = &declared.map {
            let Some(Self::Tensor(values, _)) = Self::read_inner(map.value.as_deref())? else {
                return Err(unsupported!("the values of its map are no numbers or strings"));
            };
            return Ok(Some(Self::Map(tensors::data_type(tensors::element(map.key.into())?)?, values)));
        }
        let Some(tensor) = declared.tensor.as_ref().filter(|tensor| tensor.element != 0) else { return Ok(None) };
        let sizes = match &tensor.shape {
            Some(shape) => {
                ItemSizes::Ranked(shape.dimensions.iter().map(|axis| tensors::size(axis.size?).ok()).collect())
            }
            None => ItemSizes::Unknown,
        };
        Ok(Some(Self::Tensor(tensors::data_type(tensors::element(tensor.element.into())?)?, sizes)))
    }

    fn read_inner(declared: Option<&schema::Type>) -> Result<Option<Self>> {
        declared.map_or(Ok(None), Self::read)
    }

    /// The type of the elements of the tensor that stands for such a value. A sequence of maps is a vector of them.
    pub fn data_type(&self) -> DataType {
        match self {
            Self::Tensor(data_type, _) => *data_type,
            Self::Sequence(item) if matches!(**item, Self::Map(..)) => DataType::Map,
            Self::Sequence(_) | Self::Optional(_) => DataType::Tensor,
            Self::Map(..) => DataType::Map,
        }
    }

    /// What holds for values of both types.
    pub fn join(&self, other: &Self) -> Result<Self> {
        Ok(match (self, other) {
            (Self::Tensor(a, own), Self::Tensor(b, theirs)) if a == b => Self::Tensor(*a, join_sizes(own, theirs)),
            (Self::Sequence(a), Self::Sequence(b)) => Self::Sequence(a.join(b)?.into()),
            (Self::Optional(a), Self::Optional(b)) => Self::Optional(a.join(b)?.into()),
            _ if self == other => self.clone(),
            _ => return Err(format!("{self} and {other} are not of one type").into()),
        })
    }

    /// The same with no size fixed.
    pub fn with_any_sizes(&self) -> Self {
        self.map_sizes(|sizes| match sizes {
            ItemSizes::Ranked(sizes) => ItemSizes::Ranked(vec![None; sizes.len()]),
            other => other.clone(),
        })
    }

    /// The type of a container that is empty, and so says nothing of shapes unless it is declared with some.
    pub fn when_empty(&self) -> Self {
        self.map_sizes(|sizes| if *sizes == ItemSizes::Unknown { ItemSizes::NoneYet } else { sizes.clone() })
    }

    fn map_sizes(&self, change: fn(&ItemSizes) -> ItemSizes) -> Self {
        match self {
            Self::Tensor(data_type, sizes) => Self::Tensor(*data_type, change(sizes)),
            Self::Sequence(item) => Self::Sequence(item.map_sizes(change).into()),
            Self::Optional(item) => Self::Optional(item.map_sizes(change).into()),
            Self::Map(..) => self.clone(),
        }
    }
}

fn join_sizes(a: &ItemSizes, b: &ItemSizes) -> ItemSizes {
    match (a, b) {
        (ItemSizes::NoneYet, other) | (other, ItemSizes::NoneYet) => other.clone(),
        (ItemSizes::Ranked(a), ItemSizes::Ranked(b)) if a.len() == b.len() => {
            ItemSizes::Ranked(a.iter().zip(b).map(|(&a, &b)| if a == b { a } else { None }).collect())
        }
        _ => ItemSizes::Unknown,
    }
}

/// As ONNX spells it: `seq(map(string,tensor(float)))`.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(data_type, _) => write!(f, "tensor({})", element_name(*data_type)),
            Self::Sequence(item) => write!(f, "seq({item})"),
            Self::Optional(item) => write!(f, "optional({item})"),
            Self::Map(keys, values) => write!(f, "map({},tensor({}))", element_name(*keys), element_name(*values)),
        }
    }
}

fn element_name(data_type: DataType) -> String {
    match data_type {
        DataType::F32 => "float".into(),
        DataType::F64 => "double".into(),
        other => other.to_string(),
    }
}
