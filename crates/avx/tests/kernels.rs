//! Holds the kernels to scalar models, and the backend to `cpu-ref`. As unit tests these would compile all kernels again.

ulna_cpu_engine::backend_tests!(ulna_avx::Avx::new(), ulna_avx::kernels());

#[cfg(target_arch = "x86_64")]
mod avx2 {
    ulna_cpu_engine::tier_tests!("AVX2 with FMA", ulna_avx::Avx2::detect());
}

#[cfg(target_arch = "x86_64")]
mod avx2_vnni {
    ulna_cpu_engine::tier_tests!("AVX2 with VNNI", ulna_avx::Avx2::detect_with_vnni());
}

#[cfg(target_arch = "x86_64")]
mod avx512 {
    ulna_cpu_engine::tier_tests!("AVX-512", ulna_avx::Avx512::detect());
}

#[cfg(target_arch = "x86_64")]
mod vnni {
    ulna_cpu_engine::tier_tests!("AVX-512 with VNNI", ulna_avx::Avx512::detect_with_vnni());
}
