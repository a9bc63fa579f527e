//! Ulna's backend for x86-64 processors with AVX2 and FMA. On others it builds, and says why it is unavailable.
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
mod products;
#[cfg(target_arch = "x86_64")]
mod vectors;

use ulna_cpu_engine::{CpuBackend, Kernels};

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
fn kernels() -> Result<&'static dyn Kernels, String> {
    vectors::Avx2::detect().map(|avx2| avx2 as _).ok_or_else(|| "this processor lacks AVX2 or FMA".into())
}

#[cfg(not(target_arch = "x86_64"))]
fn kernels() -> Result<&'static dyn Kernels, String> {
    Err(format!("it needs an x86-64 processor, and this is {}", std::env::consts::ARCH))
}

#[cfg(test)]
mod tests {
    ulna_cpu_engine::backend_tests!(super::Avx::new(), super::kernels());
}
