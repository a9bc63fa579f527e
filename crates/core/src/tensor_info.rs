use std::fmt;

use crate::{DataType, Error, QuantParams, Quantization, Shape};

/// How numbers are stored: a type and, for integers that stand for real numbers, a quantization.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Encoding {
    /// The stored type.
    pub data_type: DataType,
    /// What the stored integers stand for.
    pub quantization: Option<Quantization>,
}

impl Encoding {
    /// Integers with one scale and one zero point.
    pub fn quantized(data_type: DataType, scale: f32, zero_point: i32) -> Self {
        Self::with(data_type, Quantization::per_tensor(scale, zero_point))
    }

    /// Integers with any quantization.
    pub fn with(data_type: DataType, quantization: Quantization) -> Self {
        Self { data_type, quantization: Some(quantization) }
    }
}

impl From<DataType> for Encoding {
    fn from(data_type: DataType) -> Self {
        Self { data_type, quantization: None }
    }
}

/// All there is to know of a tensor but its values.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorInfo {
    shape: Shape,
    encoding: Encoding,
}

impl TensorInfo {
    /// Checks that the shape is within the limits and that the quantization fits it.
    pub fn new(shape: impl AsRef<[usize]>, encoding: impl Into<Encoding>) -> Result<Self, Error> {
        let (shape, encoding) = (Shape::new(shape)?, encoding.into());
        if let Some(quantization) = &encoding.quantization {
            quantization.check(&shape, encoding.data_type)?;
        }
        if shape.is_fixed() && shape.elements().saturating_mul(encoding.data_type.size()) > isize::MAX as usize {
            return Err(Error::TooLarge(format!("{}{shape} is too large for this address space", encoding.data_type)));
        }
        Ok(Self { shape, encoding })
    }

    /// The same encoding with another shape.
    pub fn with_shape(&self, shape: impl AsRef<[usize]>) -> Result<Self, Error> {
        Self::new(shape, self.encoding.clone())
    }

    /// The dimensions.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The stored type with its quantization.
    pub fn encoding(&self) -> &Encoding {
        &self.encoding
    }

    /// The stored type.
    pub fn data_type(&self) -> DataType {
        self.encoding.data_type
    }

    /// The quantization, if there is one.
    pub fn quantization(&self) -> Option<&Quantization> {
        self.encoding.quantization.as_ref()
    }

    /// Whether this is an 8-bit or 16-bit tensor with a quantization.
    pub fn is_quantized(&self) -> bool {
        self.quantization().is_some() && self.data_type().size() <= 2
    }

    /// The axis along which the quantization parameters differ, if the tensor is quantized per channel.
    pub fn channel_axis(&self) -> Option<usize> {
        self.quantization()?.axis()
    }

    /// The parameters of a tensor that is quantized as a whole; [`QuantParams::UNIT`] without a quantization.
    pub fn quant_params(&self) -> QuantParams {
        self.quantization().map_or(QuantParams::UNIT, |all| all.params()[0])
    }

    /// The parameters at a position along the quantization's axis.
    pub fn channel_quant_params(&self, channel: usize) -> QuantParams {
        self.quantization().map_or(QuantParams::UNIT, |all| all.params()[channel % all.params().len()])
    }

    /// The number of elements.
    #[inline]
    pub fn elements(&self) -> usize {
        self.shape.elements()
    }

    /// The number of bytes that the elements take.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.elements().saturating_mul(self.data_type().size())
    }
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.data_type(), self.shape)
    }
}
