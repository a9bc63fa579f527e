//! What shape rules are given, and the checks that they share.

use std::cell::RefCell;

use super::Movement;
use crate::dynamic::{Dimension, Dimensions, agree};
use crate::error::RuleError;
use crate::shape::listed;
use crate::{DataType, Dim, Dims, Encoding, MAX_RANK, NodeView, Shape, Size, TensorInfo};

/// A layer's results, or why it does not suit its operands.
pub(crate) type Inferred = Result<Vec<TensorInfo>, RuleError>;

/// The rules of one kind of layer.
pub(crate) trait Infer {
    fn infer(&self, operands: &Operands<'_>) -> Inferred;

    fn multiply_adds(&self, _node: NodeView<'_>) -> u64 {
        0
    }

    fn movement(&self) -> Option<Movement> {
        None
    }
}

/// A layer's inputs, and the encodings that were asked for its results.
pub(crate) struct Operands<'a> {
    pub inputs: &'a [&'a TensorInfo],
    pub encodings: &'a [Encoding],
    pub dimensions: &'a RefCell<Dimensions>,
    /// See [`NodeView::equal_sizes`].
    pub equal_sizes: RefCell<Vec<[Size; 2]>>,
}

impl<'a> Operands<'a> {
    pub fn exactly<const N: usize>(&self) -> Result<[&'a TensorInfo; N], String> {
        self.inputs.try_into().map_err(|_| format!("expected {N} operands, found {}", self.inputs.len()))
    }

