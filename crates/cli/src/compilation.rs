//! The options that choose backends, and how those compile.

use std::num::NonZeroUsize;

use ulna::Loader;

#[derive(clap::Args)]
#[command(next_help_heading = "Backends")]
pub struct Compilation {
    /// The backends to use, the most preferred first [default: the fastest CPU backend, then cpu-ref]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = |id: &str| anyhow::Ok(id.trim().to_owned()))]
    pub backends: Vec<String>,
    /// The most threads to use [default: one for each fast core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Lets float layers compute in f16 where that is faster, at the cost of precision
    #[arg(long)]
    pub allow_f16: bool,
    /// Computes 3x3 convolutions directly: slower, but an outlier cannot disturb results next to it
    #[arg(long)]
    pub no_winograd: bool,
    /// Takes the layers as the model has them, without folding, fusing or dropping any
    #[arg(long)]
    no_optimize: bool,
    #[cfg(feature = "wgpu")]
    #[command(flatten)]
    gpu: crate::gpu::GpuOptions,
}

impl Compilation {
    pub fn describe_threads(&self) -> String {
        self.threads.map_or("all fast cores".into(), |threads| format!("--threads {threads}"))
    }

    pub fn loader(&self) -> Loader {
        let loader = Loader::new();
        #[cfg(feature = "wgpu")]
        let loader = self.gpu.apply(loader);
        let mut loader = loader.allow_f16(self.allow_f16).winograd(!self.no_winograd).optimize(!self.no_optimize);
        if !self.backends.is_empty() {
            loader = loader.backends(&self.backends);
        }
        if let Some(threads) = self.threads {
            loader = loader.threads(threads.get());
        }
        loader
    }
}
