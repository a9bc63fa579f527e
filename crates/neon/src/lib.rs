//! Ulna's backend for AArch64 processors. On others it builds, and says why it is unavailable.
//!
//! One binary serves all of them: it finds out at run time whether there is the dot product of ARMv8.2, or the matrix
//! product of ARMv8.6. Where there is SME, GEMMs use it for the shapes at which it is timed to win. The environment
//! variable `ULNA_SME`, as `on` or `off`, overrides that.
//!
//! ```
//! use ulna_core::Backend;
//!
//! match ulna_neon::Neon::new().availability() {
//!     Ok(instructions) => println!("running on {instructions}"),
//!     Err(reason) => println!("unavailable: {reason}"),
//! }
//! ```
#![allow(unsafe_code)]
// Tiles are arrays of registers. Loops over their constant bounds unroll where iterators and closures may not.
#![allow(clippy::needless_range_loop)]

#[cfg(target_arch = "aarch64")]
mod aarch64;

use ulna_cpu_engine::{CpuBackend, Kernels};

#[cfg(target_arch = "aarch64")]
#[doc(hidden)]
pub use self::aarch64::kernels as kernels_for;

/// The `neon` backend.
#[derive(Clone, Debug)]
pub struct Neon(CpuBackend);

impl Neon {
    /// The backend, with the best kernels for this processor.
    pub fn new() -> Self {
        Self(CpuBackend::new("neon", kernels()))
    }
}

impl Default for Neon {
    fn default() -> Self {
        Self::new()
    }
}

ulna_cpu_engine::delegate_backend!(Neon);

#[cfg(target_arch = "aarch64")]
#[doc(hidden)]
pub fn kernels() -> Result<&'static dyn Kernels, String> {
    use ulna_cpu_engine::{CoreKind, Processor};

    aarch64::SmeSetting::get()?;
    Ok(aarch64::kernels(Processor::get().kind == CoreKind::InOrder))
}

#[cfg(not(target_arch = "aarch64"))]
#[doc(hidden)]
pub fn kernels() -> Result<&'static dyn Kernels, String> {
    Err(format!("it needs an AArch64 processor, and this is {}", std::env::consts::ARCH))
}
