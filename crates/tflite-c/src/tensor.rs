//! `TfLiteTensor`, whose fields programs read directly.

use std::cell::UnsafeCell;
use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use ulna_litert::abi::{self, AffineQuantization, Quantization, QuantizationParams, Status, Tensor};
use ulna_litert::{Error, Interpreter, Place};

use crate::missing;
use crate::redirection::Redirection;
use crate::reporter::Reporter;

/// A `TfLiteTensor`, with what it points to. Programs have its address, so it must not move.
#[repr(C)]
pub struct Header {
    public: Tensor,
    reporter: Reporter,
    name: CString,
    /// Each of these is a size, and then the elements.
    dims: Vec<c_int>,
    dims_signature: Vec<c_int>,
    scales: Vec<c_int>,
    zero_points: Vec<c_int>,
    affine: AffineQuantization,
    /// What `public.data` was when it was last looked at. The program may write to that field.
    known_data: *mut c_void,
    redirection: Option<Redirection>,
}

fn array(elements: impl ExactSizeIterator<Item = c_int>) -> Vec<c_int> {
    std::iter::once(elements.len() as c_int).chain(elements).collect()
}

impl Header {
    pub fn new(interpreter: &mut Interpreter, place: Place, reporter: Reporter) -> Box<UnsafeCell<Self>> {
        let (stored, constant) = (interpreter.stored(place), interpreter.constant(place));
        let (name, dims_signature) = (abi::c_text(&stored.name), array(stored.dynamic_shape.iter().copied()));
        let scales = array(stored.scales.iter().map(|scale| scale.to_bits() as c_int));
        let zero_points = array(stored.zero_points.iter().copied());
        let affine = AffineQuantization {
            scales: scales.as_ptr().cast(),
            zero_points: zero_points.as_ptr().cast(),
            axis: stored.axis,
        };
        let public = Tensor {
            element_type: abi::type_of(stored.element),
            data: constant.map_or(null_mut(), |data| data.as_ptr().cast_mut().cast()),
            dims: null(),
            params: match (&stored.scales[..], &stored.zero_points[..]) {
                (&[scale], &[zero_point]) => QuantizationParams { scale, zero_point },
                _ => QuantizationParams::default(),
            },
            allocation_type: if constant.is_some() { abi::CONSTANT } else { abi::IN_ARENA },
            bytes: constant.map_or(0, |data| data.len()),
            allocation: null(),
            name: name.as_ptr(),
            delegate: null_mut(),
            buffer_handle: -1,
            data_is_stale: false,
            is_variable: stored.state.is_some(),
            quantization: Quantization { kind: 0, params: null() },
            sparsity: null(),
            dims_signature: dims_signature.as_ptr().cast(),
        };
        let header = Self {
            known_data: public.data,
            redirection: None,
            public,
            reporter,
            name,
            dims: Vec::new(),
            dims_signature,
            scales,
            zero_points,
            affine,
        };
        let mut boxed = Box::new(UnsafeCell::new(header));
        let header = boxed.get_mut();
        if !stored.scales.is_empty() {
            header.public.quantization = Quantization { kind: abi::AFFINE, params: (&raw const header.affine).cast() };
        }
        header.reset(interpreter, place);
        boxed
    }

    /// Shows the tensor's shape and memory after a resize or an allocation. An unallocated one has a size, but no data.
    /// As in LiteRT, a buffer of the program's is forgotten.
    pub fn reset(&mut self, interpreter: &mut Interpreter, place: Place) {
        self.redirection = None;
        self.public.data = self.known_data;
        self.show(interpreter, place);
    }

    /// Follows what the program has done to `data` since the last run.
    pub fn follow_data(&mut self, interpreter: &mut Interpreter, place: Place) -> Result<(), Error> {
        let data = self.public.data;
        if data == self.known_data {
            return Ok(());
        }
        let mut redirection = match self.redirection.take() {
            Some(redirection) => redirection,
            None => Redirection::begin(interpreter, place, self.known_data)?,
        };
        self.known_data = data;
        if redirection.is_undone_by(data) {
            redirection.end(interpreter, place);
            self.show(interpreter, place);
        } else {
            redirection.set_buffer(data, self.public.bytes);
            self.redirection = Some(redirection);
        }
        Ok(())
    }

