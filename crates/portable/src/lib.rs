//! Ulna's backend for any processor. It has 128-bit vectors where the target does, such as SSE2 on every x86-64, and
//! else plain loops.
//!
//! ```
//! use ulna_core::Backend;
//!
//! assert!(ulna_portable::Portable::new().availability().is_ok());
//! ```
// The arithmetic is safe. The engine's loads and stores take pointers.
#![allow(unsafe_code)]

mod gemm;
mod vectors;

use ulna_cpu_engine::{CpuBackend, Kernels};

#[doc(hidden)]
pub const KERNELS: Result<&dyn Kernels, String> = Ok(&vectors::Vectors);

/// The `portable` backend.
#[derive(Clone, Debug)]
pub struct Portable(CpuBackend);

impl Portable {
    /// The backend.
    pub fn new() -> Self {
        Self(CpuBackend::new("portable", KERNELS))
    }
}

impl Default for Portable {
    fn default() -> Self {
        Self::new()
    }
}

ulna_cpu_engine::delegate_backend!(Portable);
