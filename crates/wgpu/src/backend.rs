use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use ulna_core::{Backend, BackendError, BackendOptions, Graph, NodeView, Program};

use crate::device::Gpu;
use crate::program::GpuProgram;
use crate::{AdapterKind, adapter, support};

/// The backend `wgpu`. It opens its device when it is first used, and its clones share that device.
#[derive(Clone, Debug)]
pub struct Wgpu {
    adapter: Option<String>,
    /// Whether the application has given its own device.
    is_given: bool,
    cache_folder: Option<PathBuf>,
    gpu: Arc<OnceLock<Result<Arc<Gpu>, String>>>,
}

impl Default for Wgpu {
    fn default() -> Self {
        let adapter = std::env::var("WGPU_ADAPTER_NAME").ok().filter(|name| !name.is_empty());
        Self { adapter, is_given: false, cache_folder: None, gpu: Arc::default() }
    }
}

impl Wgpu {
    /// The backend on the adapter that the environment variable `WGPU_ADAPTER_NAME` [chooses](Self::adapter), or else on
    /// the best of the [`adapters`](crate::adapters). If that is software, it runs only where no other backend is listed.
    pub fn new() -> Self {
        Self::default()
    }

    /// The backend on an application's own device, within that device's limits.
    ///
    /// If the device has them, `SHADER_F16` allows f16 arithmetic, `TIMESTAMP_QUERY` gives profiles their steps, and
    /// `PIPELINE_CACHE` serves [`Self::cache_folder`].
    pub fn with_wgpu31(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        Self::on(Gpu::new(device, queue))
    }

    pub(crate) fn on(gpu: Result<Gpu, String>) -> Self {
        Self { gpu: Arc::new(gpu.map(Arc::new).into()), is_given: true, ..Self::default() }
    }

    /// Chooses an adapter by its position in [`adapters`](crate::adapters), or by a part of its description.
    #[must_use]
    pub fn adapter(self, position_or_name: impl Into<String>) -> Self {
        Self { adapter: Some(position_or_name.into()), gpu: Arc::default(), ..self }
    }

    /// Keeps compiled pipelines in a folder, to shorten later loads. Only Vulkan has such a cache.
    ///
    /// The driver trusts what it finds there, so only this user should be able to write to the folder.
    #[must_use]
    pub fn cache_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache_folder: Some(folder.into()), ..self }
    }

    fn gpu(&self) -> Result<&Arc<Gpu>, String> {
        let open = || Gpu::open(&adapter::choose(self.adapter.as_deref())?).map(Arc::new);
        self.gpu.get_or_init(open).as_ref().map_err(String::clone)
    }
}

impl Backend for Wgpu {
    fn id(&self) -> &str {
        "wgpu"
    }

    fn aliases(&self) -> &[&str] {
        &["GpuAcc"]
    }

    fn availability(&self) -> Result<String, String> {
        let gpu = self.gpu()?;
        gpu.check_not_lost().map_err(|error| error.to_string())?;
        Ok(gpu.adapter.to_string())
    }

    fn last_resort(&self) -> Option<String> {
        let adapter = &self.gpu().ok()?.adapter;
        if adapter.kind != AdapterKind::Software || self.is_given || self.adapter.is_some() {
            return None;
        }
        Some(format!("{adapter} is far slower than a CPU backend; name that adapter to use it all the same"))
    }

    fn supports(&self, node: NodeView<'_>) -> Result<(), String> {
        support::check(node, self.gpu()?)
    }

    fn copies_tensors(&self) -> bool {
        true
    }

    fn compile(&self, graph: &Graph, options: &BackendOptions) -> Result<Arc<dyn Program>, BackendError> {
        let gpu = self.gpu().map_err(BackendError::new)?;
        Ok(Arc::new(GpuProgram::new(gpu, graph, options, self.cache_folder.as_deref())?))
    }
}
