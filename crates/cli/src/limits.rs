//! The flags that change a model's limits.

use ulna::{CoreError, Limit, Limits, RuntimeError};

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
    /// The units of work in one run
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

/// An error's message and, if a limit is the cause, the flag that changes that.
pub fn message_with_flag(error: &anyhow::Error) -> String {
    let flag = match limit_of(error) {
        Some(Limit::TensorBytes) => "--max-tensor-mib",
        Some(Limit::MemoryBytes) => "--max-memory-mib",
        Some(Limit::Layers) => "--max-layers",
        Some(Limit::Nesting) => "--max-nesting",
        Some(Limit::Iterations) => "--max-iterations",
        Some(Limit::Work) => "--max-work",
        _ => return format!("{error:#}"),
    };
    format!("{error:#}; {flag} changes the limit")
}

fn limit_of(error: &anyhow::Error) -> Option<Limit> {
    let loading = error.downcast_ref().and_then(ulna::Error::limit);
    let running = error.downcast_ref().and_then(RuntimeError::limit);
    loading.or(running).or(error.downcast_ref().and_then(CoreError::limit))
}
