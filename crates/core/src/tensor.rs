use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::{Buffer, DataType, Element, Encoding, Error, Shape, Storage, TensorInfo};

/// Bytes aligned for every element type.
#[derive(Clone, Debug)]
struct Aligned {
    words: Vec<u64>,
    len: usize,
}

impl Aligned {
    fn zeros(len: usize) -> Result<Self, Error> {
        let words = bytemuck::try_zeroed_vec(len.div_ceil(8)).map_err(|()| Error::OutOfMemory(len))?;
        Ok(Self { words, len })
    }

    fn copy_of(bytes: &[u8]) -> Self {
        Self { words: bytemuck::pod_collect_to_vec(bytes), len: bytes.len() }
    }
}

impl Storage for Aligned {
    fn bytes(&self) -> &[u8] {
        &cast_slice(&self.words)[..self.len]
    }
}

#[derive(Clone)]
enum Data {
    Owned(Aligned),
    Shared(Buffer),
}

/// An array of numbers, densely stored with the last dimension innermost.
///
/// A tensor owns its bytes or shares them with a [`Buffer`]; writing to a shared one copies them first.
#[derive(Clone)]
pub struct Tensor {
    info: TensorInfo,
    data: Data,
}

impl Tensor {
    /// A tensor whose bytes are all zero.
    pub fn zeros(info: TensorInfo) -> Result<Self, Error> {
        Ok(Self { data: Data::Owned(Aligned::zeros(info.bytes())?), info })
    }

    /// A copy of plain values.
    pub fn from_values<T: Element>(shape: impl AsRef<[usize]>, values: &[T]) -> Result<Self, Error> {
        Self::new(TensorInfo::new(shape, T::TYPE)?, values)
    }

    /// A copy of values in their stored type.
    pub fn new<T: Element>(info: TensorInfo, values: &[T]) -> Result<Self, Error> {
        let mut tensor = Self::zeros(info)?;
        tensor.set_values(values)?;
        Ok(tensor)
    }

    /// Real numbers, rounded to the stored type and its quantization.
    pub fn from_f32(info: TensorInfo, reals: &[f32]) -> Result<Self, Error> {
        let mut tensor = Self::zeros(info)?;
        tensor.set_f32(reals)?;
        Ok(tensor)
    }

    /// Shares little-endian bytes. They are copied only if they are not aligned for the type.
    pub fn from_buffer(info: TensorInfo, buffer: Buffer) -> Result<Self, Error> {
        if buffer.len() != info.bytes() {
            return Err(Error::Tensor(format!("{info} takes {} bytes, but there are {}", info.bytes(), buffer.len())));
        }
        let aligned = buffer.as_ptr().addr().is_multiple_of(info.data_type().size());
        let data = if aligned { Data::Shared(buffer) } else { Data::Owned(Aligned::copy_of(&buffer)) };
        Ok(Self { info, data })
    }

    /// The same tensor, whose clones now share its bytes.
    pub fn into_shared(self) -> Self {
        match self.data {
            Data::Owned(bytes) => Self { info: self.info, data: Data::Shared(Buffer::new(bytes)) },
            Data::Shared(_) => self,
        }
    }

    /// The same bytes read with another shape or quantization.
    pub fn reinterpret(self, info: TensorInfo) -> Result<Self, Error> {
        if (info.data_type(), info.elements()) != (self.data_type(), self.info.elements()) {
            return Err(Error::Tensor(format!("{} cannot be read as {info}", self.info)));
        }
        Ok(Self { info, data: self.data })
    }

    /// The shape and the encoding.
    pub fn info(&self) -> &TensorInfo {
        &self.info
    }

    /// The dimensions.
    pub fn shape(&self) -> Shape {
        self.info.shape()
    }

    /// The stored type.
    pub fn data_type(&self) -> DataType {
        self.info.data_type()
    }

    /// The stored bytes, aligned for the type.
    pub fn bytes(&self) -> &[u8] {
        match &self.data {
            Data::Owned(bytes) => bytes.bytes(),
            Data::Shared(buffer) => buffer,
        }
    }

