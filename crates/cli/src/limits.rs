//! The flags that change a model's limits.

use ulna::{Limit, Limits};

/// How much a model may ask for.
#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitFlags {
    /// The size of one tensor, in MiB [default: half of what the process may have]
    #[arg(long, value_name = "N")]
    max_tensor_mib: Option<u64>,
    /// The memory of the model and its session, in MiB [default: 7/8 of what the process may have]
    #[arg(long, value_name = "N")]
    max_memory_mib: Option<u64>,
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
        if let Some(mib) = self.max_tensor_mib {
            limits.tensor_bytes = mib.saturating_mul(1 << 20);
        }
        if let Some(mib) = self.max_memory_mib {
            limits.memory_bytes = mib.saturating_mul(1 << 20);
        }
        limits.layers = self.max_layers;
        limits.nesting = self.max_nesting;
        limits.iterations = self.max_iterations;
        limits.work = self.max_work;
        limits
    }
}

/// An error's message. If a limit is the cause, it names the flag that changes that.
pub fn message_with_flag(error: &anyhow::Error) -> String {
    Vec::from_iter(error.chain().map(one_message)).join(": ")
}

/// The message of one link in a chain of causes.
fn one_message(error: &(dyn std::error::Error + 'static)) -> String {
    if let Some(error) = error.downcast_ref::<ulna::Error>() {
        error.with_advice(flag)
    } else if let Some(error) = error.downcast_ref::<ulna::RuntimeError>() {
        ulna::Error::from(error.clone()).with_advice(flag)
    } else if let Some(error) = error.downcast_ref::<ulna::CoreError>() {
        ulna::Error::from(error.clone()).with_advice(flag)
    } else {
        error.to_string()
    }
}

fn flag(limit: Limit) -> String {
    format!("--max-{}", limit.name().replace("_bytes", "-mib"))
}
