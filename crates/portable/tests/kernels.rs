//! Holds the kernels to scalar models, and the backend to `cpu-ref`. As unit tests these would compile all kernels again.

ulna_cpu_engine::backend_tests!(ulna_portable::Portable::new(), ulna_portable::KERNELS);
ulna_cpu_engine::tier_tests!("portable vectors", ulna_portable::KERNELS);
