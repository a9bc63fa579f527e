use std::fmt;

use crate::{DataType, Dims, Error, QuantParams, Quantization, Shape, Size};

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
///
/// In a graph, its sizes may be dynamic. [`Self::shape`], [`Self::elements`] and [`Self::bytes`] then panic, so code that
/// may see such a graph reads [`Self::dims`]. Tensors, ports and the graphs that a backend is given are always fixed.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorInfo {
    dims: Dims,
    encoding: Encoding,
}

impl TensorInfo {
    /// Checks that the shape is within the limits and that the quantization fits it.
    pub fn new(shape: impl AsRef<[usize]>, encoding: impl Into<Encoding>) -> Result<Self, Error> {
        Self::checked(Shape::new(shape)?.into(), encoding.into())
    }

    /// The same with sizes that may be [dynamic](crate::Graph::dimension).
    pub fn sized(dims: impl AsRef<[Size]>, encoding: impl Into<Encoding>) -> Result<Self, Error> {
        Self::checked(Dims::new(dims)?, encoding.into())
    }

    fn checked(dims: Dims, encoding: Encoding) -> Result<Self, Error> {
        if let Some(quantization) = &encoding.quantization {
            quantization.check(&dims, encoding.data_type)?;
        }
        let info = Self { dims, encoding };
        if info.fixed_bytes().is_some_and(|bytes| bytes > isize::MAX as usize) {
            return Err(Error::TooLarge(format!("{info} is too large for this address space")));
        }
        Ok(info)
    }

    /// The same encoding with another shape.
    pub fn with_shape(&self, shape: impl AsRef<[usize]>) -> Result<Self, Error> {
        Self::new(shape, self.encoding.clone())
    }

    pub(crate) fn set_shape(&mut self, shape: Shape) -> Result<(), Error> {
        // Only these can be refused.
        if self.channel_axis().is_some() || usize::BITS < 64 {
            self.with_shape(shape)?;
        }
        self.dims = shape.into();
        Ok(())
    }

    /// The same encoding with other sizes, which may be dynamic.
    pub fn with_dims(&self, dims: impl AsRef<[Size]>) -> Result<Self, Error> {
        Self::sized(dims, self.encoding.clone())
    }

    /// The dimensions, which may be dynamic.
    #[inline]
    pub fn dims(&self) -> Dims {
        self.dims
    }

    /// The number of dimensions.
    #[inline]
    pub fn rank(&self) -> usize {
        self.dims.rank()
    }

    /// Whether no dimension is dynamic.
    #[inline]
    pub fn is_fixed(&self) -> bool {
        self.dims.is_fixed()
    }

    /// The dimensions, which must be fixed.
    #[inline]
    pub fn shape(&self) -> Shape {
        self.fixed_shape().unwrap_or_else(|| not_fixed(self))
    }

    /// The dimensions, if all are fixed.
    #[inline]
    pub fn fixed_shape(&self) -> Option<Shape> {
        self.dims.fixed()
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

    /// The number of elements of a fixed shape.
    #[inline]
    pub fn elements(&self) -> usize {
        self.fixed_elements().unwrap_or_else(|| not_fixed(self))
    }

    /// The number of elements, if the shape is fixed.
    #[inline]
    pub fn fixed_elements(&self) -> Option<usize> {
        self.dims.fixed_elements()
    }

    /// The number of bytes that the elements of a fixed shape take.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.fixed_bytes().unwrap_or_else(|| not_fixed(self))
    }

    /// The number of bytes that the elements take, if the shape is fixed.
    #[inline]
    pub fn fixed_bytes(&self) -> Option<usize> {
        Some(self.fixed_elements()?.saturating_mul(self.data_type().size()))
    }
}

#[cold]
fn not_fixed(info: &TensorInfo) -> ! {
    panic!("{info} has dynamic dimensions; read them with `dims`")
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.data_type(), self.dims)
    }
}
