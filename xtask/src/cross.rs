//! `cargo xtask cross`

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::targets::{Emulator, Target};
use crate::{program, read, root, run, wheel};

const TOOLCHAIN: &str = "ULNA_CROSS_TOOLCHAIN";

/// The packages whose tests reach the kernels, which differ from one processor to the next.
const KERNEL_PACKAGES: &str = "ulna-neon|ulna";

#[derive(clap::Args)]
#[command(after_help = "ULNA_CROSS_TOOLCHAIN names another Rust: a rustup toolchain, or a folder with bin/cargo.")]
pub struct Arguments {
    /// What to build for
    #[arg(long, default_value = "aarch64-unknown-linux-gnu")]
    target: Target,
    /// Includes the GPU backend
    #[arg(long)]
    gpu: bool,
    /// Runs the tests under qemu, instead of building the release binaries
    #[arg(long)]
    test: bool,
    /// The processors to emulate. After the first, only the kernels' tests run [default: cortex-a53,cortex-a76,max]
    #[arg(long, requires = "test", value_delimiter = ',')]
    cpu: Vec<String>,
    /// Further arguments for cargo, such as `-- -p ulna-neon`
    #[arg(last = true)]
    cargo: Vec<String>,
}

pub fn cross(arguments: &Arguments) -> Result<()> {
    let target = arguments.target;
    ensure!(!(arguments.gpu && target == Target::Musl), "a static binary cannot load a GPU driver; leave out --gpu");
    if arguments.test {
        return test(arguments, &target.emulator().context("qemu cannot run Android's programs; leave out --test")?);
    }
    check_tools(target, None)?;
    let binaries = products(Some(target));
    let release = (!arguments.has("--profile")).then_some("--release");
    run(arguments.cargo("build", &binaries)?.args(release).args(&arguments.cargo))?;
    println!("the binaries are under {}/{}", program("CARGO_TARGET_DIR", "target").display(), target.triple());
    if !target.has_wheel() || arguments.chooses_packages() {
        return Ok(());
    }
    // Those who want only the binaries need no Python.
    let Ok(tools) = wheel::tools().inspect_err(|error| eprintln!("the wheel is skipped: {error:#}")) else {
        return Ok(());
    };
    let settings = wheel::Arguments { target: Some(target), gpu: arguments.gpu, profile: arguments.profile().into() };
    wheel::build(&settings, &tools).map(|wheel| println!("the wheel is {}", wheel.display()))
}

/// Cargo's arguments for the command and the libraries.
pub fn products(target: Option<Target>) -> Vec<&'static str> {
    let mut words = vec!["-p", "ulna-cli", "--bin", "ulna", "-p", "ulna-tflite-c", "--lib"];
    // There are no shared libraries for a static C library.
    if target != Some(Target::Musl) {
        words.extend(["-p", "ulna-delegate"]);
    }
    words
}

/// Cargo with a target's linker.
pub fn cargo_for(target: Target, verb: &str) -> Result<Command> {
    let (mut cargo, triple, linker) = (in_toolchain("cargo")?, target.triple(), target.linker());
    // The command's reader of .npy files has a dependency with a little assembly.
    let compiler = format!("CC_{}", triple.replace('-', "_"));
    cargo.env(&compiler, env::var_os(&compiler).as_ref().unwrap_or(&linker));
    cargo.env(target.variable("LINKER"), linker).args([verb, "--target", &triple]);
    Ok(cargo)
}

