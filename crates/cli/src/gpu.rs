//! What the command has of the `wgpu` backend, if it is built with it.

use std::path::PathBuf;

use ulna::Loader;
use ulna::gpu::{self, Wgpu};

#[derive(clap::Args)]
pub struct GpuOptions {
    /// The GPU for wgpu: its number in `ulna backends`, or a part of its name [default: the best]
    #[arg(long, value_name = "TEXT")]
    adapter: Option<String>,
    /// Keeps the GPU's compiled shaders there, so that the next load is faster
    #[arg(long, value_name = "DIR")]
    gpu_cache: Option<PathBuf>,
}

impl GpuOptions {
    pub fn apply(&self, loader: Loader) -> Loader {
        let mut backend = Wgpu::new();
        if let Some(adapter) = &self.adapter {
            backend = backend.adapter(adapter);
        }
        if let Some(folder) = &self.gpu_cache {
            backend = backend.cache_folder(folder);
        }
        loader.register(backend)
    }
}

/// What `--adapter` chooses from.
pub fn adapters() -> Vec<String> {
    gpu::adapters().iter().map(ToString::to_string).collect()
}
