//! Ulna's backend for AArch64 processors. On others it builds, and says why it is unavailable.
//!
//! One binary serves all of them: it finds out at run time whether there is the dot product of ARMv8.2, or the matrix
//! product of ARMv8.6.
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

/// The `neon` backend.
#[derive(Clone, Debug)]
pub struct Neon(CpuBackend);

impl Neon {
    /// The backend, with the best kernels for this processor.
    pub fn new() -> Self {
        Self(CpuBackend::new("neon", kernels(None)))
    }
}

impl Default for Neon {
    fn default() -> Self {
        Self::new()
    }
}

ulna_cpu_engine::delegate_backend!(Neon);

/// The kernels for cores that issue in order, for those that do not, or for this processor's.
#[cfg_attr(not(target_arch = "aarch64"), allow(unused_variables))]
fn kernels(in_order: Option<bool>) -> Result<&'static dyn Kernels, String> {
    #[cfg(target_arch = "aarch64")]
    return Ok(aarch64::kernels(in_order.unwrap_or_else(|| *aarch64::ALL_CORES_IN_ORDER)));
    #[cfg(not(target_arch = "aarch64"))]
    Err(format!("it needs an AArch64 processor, and this is {}", std::env::consts::ARCH))
}

#[cfg(test)]
mod tests {
    ulna_cpu_engine::backend_tests!(super::Neon::new(), super::kernels(Some(false)));

    mod in_order {
        ulna_cpu_engine::kernel_tests!(crate::kernels(Some(true)); float_products integer_products);
    }
}
