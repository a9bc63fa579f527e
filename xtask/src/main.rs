//! Development tasks, run as `cargo xtask`. This links no Ulna crate, so it works when they do not build.

mod bench;
mod codegen;
mod cross;
mod dist;
mod targets;
mod wheel;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;

/// Ulna's development tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Generates the FlatBuffers bindings from schemas/
    Codegen(codegen::Arguments),
    /// Builds for Arm boards and phones, or runs the tests there under an emulator
    Cross(cross::Arguments),
    /// Times standard architectures, or model files, on each backend
    Bench(bench::Arguments),
    /// Builds the Python package, in target/wheels
    Wheel(wheel::Arguments),
    /// Packs the command, the libraries, the header and the wheel, in target/dist
    Dist(dist::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Codegen(arguments) => codegen::codegen(&arguments),
        Task::Cross(arguments) => cross::cross(&arguments),
        Task::Bench(arguments) => bench::bench(&arguments),
        Task::Wheel(arguments) => wheel::wheel(&arguments),
        Task::Dist(arguments) => dist::dist(&arguments),
    };
    outcome.inspect_err(|error| eprintln!("error: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// The workspace's folder.
fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies within the workspace")
}

/// Where cargo builds.
fn target_folder() -> PathBuf {
    root().join(program("CARGO_TARGET_DIR", "target"))
}

/// The program that an environment variable names, or else the usual one.
fn program(variable: &str, usual: &str) -> OsString {
    env::var_os(variable).unwrap_or_else(|| usual.into())
}

/// Runs a command, which must succeed, and gives what it prints.
fn read(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot start {name}"))?;
    ensure!(output.status.success(), "{name} failed ({})", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// Runs a command, which must succeed, and lets it print.
fn run(command: &mut Command) -> Result<()> {
    read(command.stdout(Stdio::inherit())).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tasks_in_the_docs_exist_with_their_flags() {
        let pages = std::fs::read_dir(root().join("docs"))
            .unwrap()
            .filter_map(|entry| std::fs::read_to_string(entry.unwrap().path()).ok());
        let text: String = pages.collect();
        let commands =
            text.lines().filter(|line| !line.contains('`')).filter_map(|line| line.split_once("cargo xtask "));
        let parse = |(_, rest): (_, &str)| {
            let words = rest.split(" #").next().unwrap().split_whitespace();
            Task::try_parse_from(["xtask"].into_iter().chain(words)).unwrap_or_else(|error| panic!("{rest}: {error}"))
        };
        assert!(commands.map(parse).count() > 10);
    }
}
