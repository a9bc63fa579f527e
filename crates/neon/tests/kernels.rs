//! Holds the kernels to scalar models, and the backend to `cpu-ref`. As unit tests these would compile all kernels again.

use ulna_cpu_engine::Kernels;

ulna_cpu_engine::backend_tests!(ulna_neon::Neon::new(), ulna_neon::kernels());

/// A tier's kernels, if it is the best that the processor has.
fn tier(name: &str, in_order: bool) -> Result<&'static dyn Kernels, String> {
    let best = ulna_neon::kernels()?;
    #[cfg(target_arch = "aarch64")]
    if best.name() == name {
        return Ok(ulna_neon::kernels_for(in_order));
    }
    let schedule = if in_order { " in order" } else { "" };
    Err(format!("this processor runs {}, not {name}{schedule}", best.name()))
}

macro_rules! tiers {
    ($($module:ident: $name:literal, $in_order:literal;)*) => {$(
        mod $module {
            ulna_cpu_engine::tier_tests!($name, super::tier($name, false));

            mod in_order {
                ulna_cpu_engine::tier_tests!($in_order, crate::tier($name, true); f32_gemm i8_gemm);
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
        let kernels = ulna_neon::kernels()?;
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