    /// `N` operands and perhaps one more.
    pub fn with_optional<const N: usize>(&self) -> Result<([&'a TensorInfo; N], Option<&'a TensorInfo>), String> {
        match self.inputs.split_first_chunk() {
            Some((&required, rest)) if rest.len() <= 1 => Ok((required, rest.first().copied())),
            _ => Err(format!("expected {N} or {} operands, found {}", N + 1, self.inputs.len())),
        }
    }

    /// The encoding that was asked for a result, or else the default.
    pub fn encoding(&self, position: usize, default: &Encoding) -> Encoding {
        self.encodings.get(position).unwrap_or(default).clone()
    }

    /// A result of the same type as `like`, whose quantization the caller may choose.
    pub fn result(
        &self,
        position: usize,
        dims: impl AsRef<[Size]>,
        like: &TensorInfo,
    ) -> Result<TensorInfo, RuleError> {
        let mut encoding = self.encoding(position, like.encoding());
        encoding.data_type = like.data_type();
        info(dims, encoding)
    }

    /// The only result of a layer that moves elements, or compares them, without computing new ones.
    pub fn moved(&self, dims: impl AsRef<[Size]>, like: &TensorInfo) -> Inferred {
        per_tensor(like)?;
        Ok(vec![self.result(0, dims, like)?])
    }

    /// The only result of a layer that computes with floats, quantized numbers or plain integers.
    pub fn computed(&self, dims: impl AsRef<[Size]>, like: &TensorInfo) -> Inferred {
        numbers(like)?;
        let result = self.result(0, dims, like)?;
        numbers(&result)?;
        require!(like.is_quantized() == result.is_quantized(), "only one of operand and result is quantized");
        Ok(vec![result])
    }

    /// The only result of a layer that computes with floats or quantized numbers, but not plain integers.
    pub fn float_or_quantized(&self, dims: impl AsRef<[Size]>, like: &TensorInfo) -> Inferred {
        float_or_quantized(like)?;
        self.computed(dims, like)
    }

    /// The only result, which holds positions: `I32` unless `I64` was asked for.
    pub fn positions(&self, dims: impl AsRef<[Size]>) -> Inferred {
        let wide = self.encodings.first().is_some_and(|encoding| encoding.data_type == DataType::I64);
        Ok(vec![info(dims, if wide { DataType::I64 } else { DataType::I32 })?])
    }

    /// A number as the size of a result's axis.
    pub fn size(&self, dim: impl Into<Dim>) -> Result<Size, String> {
        self.dimensions.borrow_mut().size(dim)
    }

    /// A new dimension, whose size the layer finds as it runs.
    pub fn measured(&self) -> Size {
        self.dimensions.borrow_mut().push(Dimension::Measured)
    }

    /// Whether a size is fixed, or one of this graph's dimensions.
    pub fn knows(&self, size: Size) -> bool {
        !size.is_dynamic() || self.dimensions.borrow().entry(size).is_some()
    }

    /// For two sizes that must be equal: whether they may be. If only a run can tell, the graph records the pair.
    pub fn equal(&self, a: Size, b: Size) -> bool {
        if a != b && agree(a, b) {
            self.equal_sizes.borrow_mut().push([a, b]);
        }
        agree(a, b)
    }

    /// The same for two shapes.
    pub fn all_equal(&self, a: &[Size], b: &[Size]) -> bool {
        a.len() == b.len() && a.iter().zip(b).all(|(&a, &b)| self.equal(a, b))
    }

    /// The dimensions to which two shapes stretch when they are aligned at the right.
    pub fn broadcast(&self, a: &[Size], b: &[Size]) -> Result<Dims, String> {
        let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
        let (long, mut dims) = (Dims::new(long).map_err(|error| error.to_string())?, [Size::default(); MAX_RANK]);
        let dims = &mut dims[..long.rank()];
        dims.copy_from_slice(&long);
        for (dim, &other) in dims.iter_mut().rev().zip(short.iter().rev()).filter(|(dim, other)| **dim != **other) {
            require!(
                agree(*dim, other) || *dim == 1 || other == 1,
                "shapes {} and {} do not broadcast",
                listed(a),
                listed(b)
            );
            *dim = self.size(Dim::from(*dim).broadcast(other))?;
        }
        Dims::new(dims).map_err(|error| error.to_string())
    }

    pub fn check_encodings(&self, results: &[TensorInfo]) -> Result<(), String> {
        let asked = self.encodings.len();
        require!(asked == 0 || asked == results.len(), "it has {} results, not {asked}", results.len());
        for (result, encoding) in results.iter().zip(self.encodings) {
            require!(result.data_type() == encoding.data_type, "its result is {result}, not {}", encoding.data_type);
        }
        Ok(())
    }
}

pub fn info(dims: impl AsRef<[Size]>, encoding: impl Into<Encoding>) -> Result<TensorInfo, RuleError> {
    Ok(TensorInfo::sized(dims, encoding)?)
}

pub fn dims<const RANK: usize>(role: &str, tensor: &TensorInfo) -> Result<[Size; RANK], String> {
    (*tensor.dims()).try_into().map_err(|_| format!("{role} must have {RANK} dimensions, but is {tensor}"))
}

pub fn axis(tensor: &TensorInfo, axis: i32) -> Result<usize, String> {
    tensor.dims().axis(axis).ok_or_else(|| format!("{tensor} has no axis {axis}"))
}

pub fn per_tensor(tensor: &TensorInfo) -> Result<(), RuleError> {
    supported_if!(tensor.channel_axis().is_none(), "{tensor} is quantized per channel, which only weights may be");
    Ok(())
}

/// Requires floats, quantized numbers or plain integers.
pub fn numbers(tensor: &TensorInfo) -> Result<(), RuleError> {
    supported_if!(tensor.data_type().is_float() || tensor.data_type().is_integer(), "it cannot compute with {tensor}");
    require!(!tensor.is_quantized() || tensor.quant_params().scale > 0.0, "{tensor} has a quantization scale of zero");
    per_tensor(tensor)
}

/// Requires floats or quantized numbers.
pub fn float_or_quantized(tensor: &TensorInfo) -> Result<(), RuleError> {
    require!(tensor.data_type().is_float() || tensor.is_quantized(), "{tensor} is neither float nor quantized");
    numbers(tensor)
}

pub fn of_type(role: &str, tensor: &TensorInfo, data_type: DataType) -> Result<(), String> {
    require!(tensor.data_type() == data_type, "{role} must be {data_type}, but is {tensor}");
    Ok(())
}

pub fn indices(tensor: &TensorInfo) -> Result<(), String> {
    require!(tensor.data_type().is_integer(), "indices must be integers, but are {tensor}");
    Ok(())
}

pub fn same_type(a: &TensorInfo, b: &TensorInfo) -> Result<(), RuleError> {
    require!(a.data_type() == b.data_type(), "operands differ in type: {a} and {b}");
    per_tensor(b)
}

pub fn one_each(what: &str, count: usize, tensor: &TensorInfo) -> Result<(), String> {
    require!(count == tensor.rank(), "{count} {what} do not fit the dimensions of {tensor}");
    Ok(())
}

/// Whether a tensor may turn out to have one element.
pub fn is_single(tensor: &TensorInfo) -> bool {
    tensor.dims().iter().all(|&size| agree(size, 1))
}

/// Whether a tensor may turn out to have so many elements.
pub fn may_hold(tensor: &TensorInfo, count: impl Into<Size>) -> bool {
    tensor.fixed_elements().is_none_or(|elements| agree(elements, count))
}

/// The shape of a tensor that may have no dynamic dimension, since the layer's own geometry depends on it.
pub fn fixed(role: &str, tensor: &TensorInfo) -> Result<Shape, RuleError> {
    tensor
        .fixed_shape()
        .ok_or_else(|| RuleError::dynamic(&tensor.dims(), format!("{role} {tensor} must have a fixed shape")))
}

/// The same for some of its sizes.
pub fn counts<const N: usize>(role: &str, tensor: &TensorInfo, sizes: [Size; N]) -> Result<[usize; N], RuleError> {
    fixed(role, tensor)?;
    Ok(sizes.map(|size| size.fixed().unwrap_or_default()))
}

/// Checks the weights and the bias of a convolution or a dense layer, whose output channels lie along `axis`.
pub fn weighted(
    input: &TensorInfo,
    weights: &TensorInfo,
    axis: usize,
    bias: Option<&TensorInfo>,
) -> Result<(), RuleError> {
    use DataType::{F16, F32, F64, I8, I16, I32, I64, U8};
    float_or_quantized(input)?;
    let suitable = match (input.data_type(), weights.data_type()) {
        (F32 | F16, F32 | F16) | (F64, F64) => true,
        (F32, I8 | U8) | (I8 | U8 | I16, I8) | (U8, U8) | (I16, I16) => weights.is_quantized(),
        _ => false,
    };
    supported_if!(suitable, "weights {weights} do not suit input {input}, or lack a quantization");
    require!(!weights.dims().has_empty_axis(), "weights {weights} are empty");
    if let Some(found) = weights.channel_axis() {
        require!(found == axis, "the weights' scales lie on axis {found}, but the output channels on axis {axis}");
    }
    if let Some(bias) = bias {
        let channels = weights.dims()[axis];
        require!(may_hold(bias, channels), "bias {bias} does not fit {channels} output channels");
        let suitable = match input.data_type() {
            F32 | F16 => matches!(bias.data_type(), F32 | F16),
            F64 => bias.data_type() == F64,
            I16 => matches!(bias.data_type(), I32 | I64),
            _ => bias.data_type() == I32,
        };
        require!(suitable, "bias {bias} does not suit input {input}");
    }
    Ok(())
}
