//! `cargo xtask wheel`

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cross::in_toolchain;
use crate::targets::Target;
use crate::{program, run, target_folder};

/// Zig links against an older glibc than the machine's, and for any processor.
const TOOLS: [&str; 2] = ["maturin==1.17.0", "ziglang==0.17.1"];
/// That of Raspberry Pi OS Buster and of RHEL 8.
const COMPATIBILITY: &str = "manylinux_2_28";

#[derive(clap::Args)]
#[command(after_help = "PYTHON names the Python that installs maturin and zig under target/; by default python3.")]
pub struct Arguments {
    /// What to build for [default: this machine]
    #[arg(long)]
    pub target: Option<Target>,
    /// Includes the GPU backend
    #[arg(long)]
    pub gpu: bool,
    /// Cargo's profile
    #[arg(long, default_value = "release")]
    pub profile: String,
}

pub fn wheel(arguments: &Arguments) -> Result<()> {
    build(arguments, &tools()?).map(|wheel| println!("the wheel is {}", wheel.display()))
}

/// The folder that has maturin, which is installed at the first call.
pub fn tools() -> Result<PathBuf> {
    let folder = target_folder().join("wheel-tools");
    let (programs, stamp) = (folder.join(if cfg!(windows) { "Scripts" } else { "bin" }), folder.join(TOOLS.join(",")));
    if !stamp.exists() {
        run(Command::new(program("PYTHON", "python3")).args(["-m", "venv"]).arg(&folder))
            .context("a wheel needs Python with venv: sudo apt install python3-venv")?;
        run(Command::new(programs.join("pip")).args(["install", "--quiet"]).args(TOOLS))?;
        fs::write(stamp, "")?;
    }
    Ok(programs)
}

pub fn build(Arguments { target, gpu, profile }: &Arguments, tools: &Path) -> Result<PathBuf> {
    ensure!(target.is_none_or(Target::has_wheel), "wheels are built only for Linux with glibc");
    // A folder of its own tells this wheel from earlier ones.
    let (fresh, wheels) = (tempfile::tempdir()?, target_folder().join("wheels"));
    let mut maturin = in_toolchain(tools.join("maturin"))?;
    maturin.args(["build", "--profile", profile, "--out"]).arg(fresh.path());
    maturin.args((!gpu).then_some("--no-default-features"));
    if let Some(target) = target {
        // A linker that the user has set for cargo would take zig's place, and bring its own glibc.
        maturin.args(["--target", &target.triple()]).env_remove(target.variable("LINKER"));
    }
    if target.is_some() || cfg!(all(target_os = "linux", target_env = "gnu")) {
        maturin
            .args(["--zig", "--compatibility", COMPATIBILITY])
            .env("CARGO_ZIGBUILD_PYTHON_PATH", tools.join("python"));
    }
    run(&mut maturin)?;
    let built = fs::read_dir(fresh.path())?.next().context("maturin has written no wheel")??;
    let wheel = wheels.join(built.file_name());
    fs::create_dir_all(wheels)?;
    fs::copy(built.path(), &wheel)?;
    Ok(wheel)
}
