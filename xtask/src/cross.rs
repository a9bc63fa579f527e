//! `cargo xtask cross`

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{program, read, root, run};

const TARGET: &str = "aarch64-unknown-linux-gnu";
const TOOLCHAIN: &str = "ULNA_CROSS_TOOLCHAIN";
const LINKER: &str = "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER";
const RUNNER: &str = "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER";
const EMULATOR: &str = "qemu-aarch64";

#[derive(clap::Args)]
#[command(after_help = "ULNA_CROSS_TOOLCHAIN names another Rust: a rustup toolchain, or a folder with bin/cargo.")]
pub struct Arguments {
    /// Runs the tests under qemu, instead of building the release binaries
    #[arg(long)]
    test: bool,
    /// The processors to emulate: by default one with plain NEON, one with dotprod and one with i8mm
    #[arg(long, requires = "test", value_delimiter = ',', default_value = "cortex-a53,cortex-a76,max")]
    cpu: Vec<String>,
    /// Further arguments for cargo, such as `-- -p ulna-neon`
    #[arg(last = true)]
    cargo: Vec<String>,
}

pub fn cross(arguments: &Arguments) -> Result<()> {
    let linker = program(LINKER, "aarch64-linux-gnu-gcc");
    let mut missing = Vec::new();
    let libraries = read(rust("rustc")?.args(["--print", "target-libdir", "--target", TARGET]))?;
    if !Path::new(libraries.trim()).is_dir() {
        missing.push(format!(
            "Rust's library for Arm: rustup target add {TARGET} (or set {TOOLCHAIN} to a Rust that has it)"
        ));
    }
    if read(Command::new(&linker).arg("--version")).is_err() {
        missing.push(format!(
            "the linker {}: sudo apt install gcc-aarch64-linux-gnu libc6-dev-arm64-cross",
            linker.display()
        ));
    }
    if arguments.test && read(Command::new(EMULATOR).arg("--version")).is_err() {
        missing.push(format!("the emulator {EMULATOR}: sudo apt install qemu-user"));
    }
    ensure!(
        missing.is_empty(),
        "these are missing (the packages are Debian's and Ubuntu's):\n  {}",
        missing.join("\n  ")
    );

    let cargo = |verb: &str, packages: &[&str]| {
        let mut cargo = rust("cargo")?;
        let chosen = arguments.cargo.iter().any(|word| word.starts_with("-p") || word.starts_with("--package"));
        cargo.env(LINKER, &linker).args([verb, "--target", TARGET]).args(if chosen { &[] } else { packages });
        anyhow::Ok(cargo)
    };
    if !arguments.test {
        let mut build = cargo("build", &["-p", "ulna-cli", "-p", "ulna"])?;
        run(build.args(["--release", "--bins", "--examples"]).args(&arguments.cargo))?;
        println!("built ulna and examples/architectures in target/{TARGET}/release");
        return Ok(());
    }
    let system = program("QEMU_LD_PREFIX", "/usr/aarch64-linux-gnu");
    for cpu in &arguments.cpu {
        println!("testing on {cpu}");
        let mut test = cargo("test", &["--workspace", "--exclude", "xtask"])?;
        test.env(RUNNER, EMULATOR).env("QEMU_CPU", cpu).env("QEMU_LD_PREFIX", &system);
        run(test.arg("--tests").args(&arguments.cargo)).with_context(|| format!("the tests on {cpu}"))?;
    }
    Ok(())
}

/// `cargo` or `rustc`, of the chosen toolchain.
fn rust(tool: &str) -> Result<Command> {
    let toolchain = env::var_os(TOOLCHAIN).map(PathBuf::from);
    let mut command = Command::new(tool);
    match toolchain {
        // A path has several parts; a rustup toolchain's name has one.
        Some(folder) if folder.components().count() > 1 => {
            let tools = std::path::absolute(folder.join("bin"))?;
            ensure!(tools.join(tool).is_file(), "{TOOLCHAIN} is {}, which has no bin/{tool}", folder.display());
            let path = env::var_os("PATH").unwrap_or_default();
            command.env("PATH", env::join_paths([tools].into_iter().chain(env::split_paths(&path)))?);
        }
        Some(name) => _ = command.env("RUSTUP_TOOLCHAIN", name),
        None => {}
    }
    command.current_dir(root());
    Ok(command)
}
