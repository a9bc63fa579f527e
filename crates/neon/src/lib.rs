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
fn kernels() -> Result<&'static dyn Kernels, String> {
    use ulna_cpu_engine::{CoreKind, Processor};

    aarch64::SmeSetting::get()?;
    Ok(aarch64::kernels(Processor::get().kind == CoreKind::InOrder))
}

#[cfg(not(target_arch = "aarch64"))]
fn kernels() -> Result<&'static dyn Kernels, String> {
    Err(format!("it needs an AArch64 processor, and this is {}", std::env::consts::ARCH))
}

#[cfg(test)]
mod tests {
    ulna_cpu_engine::backend_tests!(super::Neon::new(), super::kernels());

    /// A tier's kernels, if it is the best that the processor has.
    fn tier(name: &str, in_order: bool) -> Result<&'static dyn super::Kernels, String> {
        let best = super::kernels()?;
        #[cfg(target_arch = "aarch64")]
        if best.name() == name {
            return Ok(crate::aarch64::kernels(in_order));
        }
        let schedule = if in_order { " in order" } else { "" };
        Err(format!("this processor runs {}, not {name}{schedule}", best.name()))
    }

    macro_rules! tiers {
        ($($module:ident: $name:literal, $in_order:literal;)*) => {$(
            mod $module {
                ulna_cpu_engine::tier_tests!($name, super::tier($name, false));

                mod in_order {
                    ulna_cpu_engine::tier_tests!($in_order, crate::tests::tier($name, true); f32_gemm i8_gemm);
                }
            }
        )*};
    }

    tiers! {
        plain: "NEON", "NEON, in order";
        dotprod: "NEON with dotprod", "NEON with dotprod, in order";
        i8mm: "NEON with dotprod and i8mm", "NEON with dotprod and i8mm, in order";
    }

    mod sme {
        fn kernels() -> Result<&'static dyn crate::Kernels, String> {
            let kernels = crate::kernels()?;
            if kernels.matrix_unit().is_some() { Ok(kernels) } else { Err("SME is missing or switched off".into()) }
        }

        ulna_cpu_engine::tier_tests!("NEON with dotprod and i8mm, SME", kernels(); matrix_unit);

        /// The check above passes by way of NEON where the unit's 8-bit kernel is not in use.
        #[test]
        fn bytes_are_announced() {
            let has_bytes = |kernels: &dyn crate::Kernels| kernels.matrix_unit().and_then(|it| (it.i8.block_rows)());
            let kernels = match kernels() {
                Ok(kernels) if has_bytes(kernels).is_none() => Err("its smopa is wrong".into()),
                other => other,
            };
            ulna_cpu_engine::checks::announce("NEON with dotprod and i8mm, SME in 8 bits", kernels);
        }
    }
}
