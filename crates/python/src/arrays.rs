//! NumPy's arrays, as bytes of a type that is known only at run time.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, Weak};

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NPY_TYPES, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::{PyArray1, PyArrayDescr, PyArrayDescrMethods, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use ulna::{DataType, Shape, Tensor, TensorInfo};

use crate::errors::exception;

/// The sizes at which new memory for the next run costs less than a copy. Above them glibc maps fresh pages each time,
/// and only NumPy's allocator asks for huge ones.
const TAKEN_BYTES: Range<usize> = 256 << 10..31 << 20;

pub fn dtype(py: Python<'_>, data_type: DataType) -> PyResult<Bound<'_, PyArrayDescr>> {
    let number = match data_type {
        DataType::F64 => NPY_TYPES::NPY_DOUBLE,
        DataType::F32 => NPY_TYPES::NPY_FLOAT,
        DataType::F16 => NPY_TYPES::NPY_HALF,
        DataType::I8 => NPY_TYPES::NPY_BYTE,
        DataType::U8 => NPY_TYPES::NPY_UBYTE,
        DataType::I16 => NPY_TYPES::NPY_SHORT,
        DataType::I32 => return Ok(numpy::dtype::<i32>(py)),
        DataType::I64 => return Ok(numpy::dtype::<i64>(py)),
        DataType::Bool => NPY_TYPES::NPY_BOOL,
        DataType::Complex64 => NPY_TYPES::NPY_CFLOAT,
        DataType::U16 => NPY_TYPES::NPY_USHORT,
        DataType::U32 => return Ok(numpy::dtype::<u32>(py)),
        DataType::U64 => return Ok(numpy::dtype::<u64>(py)),
        DataType::BF16 => return PyArrayDescr::new(py, py.import("ml_dtypes")?.getattr("bfloat16")?),
        DataType::String | DataType::Tensor | DataType::Map => NPY_TYPES::NPY_OBJECT,
        other => return Err(PyTypeError::new_err(format!("NumPy has no {other}"))),
    };
    // SAFETY: NumPy gives a new reference to a descriptor.
    unsafe {
        Bound::from_owned_ptr_or_err(py, PY_ARRAY_API.PyArray_DescrFromType(py, number as c_int).cast())
            .map(|descriptor| descriptor.cast_into_unchecked())
    }
}

/// An array whose elements are aligned, side by side, and in the machine's byte order.
pub struct Dense<'py>(Bound<'py, PyUntypedArray>);

impl<'py> Dense<'py> {
    /// The value itself if it is such an array, and else a copy. Lists become arrays of the `wanted` type.
    pub fn new(value: &Bound<'py, PyAny>, wanted: Option<DataType>) -> PyResult<Self> {
        let py = value.py();
        match value.cast::<PyUntypedArray>() {
            Ok(array)
                if array.is_c_contiguous()
                    && array.is_aligned()
                    && array.dtype().is_native_byteorder() != Some(false) =>
            {
                Ok(Self(array.clone()))
            }
            Ok(array) => {
                let native = array.dtype().call_method1("newbyteorder", ("=",))?;
                Ok(Self(array.call_method1("astype", (native, "C"))?.cast_into()?))
            }
            Err(_) => {
                let numpy = py.import("numpy")?;
                let array = Self::new(&numpy.call_method1("asarray", (value,))?, None)?;
                let is_plain = !value.hasattr("dtype")?;
                let wanted = match wanted {
                    Some(wanted) if is_plain => dtype(py, wanted)?,
                    _ => return Ok(array),
                };
                // Python's numbers have no width, but a float is no integer.
                let (from, to) = (array.0.dtype().kind(), wanted.kind());
                if from == to || matches!((from, to), (b'i', b'u' | b'f' | b'c') | (b'f', b'c')) {
                    let converted = array.0.call_method1("astype", (&wanted,))?;
                    if matches!(to, b'i' | b'u')
                        && !numpy.call_method1("array_equal", (&converted, &array.0))?.is_truthy()?
                    {
                        return Err(PyValueError::new_err(format!("a number does not fit {wanted}")));
                    }
                    return Self::new(&converted, None);
                }
                Ok(array)
            }
        }
    }

    pub fn dtype(&self) -> Bound<'py, PyArrayDescr> {
        self.0.dtype()
    }

    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// Whether its elements are strings, or objects that may be.
    pub fn holds_text(&self) -> bool {
        matches!(self.dtype().kind(), b'O' | b'S' | b'T' | b'U')
    }

    /// Its elements as a list of Python's objects.
    pub fn flat_list(&self) -> PyResult<Bound<'py, PyAny>> {
        self.0.call_method0("ravel")?.call_method0("tolist")
    }

    /// A copy of its numbers, in their own type.
    pub fn to_tensor(&self) -> PyResult<Tensor> {
        for &data_type in DataType::NUMPY {
            if let Some(bytes) = self.bytes(data_type)? {
                let mut tensor = TensorInfo::new(self.shape(), data_type).and_then(Tensor::zeros).map_err(exception)?;
                tensor.bytes_mut().copy_from_slice(bytes);
                return Ok(tensor);
            }
        }
        Err(PyTypeError::new_err(format!("no tensor holds {}", self.dtype())))
    }

    /// Its bytes, if it has that type of number.
    pub fn bytes(&self, data_type: DataType) -> PyResult<Option<&[u8]>> {
        if data_type.is_object() || !self.dtype().is_equiv_to(&dtype(self.0.py(), data_type)?) {
            return Ok(None);
        }
        // SAFETY: a dense array has that many bytes, and NumPy moves none while there is a reference to it. As with any
        // function that releases the GIL, another thread must not write to it meanwhile.
        Ok(Some(unsafe { std::slice::from_raw_parts(data(&self.0), self.0.len() * data_type.size()) }))
    }
}