    /// Reads an input from the program's buffer, if it has one.
    pub fn read_buffer(&self, interpreter: &mut Interpreter, place: Place) -> Result<(), Error> {
        match &self.redirection {
            Some(redirection) if interpreter.is_input(place) => redirection.read(interpreter, place),
            _ => Ok(()),
        }
    }

    /// Writes an output to the program's buffer, if it has one.
    pub fn write_buffer(&self, interpreter: &mut Interpreter, place: Place) -> Result<(), Error> {
        match &self.redirection {
            Some(redirection) if !interpreter.is_input(place) => redirection.write(interpreter, place),
            _ => Ok(()),
        }
    }

    /// Shows the tensor's present shape, and its memory unless that is the program's.
    pub fn show(&mut self, interpreter: &mut Interpreter, place: Place) {
        let shape = interpreter.shape(place);
        if self.dims.get(1..) != Some(shape) {
            self.dims = array(shape.iter().copied());
            self.public.dims = self.dims.as_ptr().cast();
        }
        if self.public.allocation_type == abi::CONSTANT {
            return;
        }
        let size = abi::data_type(interpreter.stored(place).element).map_or(0, ulna::DataType::size);
        self.public.bytes = shape.iter().fold(size, |bytes, &size| bytes.saturating_mul(size.max(0) as usize));
        match &self.redirection {
            // After a result that did not fit, no copy may run past the buffer.
            Some(redirection) => self.public.bytes = self.public.bytes.min(redirection.capacity()),
            None => {
                let live = interpreter.live(place).ok().flatten();
                self.public.data = live.map_or(null_mut(), |tensor| tensor.bytes_mut().as_mut_ptr().cast());
                self.known_data = self.public.data;
            }
        }
    }

    /// Copies between the tensor's data and a buffer of the same size.
    fn copy(&self, size: usize, buffer: *const u8, copy: impl FnOnce(*mut u8)) -> Status {
        self.reporter.status(|| {
            let (name, bytes) = (&self.name, self.public.bytes);
            let refuse = |reason| Err(Error::value(format!("tensor {name:?} {reason}")));
            if size != bytes {
                refuse(format!("has {bytes} bytes, but the buffer has {size}"))
            } else if size == 0 {
                Ok(())
            } else if buffer.is_null() {
                Err(missing("the buffer"))
            } else if self.public.data.is_null() {
                refuse("has no data: it is not allocated, or is no input or output".into())
            } else {
                copy(self.public.data.cast());
                Ok(())
            }
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteTensorType(tensor: Option<&Tensor>) -> c_int {
    tensor.map_or(0, |tensor| tensor.element_type)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteTensorNumDims(tensor: Option<&Header>) -> i32 {
    tensor.map_or(-1, |tensor| tensor.dims[0])
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteTensorDim(tensor: Option<&Header>, axis: i32) -> i32 {
    tensor.and_then(|tensor| tensor.dims[1..].get(usize::try_from(axis).ok()?).copied()).unwrap_or(-1)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteTensorByteSize(tensor: Option<&Tensor>) -> usize {
    tensor.map_or(0, |tensor| tensor.bytes)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteTensorData(tensor: Option<&Tensor>) -> *mut c_void {
    tensor.map_or(null_mut(), |tensor| tensor.data)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteTensorName(tensor: Option<&Tensor>) -> *const c_char {
    tensor.map_or(null(), |tensor| tensor.name)
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteTensorQuantizationParams(tensor: Option<&Tensor>) -> QuantizationParams {
    tensor.map(|tensor| tensor.params).unwrap_or_default()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteTensorCopyFromBuffer(tensor: Option<&Header>, buffer: *const u8, size: usize) -> Status {
    let Some(tensor) = tensor else { return abi::ERROR };
    if tensor.public.allocation_type == abi::CONSTANT {
        return tensor.reporter.status(|| Err(Error::value(format!("tensor {:?} is a constant", tensor.name))));
    }
    // SAFETY: both have that many bytes. They may overlap.
    tensor.copy(size, buffer, |data| unsafe { data.copy_from(buffer, size) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteTensorCopyToBuffer(tensor: Option<&Header>, buffer: *mut u8, size: usize) -> Status {
    // SAFETY: both have that many bytes. They may overlap.
    tensor.map_or(abi::ERROR, |tensor| tensor.copy(size, buffer, |data| unsafe { data.copy_to(buffer, size) }))
}
