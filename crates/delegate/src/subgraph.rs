//! One of LiteRT's subgraphs, read out of its C structs.

use std::ffi::{CStr, c_char, c_void};

use ulna::Buffer;
use ulna::tflite::internal::schema::{Builtin, Element};
use ulna_litert::Error;
use ulna_litert::abi::{self, AffineQuantization};

use crate::abi::{BlockwiseQuantization, Host, Sparsity, elements, slice};

/// What it borrows is LiteRT's, and stays for as long as the delegate is being applied. A constant's bytes stay for as
/// long as the interpreter, and so outlive its kernels.
pub struct Subgraph {
    pub tensors: Vec<Tensor>,
    /// In the order in which they run.
    pub nodes: Vec<Node>,
}

pub struct Tensor {
    pub name: &'static [u8],
    pub element: Option<Element>,
    pub shape: &'static [i32],
    pub dynamic_shape: &'static [i32],
    pub quantization: Quantization,
    pub sparsity: Option<&'static Sparsity>,
    pub constant: Option<Buffer>,
    pub is_variable: bool,
}

pub enum Quantization {
    None,
    Affine { scales: &'static [f32], zero_points: &'static [i32], axis: i32 },
    Blocks(&'static BlockwiseQuantization),
    Unknown,
}

pub struct Node {
    /// LiteRT's number for it.
    pub index: i32,
    pub builtin: Builtin,
    pub custom_name: Option<String>,
    /// An operand of -1 is absent.
    pub inputs: &'static [i32],
    pub outputs: &'static [i32],
    pub intermediates: &'static [i32],
    /// The C struct of the builtin's options, or null.
    pub builtin_data: *const c_void,
    pub custom_options: &'static [u8],
}

impl Subgraph {
    pub fn read(host: Host) -> Result<Self, Error> {
        // SAFETY: LiteRT's pointers are null or valid, for as long as is said above.
        let nodes = host.nodes()?.into_iter().map(|(index, node, registration)| unsafe {
            let (builtin, name) = (Builtin(registration.builtin_code), registration.custom_name);
            Node {
                index,
                builtin,
                custom_name: (builtin == Builtin::CUSTOM).then(|| String::from_utf8_lossy(text(name)).into()),
                inputs: elements(node.inputs),
                outputs: elements(node.outputs),
                intermediates: elements(node.intermediates),
                builtin_data: node.builtin_data,
                custom_options: if builtin == Builtin::CUSTOM {
                    slice(node.custom_data, node.custom_data_size)
                } else {
                    &[]
                },
            }
        });
        // SAFETY: likewise.
        let tensors = host.tensors().iter().map(|tensor| unsafe { Tensor::read(tensor) });
        Ok(Self { tensors: tensors.collect(), nodes: nodes.collect() })
    }

    /// Whether a tensor has its values before any node runs, and from no caller.
    pub fn is_stored(&self, tensor: usize) -> bool {
        self.tensors[tensor].constant.is_some() || self.tensors[tensor].is_variable
    }
}

impl Node {
    /// All its tensors.
    pub fn tensors(&self) -> impl Iterator<Item = usize> {
        [self.inputs, self.outputs, self.intermediates].into_iter().flat_map(present)
    }
}

/// The tensors of a list that are not absent.
pub fn present(tensors: &[i32]) -> impl Iterator<Item = usize> {
    tensors.iter().filter_map(|&tensor| usize::try_from(tensor).ok())
}

impl Tensor {
    /// # Safety
    /// The tensor is one of LiteRT's.
    unsafe fn read(tensor: &abi::Tensor) -> Self {
        // SAFETY: its pointers are null or valid, and the kind of its quantization says what that points to.
        unsafe {
            let params = tensor.quantization.params;
            let quantization = match tensor.quantization.kind {
                _ if params.is_null() => Quantization::None,
                0 => Quantization::None,
                abi::AFFINE => {
                    let AffineQuantization { scales, zero_points, axis } = *params.cast();
                    Quantization::Affine { scales: elements(scales), zero_points: elements(zero_points), axis }
                }
                abi::BLOCKWISE => Quantization::Blocks(&*params.cast()),
                _ => Quantization::Unknown,
            };
            let is_constant = tensor.allocation_type == abi::CONSTANT;
            Self {
                name: text(tensor.name),
                element: abi::element_of(tensor.element_type),
                shape: elements(tensor.dims),
                dynamic_shape: elements(tensor.dims_signature),
                quantization,
                sparsity: tensor.sparsity.cast::<Sparsity>().as_ref(),
                constant: is_constant.then(|| slice::<u8>(tensor.data.cast(), tensor.bytes).into()),
                is_variable: tensor.is_variable,
            }
        }
    }
}

/// # Safety
/// It is null or a string.
unsafe fn text(start: *const c_char) -> &'static [u8] {
    // SAFETY: the caller's promise.
    if start.is_null() { &[] } else { unsafe { CStr::from_ptr(start) }.to_bytes() }
}