    /// The stored bytes, to write.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        if let Data::Shared(buffer) = &self.data {
            self.data = Data::Owned(Aligned::copy_of(buffer));
        }
        let Data::Owned(bytes) = &mut self.data else { unreachable!("shared bytes were just copied") };
        &mut cast_slice_mut(&mut bytes.words)[..bytes.len]
    }

    /// The stored values; an error if `T` is not the stored type.
    pub fn values<T: Element>(&self) -> Result<&[T], Error> {
        self.check_type::<T>()?;
        bytemuck::checked::try_cast_slice(self.bytes()).map_err(invalid_bytes)
    }

    /// The stored values, to write; an error if `T` is not the stored type.
    pub fn values_mut<T: Element>(&mut self) -> Result<&mut [T], Error> {
        self.check_type::<T>()?;
        bytemuck::checked::try_cast_slice_mut(self.bytes_mut()).map_err(invalid_bytes)
    }

    /// Overwrites all values with ones of the stored type.
    pub fn set_values<T: Element>(&mut self, values: &[T]) -> Result<(), Error> {
        self.check_type::<T>()?;
        self.check_count(values.len())?;
        self.bytes_mut().copy_from_slice(cast_slice(values));
        Ok(())
    }

    /// The real numbers that the tensor stands for: dequantized, widened or converted.
    /// Of complex numbers it gives both parts, one after the other.
    pub fn to_f32(&self) -> Vec<f32> {
        match self.data_type() {
            DataType::F32 | DataType::Complex64 => cast_slice(self.bytes()).to_vec(),
            DataType::F16 => cast_slice::<u8, f16>(self.bytes()).to_f32_vec(),
            _ => {
                let run = channel_run(&self.info);
                let stored = self.to_i64().into_iter().enumerate();
                stored.map(|(at, value)| self.info.channel_grid(at / run).dequantize(value)).collect()
            }
        }
    }

    /// The stored numbers as integers, with no regard to quantization. Floats are truncated.
    pub fn to_i64(&self) -> Vec<i64> {
        fn widen<T: Pod + Into<i64>>(bytes: &[u8]) -> Vec<i64> {
            cast_slice::<u8, T>(bytes).iter().map(|&value| value.into()).collect()
        }
        match self.data_type() {
            DataType::Bool => self.bytes().iter().map(|&byte| i64::from(byte != 0)).collect(),
            DataType::U8 => widen::<u8>(self.bytes()),
            DataType::I8 => widen::<i8>(self.bytes()),
            DataType::I16 => widen::<i16>(self.bytes()),
            DataType::I32 => widen::<i32>(self.bytes()),
            DataType::I64 => widen::<i64>(self.bytes()),
            _ => self.to_f32().into_iter().map(|real| real as i64).collect(),
        }
    }

    /// Overwrites all values with real numbers, rounded to the stored type and its quantization.
    pub fn set_f32(&mut self, reals: &[f32]) -> Result<(), Error> {
        self.check_count(reals.len())?;
        if self.data_type() == DataType::F16 {
            self.values_mut::<f16>()?.convert_from_f32_slice(reals);
            return Ok(());
        }
        if matches!(self.data_type(), DataType::F32 | DataType::Complex64) {
            return self.set_values(reals);
        }
        let run = channel_run(&self.info);
        let quantize = |(at, &real)| self.info.channel_grid(at / run).quantize(real, self.data_type());
        self.set_i64(&reals.iter().enumerate().map(quantize).collect::<Vec<_>>())
    }

    /// Overwrites all stored numbers, with no regard to quantization. Integers that do not fit wrap round.
    pub fn set_i64(&mut self, integers: &[i64]) -> Result<(), Error> {
        fn narrow<T: Pod>(bytes: &mut [u8], integers: &[i64], convert: impl Fn(i64) -> T) {
            cast_slice_mut(bytes).iter_mut().zip(integers).for_each(|(slot, &value)| *slot = convert(value));
        }
        self.check_count(integers.len())?;
        match self.data_type() {
            DataType::Bool => narrow(self.bytes_mut(), integers, |value| u8::from(value != 0)),
            DataType::I8 | DataType::U8 => narrow(self.bytes_mut(), integers, |value| value as u8),
            DataType::I16 => narrow(self.bytes_mut(), integers, |value| value as i16),
            DataType::I32 => narrow(self.bytes_mut(), integers, |value| value as i32),
            DataType::I64 => narrow(self.bytes_mut(), integers, |value| value),
            _ => self.set_f32(&integers.iter().map(|&value| value as f32).collect::<Vec<_>>())?,
        }
        Ok(())
    }

    /// A copy that stands for the same real numbers, as nearly as another encoding allows.
    pub fn encode(&self, encoding: impl Into<Encoding>) -> Result<Self, Error> {
        Self::from_f32(TensorInfo::new(self.shape(), encoding)?, &self.to_f32())
    }

    /// Hints that the bytes will not be read soon, so that a mapped file can give its pages back.
    pub fn release(&self) {
        if let Data::Shared(buffer) = &self.data {
            buffer.release();
        }
    }

    fn check_type<T: Element>(&self) -> Result<(), Error> {
        if T::TYPE == self.data_type() {
            return Ok(());
        }
        Err(Error::Tensor(format!("expected {} values, found {}", self.data_type(), T::TYPE)))
    }

    fn check_count(&self, count: usize) -> Result<(), Error> {
        if count == self.info.elements() {
            return Ok(());
        }
        Err(Error::Tensor(format!("expected {} values for {}, found {count}", self.info.elements(), self.info)))
    }
}

/// How many consecutive elements share a grid.
fn channel_run(info: &TensorInfo) -> usize {
    let axis = info.quantization().and_then(|quantization| quantization.axis());
    axis.map_or(usize::MAX, |axis| info.shape().around(axis)[2].max(1))
}

fn invalid_bytes(_: bytemuck::checked::CheckedCastError) -> Error {
    Error::Tensor("a bool tensor holds a byte other than 0 and 1".into())
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.info == other.info && (std::ptr::eq(self.bytes(), other.bytes()) || self.bytes() == other.bytes())
    }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.info)?;
        if self.info.elements() <= 64 { write!(f, " {:?}", self.to_f32()) } else { Ok(()) }
    }
}
