//! The C types that LiteRT's programs and delegates read directly.

#![allow(missing_docs, reason = "the fields are those of LiteRT's headers")]

use std::ffi::{CString, c_char, c_int, c_void};

use ulna::tflite::internal::schema::Element;

/// `TfLiteStatus`.
pub type Status = c_int;
pub const OK: Status = 0;
pub const ERROR: Status = 1;
pub const CANCELLED: Status = 8;

/// `TfLiteAllocationType`.
pub type Allocation = c_int;
pub const CONSTANT: Allocation = 1;
pub const IN_ARENA: Allocation = 2;
pub const DYNAMIC: Allocation = 4;

/// `TfLiteQuantizationType`.
pub const AFFINE: c_int = 1;
pub const BLOCKWISE: c_int = 2;

/// The file format's element types, in the order of `TfLiteType`, which begins at 1.
#[rustfmt::skip]
const TYPES: [Element; 21] = [
    Element::FLOAT32, Element::INT32, Element::UINT8, Element::INT64, Element::STRING, Element::BOOL, Element::INT16,
    Element::COMPLEX64, Element::INT8, Element::FLOAT16, Element::FLOAT64, Element::COMPLEX128, Element::UINT64,
    Element::RESOURCE, Element::VARIANT, Element::UINT32, Element::UINT16, Element::INT4, Element::BFLOAT16,
    Element::INT2, Element::UINT4,
];

/// The `TfLiteType` of an element type; zero is none.
pub fn type_of(element: Element) -> c_int {
    TYPES.iter().position(|&known| known == element).map_or(0, |position| position as c_int + 1)
}

/// The other way round.
pub fn element_of(number: c_int) -> Option<Element> {
    TYPES.get(usize::try_from(number).ok()?.checked_sub(1)?).copied()
}

/// The type in which Ulna holds such elements, if it has one.
pub fn data_type(element: Element) -> Option<ulna::DataType> {
    ulna::tflite::internal::data_type(element).ok()
}

/// Whether LiteRT keeps several elements in a byte, where Ulna has one.
pub fn is_packed(element: Element) -> bool {
    matches!(element, Element::INT2 | Element::INT4 | Element::UINT4)
}

/// Text for C, which cannot hold a zero byte.
pub fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).expect("the zeros are gone")
}

/// `TfLiteIntArray` or `TfLiteFloatArray`: the elements follow the size.
#[repr(C)]
pub struct Array<T> {
    pub size: c_int,
    pub data: [T; 0],
}

/// `TfLiteQuantizationParams`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct QuantizationParams {
    pub scale: f32,
    pub zero_point: i32,
}

/// `TfLiteAffineQuantization`.
#[repr(C)]
pub struct AffineQuantization {
    pub scales: *const Array<f32>,
    pub zero_points: *const Array<c_int>,
    pub axis: i32,
}

/// `TfLiteTensor`.
#[repr(C)]
pub struct Tensor {
    pub element_type: c_int,
    pub data: *mut c_void,
    pub dims: *const Array<c_int>,
    pub params: QuantizationParams,
    pub allocation_type: Allocation,
    pub bytes: usize,
    pub allocation: *const c_void,
    pub name: *const c_char,
    pub delegate: *mut c_void,
    pub buffer_handle: c_int,
    pub data_is_stale: bool,
    pub is_variable: bool,
    pub quantization: Quantization,
    pub sparsity: *const c_void,
    pub dims_signature: *const Array<c_int>,
}

/// `TfLiteQuantization`.
#[repr(C)]
pub struct Quantization {
    pub kind: c_int,
    pub params: *const c_void,
}

/// The sizes of one of LiteRT's shapes. A negative one becomes too large for any tensor.
pub fn sizes(shape: &[i32]) -> Vec<usize> {
    shape.iter().map(|&size| size as u32 as usize).collect()
}
