use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};

use crate::loan::Loan;
use crate::{Buffer, DataType, Element, Error, Object, Shape, Storage, TensorInfo};

/// A cache line, which is also what TFLite's C interface promises.
const ALIGNMENT: usize = 64;

/// Bytes that start on a cache line. An aligned allocation would have to be zeroed by hand, page by page.
#[derive(Debug)]
struct Aligned {
    words: Vec<u64>,
    /// Where the bytes start among those of the words.
    start: usize,
    len: usize,
}

impl Aligned {
    fn zeros(len: usize, spare: usize) -> Result<Self, Error> {
        let words = bytemuck::try_zeroed_vec(Self::words_for(len + spare)).map_err(|()| Error::OutOfMemory(len))?;
        Ok(Self::within(words, len))
    }

    fn copy_of(bytes: &[u8]) -> Self {
        let mut copy = Self::within(vec![0; Self::words_for(bytes.len())], bytes.len());
        copy.bytes_mut().copy_from_slice(bytes);
        copy
    }

    fn words_for(len: usize) -> usize {
        if len == 0 { 0 } else { len.div_ceil(8) + ALIGNMENT / 8 }
    }

    fn within(words: Vec<u64>, len: usize) -> Self {
        let start = if len == 0 { 0 } else { words.as_ptr().addr().wrapping_neg() % ALIGNMENT };
        Self { words, start, len }
    }

    fn room(&self) -> usize {
        size_of_val(&*self.words) - self.start
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut cast_slice_mut(&mut self.words)[self.start..][..self.len]
    }
}

impl Storage for Aligned {
    fn bytes(&self) -> &[u8] {
        &cast_slice(&self.words)[self.start..][..self.len]
    }
}

enum Data {
    Owned(Aligned),
    Shared(Buffer),
    Borrowed(Loan),
    Objects(Arc<Vec<Object>>),
}

impl Clone for Data {
    fn clone(&self) -> Self {
        match self {
            Self::Owned(bytes) => Self::Owned(Aligned::copy_of(bytes.bytes())),
            Self::Shared(buffer) => Self::Shared(buffer.clone()),
            Self::Borrowed(loan) => Self::Owned(Aligned::copy_of(loan.bytes())),
            Self::Objects(objects) => Self::Objects(Arc::clone(objects)),
        }
    }
}

/// An array of numbers, densely stored with the last dimension innermost.
///
/// A tensor owns its bytes, which then start on a multiple of 64, or shares them with a [`Buffer`]; writing to a shared one copies them first.
/// A tensor of [`Object`]s, such as strings, has no bytes.
#[derive(Clone)]
pub struct Tensor {
    info: TensorInfo,
    data: Data,
}

