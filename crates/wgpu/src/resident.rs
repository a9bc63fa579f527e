//! What stays on the device from one program of a model to the next, as its shapes change.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use ulna_core::Tensor;

/// The order and the type in which a kernel reads a constant.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Packing {
    /// As any tensor lies on the device.
    Plain,
    /// As floats: dequantized, or as differences from the zero point.
    Depthwise { lsbs: bool },
    /// In the blocks of a GEMM.
    Blocked { arrangement: Vec<usize>, quantized: bool },
}

pub struct Weights {
    pub buffer: wgpu::Buffer,
    /// For a quantized GEMM, the sum of each output's weights.
    pub sums: Vec<i32>,
}

/// The constant keeps its address from being used again.
type Entry = (Tensor, Weak<Weights>);

/// A model's weights and pipelines. Each lives for as long as a program has it, so their number stays bounded.
#[derive(Default)]
pub struct Resident {
    /// By the constant's address.
    weights: Mutex<HashMap<(usize, Packing), Entry>>,
    /// By source.
    pipelines: Mutex<HashMap<String, Weak<wgpu::ComputePipeline>>>,
}

impl Resident {
    pub fn weights<E>(
        &self,
        constant: &Tensor,
        packing: Packing,
        upload: impl FnOnce() -> Result<Weights, E>,
    ) -> Result<Arc<Weights>, E> {
        let key = (constant.bytes().as_ptr().addr(), packing);
        let known = lock(&self.weights)
            .get(&key)
            .filter(|known| known.0.info() == constant.info())
            .map(|known| known.1.clone());
        if let Some(weights) = known.and_then(|known| known.upgrade()) {
            return Ok(weights);
        }
        let weights = Arc::new(upload()?);
        constant.release();
        lock(&self.weights).insert(key, (constant.clone(), Arc::downgrade(&weights)));
        Ok(weights)
    }

    pub fn pipeline(&self, source: &str) -> Option<Arc<wgpu::ComputePipeline>> {
        lock(&self.pipelines).get(source)?.upgrade()
    }

    pub fn keep_pipeline(&self, source: &str, pipeline: &Arc<wgpu::ComputePipeline>) {
        lock(&self.pipelines).insert(source.into(), Arc::downgrade(pipeline));
    }

    pub fn forget_unused(&self) {
        lock(&self.weights).retain(|_, known| known.1.strong_count() > 0);
        lock(&self.pipelines).retain(|_, known| known.strong_count() > 0);
    }
}

fn lock<T>(map: &Mutex<T>) -> MutexGuard<'_, T> {
    map.lock().unwrap_or_else(PoisonError::into_inner)
}