fn data(array: &Bound<'_, PyUntypedArray>) -> *mut u8 {
    // SAFETY: it is an array.
    unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}

/// A new array with a copy of some bytes.
pub fn copy<'py>(py: Python<'py>, info: &TensorInfo, bytes: &[u8]) -> PyResult<Bound<'py, PyUntypedArray>> {
    assert!(bytes.len() == info.bytes() || info.data_type().is_object());
    // SAFETY: without data, NumPy allocates as many bytes as were just checked.
    unsafe {
        let array = new(py, info, null_mut())?;
        data(&array).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        Ok(array)
    }
}

pub fn copy_of<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyUntypedArray>> {
    copy(py, tensor.info(), tensor.bytes())
}

/// A new array of Python's objects.
pub fn of_objects<'py>(py: Python<'py>, shape: Shape, items: Vec<Bound<'py, PyAny>>) -> PyResult<Bound<'py, PyAny>> {
    let array = PyArray1::from_iter(py, items.into_iter().map(Bound::unbind));
    Ok(if shape.rank() == 1 { array.into_any() } else { array.reshape(&*shape)?.into_any() })
}

/// The tensor of an output's array that has been freed. The next run writes to it, as new memory must be zeroed first.
#[derive(Default)]
pub struct Spare(Arc<Mutex<Option<Tensor>>>);

impl Spare {
    /// Puts it in the place of an output that has given up its memory.
    pub fn refill(&self, output: &mut Tensor) {
        let spare = self.0.try_lock().ok().and_then(|mut spare| spare.take());
        if let Some(spare) = spare
            && output.bytes().is_empty()
        {
            *output = spare;
        }
    }
}

/// Keeps an array's memory alive, and then makes it a [`Spare`].
#[pyclass(frozen, module = "ulna")]
struct Memory {
    tensor: Option<Tensor>,
    spare: Weak<Mutex<Option<Tensor>>>,
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(spare) = self.spare.upgrade()
            && let Ok(mut spare) = spare.try_lock()
        {
            *spare = self.tensor.take();
        }
    }
}

/// An array with a tensor's values. The tensor may give up its memory for that, and is then left empty.
pub fn take<'py>(py: Python<'py>, tensor: &mut Tensor, spare: &Spare) -> PyResult<Bound<'py, PyUntypedArray>> {
    let bytes = tensor.info().bytes();
    // A tensor keeps the memory of its largest shape, all of which an array would hold for as long as it lives.
    let fills_its_memory = tensor.capacity() <= bytes + bytes / 8;
    if !TAKEN_BYTES.contains(&bytes) || !fills_its_memory {
        return copy_of(py, tensor);
    }
    let empty = TensorInfo::new([0], tensor.data_type()).and_then(Tensor::zeros).map_err(exception)?;
    let mut taken = std::mem::replace(tensor, empty);
    let (data, info) = (taken.bytes_mut().as_mut_ptr(), taken.info().clone());
    let memory = Memory { tensor: Some(taken), spare: Arc::downgrade(&spare.0) };
    // SAFETY: the bytes are on the heap, where moving the tensor leaves them, and nothing else can reach it.
    unsafe { within(&info, data, Bound::new(py, memory)?.into_any()) }
}

/// An array in a tensor's memory, which keeps `owner` alive.
///
/// # Safety
/// That memory stays where it is for as long as `owner` lives.
pub unsafe fn view<'py>(tensor: &mut Tensor, owner: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyUntypedArray>> {
    let data = tensor.bytes_mut().as_mut_ptr();
    // SAFETY: the caller's promise.
    unsafe { within(tensor.info(), data, owner) }
}

/// # Safety
/// `data` has the bytes of such a tensor for as long as `owner` lives.
unsafe fn within<'py>(
    info: &TensorInfo,
    data: *mut u8,
    owner: Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let py = owner.py();
    // SAFETY: the caller's promise. NumPy takes over the reference to the owner.
    unsafe {
        let array = new(py, info, data)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), owner.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

/// # Safety
/// `data` is null, or has the bytes of such a tensor for as long as the array is used.
unsafe fn new<'py>(py: Python<'py>, info: &TensorInfo, data: *mut u8) -> PyResult<Bound<'py, PyUntypedArray>> {
    if info.data_type().is_object() {
        return Err(PyTypeError::new_err(format!("{info} has no bytes that an array could hold")));
    }
    let (shape, descriptor) = (info.shape(), dtype(py, info.data_type())?);
    // Without data, any flag would ask for Fortran's order.
    let flags = if data.is_null() { 0 } else { NPY_ARRAY_WRITEABLE };
    // SAFETY: the caller's promise. NumPy only reads the sizes, and takes over the descriptor.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descriptor.into_dtype_ptr(),
            shape.rank() as c_int,
            shape.as_ptr().cast::<npy_intp>().cast_mut(),
            null_mut(),
            data.cast(),
            flags,
            null_mut(),
        );
        Bound::from_owned_ptr_or_err(py, array).map(|array| array.cast_into_unchecked())
    }
}