impl Tensor {
    /// A tensor whose bytes are all zero, whose strings are empty, or whose other objects are absent.
    pub fn zeros(info: TensorInfo) -> Result<Self, Error> {
        require_fixed(&info)?;
        if info.data_type().is_object() {
            let mut objects = Vec::new();
            objects.try_reserve_exact(info.elements()).map_err(|_| Error::OutOfMemory(info.bytes()))?;
            objects.resize(info.elements(), Object::zero(info.data_type()));
            return Ok(Self { info, data: Data::Objects(objects.into()) });
        }
        Ok(Self { data: Data::Owned(Aligned::zeros(info.bytes(), 0)?), info })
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

    /// Strings, tensors or maps.
    pub fn from_objects(info: TensorInfo, objects: Vec<Object>) -> Result<Self, Error> {
        require_fixed(&info)?;
        if !info.data_type().is_object() || !objects.iter().all(|object| object.is_of(info.data_type())) {
            return Err(Error::Tensor(format!("{info} cannot hold these objects")));
        }
        let count = objects.len();
        let tensor = Self { info, data: Data::Objects(objects.into()) };
        tensor.check_count(count)?;
        Ok(tensor)
    }

    /// Floats, rounded to the stored type and its quantization.
    pub fn from_f32(info: TensorInfo, values: &[f32]) -> Result<Self, Error> {
        let mut tensor = Self::zeros(info)?;
        tensor.set_f32(values)?;
        Ok(tensor)
    }

    /// Shares little-endian bytes. They are copied only if they are not aligned for the type.
    pub fn from_buffer(info: TensorInfo, buffer: Buffer) -> Result<Self, Error> {
        require_bytes(&info)?;
        if buffer.len() != info.bytes() {
            return Err(Error::Tensor(format!("{info} takes {} bytes, but there are {}", info.bytes(), buffer.len())));
        }
        let aligned = buffer.as_ptr().addr().is_multiple_of(info.data_type().size());
        let data = if aligned { Data::Shared(buffer) } else { Data::Owned(Aligned::copy_of(&buffer)) };
        Ok(Self { info, data })
    }

    pub(crate) fn from_loan(info: TensorInfo, mut loan: Loan) -> Result<Self, Error> {
        require_bytes(&info)?;
        if !loan.fit(&info) {
            return Err(Error::Tensor(format!(
                "{} borrowed bytes are too few or misaligned for {info}",
                loan.bytes().len()
            )));
        }
        Ok(Self { info, data: Data::Borrowed(loan) })
    }

    /// The same tensor, whose clones now share its bytes.
    pub fn into_shared(self) -> Self {
        match self.data {
            Data::Owned(bytes) => Self { info: self.info, data: Data::Shared(Buffer::new(bytes)) },
            Data::Shared(_) | Data::Objects(_) => self,
            Data::Borrowed(_) => self.clone().into_shared(),
        }
    }

    /// The same bytes read with another shape or quantization.
    pub fn reinterpret(self, info: TensorInfo) -> Result<Self, Error> {
        if (info.data_type(), info.fixed_elements()) != (self.data_type(), Some(self.elements())) {
            return Err(Error::Tensor(format!("{} cannot be read as {info}", self.info)));
        }
        Ok(Self { info, data: self.data })
    }

    /// Gives the tensor another shape and encoding, and unspecified values. It keeps its memory if that has room.
    pub fn recycle(&mut self, info: &TensorInfo) -> Result<(), Error> {
        require_fixed(info)?;
        if info.data_type().is_object() {
            *self = Self::zeros(info.clone())?;
            return Ok(());
        }
        let has_room = match &mut self.data {
            Data::Owned(bytes) if info.bytes() <= bytes.room() => {
                bytes.len = info.bytes();
                true
            }
            Data::Borrowed(loan) => loan.is_writable() && loan.fit(info),
            _ => false,
        };
        if !has_room {
            // One that has grown a little, as a KV cache does at each token, is likely to grow again.
            let spare = if self.capacity() >= info.bytes() / 2 { info.bytes() / 8 } else { 0 };
            self.data = Data::Owned(Aligned::zeros(info.bytes(), spare)?);
        }
        self.info = info.clone();
        // Not every byte is a bool.
        if info.data_type() == DataType::Bool {
            self.bytes_mut().fill(0);
        }
        Ok(())
    }

    /// Whether its bytes are [borrowed](Self::borrowing).
    #[inline]
    pub fn is_borrowed(&self) -> bool {
        matches!(self.data, Data::Borrowed(_))
    }

    /// The bytes that it has room for. After [`Self::recycle`], those may be far more than its values take.
    pub fn capacity(&self) -> usize {
        match &self.data {
            Data::Owned(bytes) => bytes.room(),
            Data::Shared(_) | Data::Borrowed(_) | Data::Objects(_) => self.info.bytes(),
        }
    }

    /// The shape and the encoding.
    pub fn info(&self) -> &TensorInfo {
        &self.info
    }

    /// The dimensions.
    pub fn shape(&self) -> Shape {
        self.info.shape()
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.info.elements()
    }

    /// The stored type.
    pub fn data_type(&self) -> DataType {
        self.info.data_type()
    }

    /// The stored bytes, aligned for the type.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match &self.data {
            Data::Owned(bytes) => bytes.bytes(),
            Data::Shared(buffer) => buffer,
            Data::Borrowed(loan) => loan.bytes(),
            Data::Objects(_) => &[],
        }
    }

    /// The stored bytes, to write.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match &self.data {
            Data::Owned(_) | Data::Objects(_) => {}
            Data::Borrowed(loan) if loan.is_writable() => {}
            _ => self.data = Data::Owned(Aligned::copy_of(self.bytes())),
        }
        match &mut self.data {
            Data::Owned(bytes) => bytes.bytes_mut(),
            Data::Borrowed(loan) => loan.bytes_mut(),
            Data::Objects(_) => &mut [],
            Data::Shared(_) => unreachable!("shared bytes were just copied"),
        }
    }

    /// Its strings, tensors or maps; none if it holds numbers.
    pub fn objects(&self) -> &[Object] {
        if let Data::Objects(objects) = &self.data { objects } else { &[] }
    }

    /// Overwrites all elements with those of a tensor that has as many, of the same type. It panics for any other.
    #[inline]
    pub fn copy_from(&mut self, source: &Self) {
        if self.data_type().is_object() {
            assert_eq!((self.data_type(), self.elements()), (source.data_type(), source.elements()));
            self.data = source.data.clone();
        } else {
            self.bytes_mut().copy_from_slice(source.bytes());
        }
    }

    /// A vector of the elements at some positions, without their quantization. It panics if one is out of range.
    pub fn select(&self, positions: &[usize]) -> Result<Self, Error> {
        let info = TensorInfo::new([positions.len()], self.data_type())?;
        if self.data_type().is_object() {
            return Self::from_objects(info, positions.iter().map(|&at| self.objects()[at].clone()).collect());
        }
        let (size, mut selected) = (self.data_type().size(), Self::zeros(info)?);
        for (slot, &at) in selected.bytes_mut().chunks_exact_mut(size).zip(positions) {
            slot.copy_from_slice(&self.bytes()[at * size..][..size]);
        }
        Ok(selected)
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

    /// Hints that the bytes will not be read soon, so that a mapped file can give its pages back.
    pub fn release(&self) {
        if let Data::Shared(buffer) = &self.data {
            buffer.release();
        }
    }

    /// The buffer whose bytes it shares, if any.
    #[doc(hidden)]
    pub fn buffer(&self) -> Option<&Buffer> {
        if let Data::Shared(buffer) = &self.data { Some(buffer) } else { None }
    }

    pub(crate) fn check_type<T: Element>(&self) -> Result<(), Error> {
        if T::TYPE == self.data_type() {
            return Ok(());
        }
        Err(Error::Tensor(format!("expected {} values, found {}", self.data_type(), T::TYPE)))
    }

    pub(crate) fn check_count(&self, count: usize) -> Result<(), Error> {
        if count == self.info.elements() {
            return Ok(());
        }
        Err(Error::Tensor(format!("expected {} values for {}, found {count}", self.info.elements(), self.info)))
    }
}

fn require_fixed(info: &TensorInfo) -> Result<(), Error> {
    if info.is_fixed() {
        return Ok(());
    }
    Err(Error::Tensor(format!("a tensor cannot have the dynamic dimensions of {info}")))
}

fn require_bytes(info: &TensorInfo) -> Result<(), Error> {
    if info.data_type().is_object() {
        return Err(Error::Tensor(format!("{info} cannot be made of bytes")));
    }
    require_fixed(info)
}

fn invalid_bytes(_: bytemuck::checked::CheckedCastError) -> Error {
    Error::Tensor("a bool tensor holds a byte other than 0 and 1".into())
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.info == other.info
            && (std::ptr::eq(self.bytes(), other.bytes()) || self.bytes() == other.bytes())
            && self.objects() == other.objects()
    }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.info)?;
        match self.data_type() {
            _ if self.info.elements() > 64 => Ok(()),
            data_type if data_type.is_object() => write!(f, " {:?}", self.objects()),
            DataType::F64 => write!(f, " {:?}", self.to_f64()),
            _ => write!(f, " {:?}", self.to_f32()),
        }
    }
}
