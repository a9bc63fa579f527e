//! These tests reach inside the crate, to run every tuning and every limit on whatever adapter there is.

mod conformance;
mod failures;
mod numbers;
mod programs;
mod translation;

use ulna_core::{Backend, BackendError, BackendOptions, DataType, Graph, Tensor, TensorInfo};

use crate::device::Gpu;
use crate::tuning::Tuning;
use crate::{AdapterKind, Wgpu, adapter};

fn floats(shape: &[usize]) -> TensorInfo {
    TensorInfo::new(shape, DataType::F32).unwrap()
}

fn run(backend: &Wgpu, graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>, BackendError> {
    let mut outputs: Vec<_> =
        graph.results().map(|output| Tensor::zeros(graph.info(output).clone()).unwrap()).collect();
    backend.compile(graph, &BackendOptions::default())?.executor()?.run(inputs.into(), &mut outputs)?;
    Ok(outputs)
}

/// The best adapter within some limits, tuned as another kind. Without one the test is skipped, except in CI.
fn gpu(kind: AdapterKind, limits: wgpu::Limits) -> Option<Gpu> {
    match adapter::choose(None) {
        Ok(adapter) => {
            let mut gpu = Gpu::open_within(&adapter, limits).unwrap();
            gpu.tuning = Tuning::of(kind);
            Some(gpu)
        }
        Err(reason) => {
            lacks(&reason);
            None
        }
    }
}

/// Skips a test for want of something that CI installs.
fn lacks(reason: &str) {
    assert!(std::env::var_os("ULNA_REQUIRE_TOOLS").is_none(), "{reason}");
    skip(reason);
}

/// Whether the adapter has a feature. If not, says that what tests it is skipped.
fn has(gpu: &Gpu, feature: wgpu::Features) -> bool {
    if !gpu.has(feature) {
        skip(&format!("{} lacks {feature}", gpu.adapter));
    }
    gpu.has(feature)
}

/// The test harness would hide `eprintln!`.
fn skip(reason: &str) {
    std::io::Write::write_all(&mut std::io::stderr(), format!("skipped: {reason}\n").as_bytes()).unwrap();
}