fn test(arguments: &Arguments, emulator: &Emulator) -> Result<()> {
    let target = arguments.target;
    check_tools(target, Some(emulator))?;
    let given: Vec<_> = arguments.cpu.iter().map(String::as_str).collect();
    let mut packages = vec!["--workspace", "--exclude", "xtask", "--exclude", "ulna-python"];
    if !arguments.gpu {
        packages.extend(["--exclude", "ulna-wgpu"]);
    }
    for (position, cpu) in if given.is_empty() { emulator.processors } else { &given }.iter().enumerate() {
        println!("testing on {cpu}");
        let mut test = arguments.cargo("test", &packages)?;
        test.env("QEMU_CPU", cpu).env("QEMU_LD_PREFIX", program("QEMU_LD_PREFIX", emulator.libraries));
        // For tests that start a program of their own.
        test.env("ULNA_EMULATOR", emulator.program);
        if position == 0 || arguments.chooses_packages() {
            test.env(target.variable("RUNNER"), emulator.program);
        } else {
            // The runner chooses, because fewer packages would mean other features, and so another build.
            let script =
                format!(r#"case $CARGO_PKG_NAME in {KERNEL_PACKAGES}) exec {} "$0" "$@";; esac"#, emulator.program);
            let runner = format!("target.{}.runner = ['sh', '-c', '{script}']", target.triple());
            test.env_remove(target.variable("RUNNER")).args(["--config", &runner]);
        }
        let all = (!arguments.has("--lib") && !arguments.has("--test")).then_some("--tests");
        run(test.args(all).args(&arguments.cargo)).with_context(|| format!("the tests on {cpu}"))?;
    }
    Ok(())
}

impl Arguments {
    fn has(&self, flag: &str) -> bool {
        self.cargo.iter().any(|word| word.starts_with(flag))
    }

    fn profile(&self) -> &str {
        let mut words = self.cargo.iter().flat_map(|word| word.split('='));
        words.find(|&word| word == "--profile").and(words.next()).unwrap_or("release")
    }

    fn chooses_packages(&self) -> bool {
        self.has("-p") || self.has("--package")
    }

    /// Cargo for the target. Unless the user chooses packages, it gets the usual ones, which include the command.
    fn cargo(&self, verb: &str, usual: &[&str]) -> Result<Command> {
        let mut cargo = cargo_for(self.target, verb)?;
        if !self.chooses_packages() {
            cargo.args(usual).args((!self.gpu).then_some("--no-default-features"));
        }
        Ok(cargo)
    }
}

/// Names everything that is missing at once.
pub fn check_tools(target: Target, emulator: Option<&Emulator>) -> Result<()> {
    let triple = target.triple();
    let linker = target.linker();
    let mut missing = Vec::new();
    let libraries = read(in_toolchain("rustc")?.args(["--print", "target-libdir", "--target", &triple]))?;
    if !Path::new(libraries.trim()).is_dir() {
        missing.push(format!("Rust's library: rustup target add {triple} (or set {TOOLCHAIN} to a Rust that has it)"));
    }
    if read(Command::new(&linker).arg("--version")).is_err() {
        missing.push(format!("the linker {}: {}", linker.display(), target.linker_advice()));
    }
    if let Some(emulator) = emulator.filter(|emulator| read(Command::new(emulator.program).arg("--version")).is_err()) {
        missing.push(format!("the emulator {}: sudo apt install qemu-user", emulator.program));
    }
    ensure!(missing.is_empty(), "these are missing (packages are Debian's and Ubuntu's):\n  {}", missing.join("\n  "));
    Ok(())
}

/// A program that finds the chosen toolchain's `cargo` and `rustc`.
pub fn in_toolchain(program: impl AsRef<OsStr>) -> Result<Command> {
    let toolchain = env::var_os(TOOLCHAIN).map(PathBuf::from);
    let mut command = Command::new(program);
    match toolchain {
        // A path has several parts; a rustup toolchain's name has one.
        Some(folder) if folder.components().count() > 1 => {
            let tools = std::path::absolute(folder.join("bin"))?;
            ensure!(tools.join("cargo").is_file(), "{TOOLCHAIN} is {}, which has no bin/cargo", folder.display());
            let path = env::var_os("PATH").unwrap_or_default();
            command.env("PATH", env::join_paths([tools].into_iter().chain(env::split_paths(&path)))?);
        }
        Some(name) => _ = command.env("RUSTUP_TOOLCHAIN", name),
        None => {}
    }
    command.current_dir(root());
    Ok(command)
}
