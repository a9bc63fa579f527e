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
        let backend = self.adapter.iter().fold(Wgpu::new(), Wgpu::adapter);
        loader.register(self.gpu_cache.iter().fold(backend, Wgpu::cache_folder))
    }
}

/// What `--adapter` chooses from.
pub fn adapters() -> Vec<String> {
    gpu::adapters().iter().map(ToString::to_string).collect()
}
