//! These tests reach inside the crate, to run every tuning and every limit on whatever adapter there is.

mod conformance;

use crate::device::Gpu;
use crate::tuning::Tuning;
use crate::{AdapterKind, adapter};

/// The best adapter within some limits, tuned as another kind. Without one the test is skipped, except in CI.
fn gpu(kind: AdapterKind, limits: wgpu::Limits) -> Option<Gpu> {
    match adapter::choose(None) {
        Ok(adapter) => {
            let mut gpu = Gpu::open_within(&adapter, limits).unwrap();
            gpu.tuning = Tuning::of(kind);
            Some(gpu)
        }
        Err(reason) => {
            assert!(std::env::var_os("ULNA_REQUIRE_TOOLS").is_none(), "{reason}");
            // The test harness would hide `eprintln!`.
            std::io::Write::write_all(&mut std::io::stderr(), format!("skipped: {reason}\n").as_bytes()).unwrap();
            None
        }
    }
}
