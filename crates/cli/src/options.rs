//! The options that several commands share.

use std::num::NonZeroUsize;

use ulna::{Limit, Limits, Loader};

/// How a model is compiled.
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
    allow_f16: bool,
    /// Takes the layers as the model has them, without folding, fusing or dropping any
    #[arg(long)]
    no_optimize: bool,
    #[cfg(feature = "wgpu")]
    #[command(flatten)]
    gpu: crate::gpu::GpuOptions,
}

impl Compilation {
    pub fn loader(&self) -> Loader {
        let loader = Loader::new();
        #[cfg(feature = "wgpu")]
        let loader = self.gpu.apply(loader);
        let mut loader = loader.allow_f16(self.allow_f16).optimize(!self.no_optimize);
        if !self.backends.is_empty() {
            loader = loader.backends(&self.backends);
        }
        if let Some(threads) = self.threads {
            loader = loader.threads(threads.get());
        }
        loader
    }
}

/// How much a model may ask for.
#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitFlags {
    /// The size of one tensor, in MiB
    #[arg(long, value_name = "N", default_value_t = Limits::default().tensor_bytes >> 20)]
    max_tensor_mib: u64,
    /// The memory of the model and its session, in MiB
    #[arg(long, value_name = "N", default_value_t = Limits::default().memory_bytes >> 20)]
    max_memory_mib: u64,
    /// The number of layers
    #[arg(long, value_name = "N", default_value_t = Limits::default().layers)]
    max_layers: usize,
    /// How deeply branches and loops may hold each other
    #[arg(long, value_name = "N", default_value_t = Limits::default().nesting)]
    max_nesting: usize,
    /// The rounds of all loops in one run
    #[arg(long, value_name = "N", default_value_t = Limits::default().iterations)]
    max_iterations: u64,
    /// The steps of work in one run
    #[arg(long, value_name = "N", default_value_t = Limits::default().work)]
    max_work: u64,
}

impl LimitFlags {
    pub fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.tensor_bytes = self.max_tensor_mib.saturating_mul(1 << 20);
        limits.memory_bytes = self.max_memory_mib.saturating_mul(1 << 20);
        limits.layers = self.max_layers;
        limits.nesting = self.max_nesting;
        limits.iterations = self.max_iterations;
        limits.work = self.max_work;
        limits
    }
}

/// Adds the flag that changes a limit to a message that ends in it. Only the text survives the way through a backend.
pub fn with_flag_for_limit(message: String) -> String {
    let flags = [
        (Limit::TensorBytes, "--max-tensor-mib"),
        (Limit::MemoryBytes, "--max-memory-mib"),
        (Limit::Layers, "--max-layers"),
        (Limit::Nesting, "--max-nesting"),
        (Limit::Iterations, "--max-iterations"),
        (Limit::Work, "--max-work"),
    ];
    let stated = message.split_once("past the limit of ").map_or("", |(_, stated)| stated);
    let counted = stated.split_once(' ').map_or("", |(_, counted)| counted);
    match flags.into_iter().find(|(limit, _)| counted.starts_with(&limit.to_string())) {
        Some((_, flag)) => format!("{message}; {flag} changes the limit"),
        None => message,
    }
}
