//! `cargo xtask bench`

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{program, read, root, run};

/// Ulna and LiteRT take turns this often, so that both meet the same changes in the machine's load.
const ROUNDS: usize = 3;
const MILLISECONDS_PER_ROUND: f64 = 400.0;

#[derive(clap::Args)]
#[command(after_help = "PYTHON names the Python that has LiteRT; by default python3.")]
pub struct Arguments {
    /// .tflite files [default: standard architectures, built through the graph API]
    models: Vec<PathBuf>,
    /// The backends to time, each with cpu-ref behind it [default: all that are available]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    backends: Vec<String>,
    /// The most threads to use
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    threads: u16,
    /// Also times LiteRT with XNNPACK
    #[arg(long, requires = "models")]
    vs_litert: bool,
    /// Times the microkernels instead
    #[arg(long, conflicts_with_all = ["models", "backends", "threads"])]
    kernels: bool,
}

pub fn bench(arguments: &Arguments) -> Result<()> {
    let threads = arguments.threads.to_string();
    if arguments.kernels {
        return run(&mut example("kernels"));
    }
    if arguments.models.is_empty() {
        let backends = arguments.backends.iter().map(|id| format!("--backends={id}"));
        return run(example("architectures").args(["--threads", &threads]).args(backends));
    }
    if arguments.vs_litert {
        read(python().args(["-c", "import ai_edge_litert"]))
            .context("--vs-litert needs `pip install ai-edge-litert`; PYTHON can name the Python that has it")?;
    }
    run(&mut release("build", &["-p", "ulna-cli"]))?;
    let backends = if arguments.backends.is_empty() { available_backends()? } else { arguments.backends.clone() };

    let name = |model: &Path| model.file_stem().unwrap_or_default().display().to_string();
    let width = arguments.models.iter().map(|model| name(model).len()).fold("model".len(), usize::max);
    let more = if arguments.vs_litert { "   LiteRT ms  speed-up" } else { "" };
    println!("{:width$}  backend          ms    GMAC/s{more}", "model");
    for model in &arguments.models {
        for backend in &backends {
            let runs = (MILLISECONDS_PER_ROUND / time_ulna(model, backend, &threads, "1")?[0]).clamp(1.0, 1e5);
            let runs = format!("{runs:.0}");
            let (mut ours, mut theirs) = (Vec::new(), Vec::new());
            for _ in 0..ROUNDS {
                ours.push(time_ulna(model, backend, &threads, &runs)?);
                theirs.extend(arguments.vs_litert.then(|| time_litert(model, &threads, &runs)).transpose()?);
            }
            ours.sort_by(|a, b| a[0].total_cmp(&b[0]));
            theirs.sort_by(f64::total_cmp);
            let [ms, rate] = ours[ROUNDS / 2];
            let more =
                theirs.get(ROUNDS / 2).map_or(String::new(), |litert| format!("{litert:>12.3}{:>10.2}", litert / ms));
            println!("{:width$}  {backend:<8}{ms:>11.3}{rate:>10.1}{more}", name(model));
        }
    }
    Ok(())
}

/// Builds or runs a release binary.
fn release(verb: &str, target: &[&str]) -> Command {
    let mut cargo = Command::new(program("CARGO", "cargo"));
    cargo.args([verb, "--release", "--manifest-path"]).arg(root().join("Cargo.toml")).args(target);
    cargo
}

fn example(name: &str) -> Command {
    release("run", &["-p", "ulna", "--example", name, "--"])
}

fn ulna() -> Command {
    release("run", &["--quiet", "-p", "ulna-cli", "--"])
}

fn python() -> Command {
    Command::new(program("PYTHON", "python3"))
}

fn available_backends() -> Result<Vec<String>> {
    let id = |line: &str| {
        let mut words = line.split_whitespace();
        words.next().filter(|_| words.next() == Some("available")).map(String::from)
    };
    Ok(read(ulna().arg("backends"))?.lines().filter_map(id).collect())
}

/// The median milliseconds, and the GMAC/s.
fn time_ulna(model: &Path, backend: &str, threads: &str, runs: &str) -> Result<[f64; 2]> {
    let options = ["--json", "--threads", threads, "--runs", runs, "--backends", &format!("{backend},cpu-ref")];
    let report: Value = serde_json::from_str(&read(ulna().arg("bench").arg(model).args(options))?)?;
    let number = |key: &str| report[key].as_f64().with_context(|| format!("ulna bench gave no {key}"));
    Ok([number("median_ms")?, number("gmac_per_s")?])
}

/// The median milliseconds.
fn time_litert(model: &Path, threads: &str, runs: &str) -> Result<f64> {
    Ok(read(python().arg(root().join("xtask/time_litert.py")).arg(model).args([threads, runs]))?.trim().parse()?)
}
