use crate::BackendRegistry;

/// Every backend of this build, whether it can run here or not.
pub fn registry() -> BackendRegistry {
    let mut registry = BackendRegistry::new();
    #[cfg(feature = "avx")]
    registry.register(ulna_avx::Avx::new());
    #[cfg(feature = "neon")]
    registry.register(ulna_neon::Neon::new());
    #[cfg(feature = "portable")]
    registry.register(ulna_portable::Portable::new());
    #[cfg(feature = "wgpu")]
    registry.register(ulna_wgpu::Wgpu::new());
    registry.register(ulna_cpu_ref::CpuRef::new());
    registry
}

/// The backends that are used unless others are listed: the fastest CPU backend that can run here, then `cpu-ref`.
pub fn default_backends() -> Vec<&'static str> {
    let registry = registry();
    let available = |id: &&str| registry.get(id).is_some_and(|backend| backend.availability().is_ok());
    ["avx", "neon", "portable"].into_iter().find(available).into_iter().chain(["cpu-ref"]).collect()
}
