use std::sync::Arc;

use crate::Backend;

/// The backends that a program knows, by id and in order of preference.
#[derive(Clone, Default)]
pub struct BackendRegistry {
    backends: Vec<Arc<dyn Backend>>,
}

impl BackendRegistry {
    /// A registry without backends.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a backend at the end, or in the place of one with the same id.
    pub fn register(&mut self, backend: impl Backend + 'static) -> &mut Self {
        match self.backends.iter_mut().find(|known| known.id() == backend.id()) {
            Some(known) => *known = Arc::new(backend),
            None => self.backends.push(Arc::new(backend)),
        }
        self
    }

    /// The backend with an id, or with one of Arm NN's names: `CpuRef` is `cpu-ref`, `GpuAcc` is `wgpu`, and `CpuAcc`
    /// is whichever of `neon` and `avx` can run here.
    pub fn get(&self, id: &str) -> Option<&Arc<dyn Backend>> {
        let exactly = |id: &str| self.iter().find(|backend| backend.id() == id);
        exactly(id).or_else(|| match id {
            "CpuRef" => exactly("cpu-ref"),
            "GpuAcc" => exactly("wgpu"),
            "CpuAcc" => ["neon", "avx"].into_iter().filter_map(exactly).min_by_key(|fast| fast.availability().is_err()),
            _ => None,
        })
    }

    /// All backends, whether they can run here or not.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<dyn Backend>> {
        self.backends.iter()
    }
}

impl std::fmt::Debug for BackendRegistry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.iter().map(|backend| backend.id())).finish()
    }
}
