//! The `ulna` command: runs, times, draws and converts models.

mod commands;
mod compilation;
mod drawing;
mod files;
mod findings;
#[cfg(feature = "wgpu")]
mod gpu;
mod inputs;
mod limits;
mod model_file;
mod npy;
#[allow(unsafe_code)]
mod out_of_memory;
mod outputs;
mod prediction;
mod profile;
mod rates;
mod report;
mod series;
mod suite;
mod terminal;
mod times;
mod trace;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::commands::{backends, bench, compare, convert, dot, inspect, run};

#[global_allocator]
static ALLOCATOR: out_of_memory::ExitWhenFull = out_of_memory::ExitWhenFull;

/// Runs, times, draws and converts .tflite, .onnx and .ulna models.
#[derive(Parser)]
#[command(name = "ulna", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Prints JSON
    #[arg(long, global = true, display_order = 100)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Runs a model, and prints or saves its outputs
    Run(run::Arguments),
    /// Times a model, or standard architectures
    Bench(bench::Arguments),
    /// Lists a model's inputs, outputs, costs and layers
    Inspect(inspect::Arguments),
    /// Draws a model's graph
    Dot(dot::Arguments),
    /// Finds the layer at which two backends start to differ
    Compare(compare::Arguments),
    /// Saves a model as a .ulna file
    Convert(convert::Arguments),
    /// Lists the backends, and says why one is unavailable
    Backends,
}

fn main() -> ExitCode {
    #[cfg(unix)]
    out_of_memory::catch_aborts();
    match execute(Arguments::parse(), &mut io::stdout().lock()) {
        Err(error) if !reader_left(&error) => {
            terminal::complain("error", &limits::message_with_flag(&error));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn execute(Arguments { command, json }: Arguments, out: &mut impl Write) -> Result<()> {
    match command {
        Command::Run(arguments) => run::run(&arguments, json, out),
        Command::Bench(arguments) => bench::bench(&arguments, json, out),
        Command::Inspect(arguments) => inspect::inspect(&arguments, json, out),
        Command::Dot(arguments) => dot::dot(&arguments, json, out),
        Command::Compare(arguments) => compare::compare(&arguments, json, out),
        Command::Convert(arguments) => convert::convert(&arguments, json, out),
        Command::Backends => backends::list(json, out),
    }
}

/// Whether the output went to a command such as `head`, which has seen enough.
fn reader_left(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
