//! Ulna's backend for x86-64 processors with AVX2 and FMA. On others it builds, and says why it is unavailable.
//!
//! It finds out at run time whether there is AVX-512 as well, VBMI, and VNNI for either width.
//!
//! ```
//! use ulna_core::Backend;
//!
//! match ulna_avx::Avx::new().availability() {
//!     Ok(instructions) => println!("running on {instructions}"),
//!     Err(reason) => println!("unavailable: {reason}"),
//! }
//! ```
#![allow(unsafe_code)]
// Tiles are arrays of registers. Loops over their constant bounds unroll where iterators and closures may not.
#![allow(clippy::needless_range_loop)]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "x86_64")]
mod blocks;
#[cfg(target_arch = "x86_64")]
mod in_order;
#[cfg(target_arch = "x86_64")]
mod table;
#[cfg(target_arch = "x86_64")]
mod vnni;

use ulna_cpu_engine::{CpuBackend, Kernels};

#[cfg(target_arch = "x86_64")]
#[doc(hidden)]
pub use self::{avx2::Avx2, avx512::Avx512};

/// The `avx` backend.
#[derive(Clone, Debug)]
pub struct Avx(CpuBackend);

impl Avx {
    /// The backend, with the best kernels for this processor.
    pub fn new() -> Self {
        Self(CpuBackend::new("avx", kernels()))
    }
}

impl Default for Avx {
    fn default() -> Self {
        Self::new()
    }
}

ulna_cpu_engine::delegate_backend!(Avx);

#[cfg(target_arch = "x86_64")]
#[doc(hidden)]
pub fn kernels() -> Result<&'static dyn Kernels, String> {
    let widest = Avx512::detect_with_vnni().or_else(|_| Avx512::detect());
    widest.or_else(|_| Avx2::detect_with_vnni()).or_else(|_| Avx2::detect())
}

#[cfg(not(target_arch = "x86_64"))]
#[doc(hidden)]
pub fn kernels() -> Result<&'static dyn Kernels, String> {
    Err(format!("it needs an x86-64 processor, and this is {}", std::env::consts::ARCH))
}
