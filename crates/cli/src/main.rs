//! The `ulna` command: runs and times TFLite models.

mod bench;
mod labels;
mod limits;
mod load;
mod npy;
mod picture;
mod profile;
mod run;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Runs and times TFLite models.
#[derive(Parser)]
#[command(name = "ulna", version)]
enum Command {
    /// Runs a model once, and prints or saves its outputs
    Run(run::Arguments),
    /// Times a model
    Bench(bench::Arguments),
    /// Lists the backends, and says why one is unavailable
    Backends,
}

fn main() -> ExitCode {
    let out = &mut io::stdout().lock();
    let outcome = match Command::parse() {
        Command::Run(arguments) => run::run(&arguments, out),
        Command::Bench(arguments) => bench::bench(&arguments, out),
        Command::Backends => backends(out),
    };
    match outcome {
        Err(error) if !reader_left(&error) => {
            eprintln!("error: {}", printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn backends(out: &mut impl Write) -> Result<()> {
    for backend in ulna::registry().iter() {
        match backend.availability() {
            Ok(device) => writeln!(out, "{:<8} available    {device}", backend.id())?,
            Err(reason) => writeln!(out, "{:<8} unavailable  {reason}", backend.id())?,
        }
    }
    Ok(writeln!(out, "\ndefault: --backends {}", ulna::default_backends().join(","))?)
}

/// Whether the output went to a command such as `head`, which has seen enough.
fn reader_left(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Text from a file, with the characters that could steer a terminal spelled out.
fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}
