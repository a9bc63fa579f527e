//! `cargo xtask bench`

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{program, read, root, run};

/// Ulna and its peer take turns this often, so that both meet the same changes in the machine's load.
const ROUNDS: usize = 3;
const MILLISECONDS_PER_ROUND: f64 = 400.0;

#[derive(clap::Args)]
#[command(after_help = "PYTHON names the Python that has the peer; by default python3.")]
pub struct Arguments {
    /// .tflite, .onnx or .ulna files [default: standard architectures, built through the graph API]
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
    /// Also times ONNX Runtime
    #[arg(long, requires = "models", conflicts_with = "vs_litert")]
    vs_onnxruntime: bool,
    /// The shape of the next input, in order
    #[arg(long = "shape", value_name = "1,128", requires = "models")]
    shapes: Vec<String>,
    /// Times the microkernels instead
    #[arg(long, conflicts_with_all = ["models", "backends", "threads"])]
    kernels: bool,
    /// Times new shapes instead, beside repeated ones, and follows the memory over 10,000 shapes
    #[arg(long, conflicts_with_all = ["kernels", "vs_litert", "vs_onnxruntime", "shapes"])]
    resize: bool,
}

/// Another engine: its name, and its Python module.
type Peer = [&'static str; 2];

impl Arguments {
    fn peer(&self) -> Option<Peer> {
        let litert = self.vs_litert.then_some(["LiteRT", "ai_edge_litert"]);
        litert.or(self.vs_onnxruntime.then_some(["ORT", "onnxruntime"]))
    }
}

pub fn bench(arguments: &Arguments) -> Result<()> {
    let threads = arguments.threads.to_string();
    if arguments.kernels {
        return run(&mut example("kernels", false));
    }
    if arguments.resize {
        let backends = arguments.backends.iter().map(|id| format!("--backends={id}"));
        let mut example = example("resize", arguments.backends.iter().any(|id| id == "wgpu"));
        return run(example.args(["--threads", &threads]).args(backends).args(&arguments.models));
    }
    // Compiling the GPU backend takes minutes.
    let gpu = arguments.backends.is_empty() || arguments.backends.iter().any(|id| id == "wgpu");
    if let Some([_, module]) = arguments.peer() {
        read(python().args(["-c", &format!("import {module}")])).with_context(|| {
            format!("the peer needs `pip install {module}`; PYTHON can name the Python that has it")
        })?;
    }
    run(&mut command("build", gpu))?;
    let backends = backends(&arguments.backends, gpu)?;
    if arguments.models.is_empty() {
        let suite =
            |id| ["bench".into(), "--suite".into(), format!("--threads={threads}"), format!("--backends={id},cpu-ref")];
        return backends.iter().try_for_each(|(id, _)| run(ulna(gpu).args(suite(id))));
    }

    let name = |model: &Path| model.file_stem().unwrap_or_default().display().to_string();
    let width = arguments.models.iter().map(|model| name(model).len()).fold("model".len(), usize::max);
    let more = arguments.peer().map_or(String::new(), |[name, _]| format!("{name:>9} ms  speed-up"));
    println!("{:width$}  {:16}{:>11}{:>10}{more}", "model", "backend", "ms", "GMAC/s");
    for model in &arguments.models {
        for (id, label) in &backends {
            let time_ulna = |runs: &str| time_ulna(ulna(gpu), model, id, arguments, runs);
            let runs = (MILLISECONDS_PER_ROUND / time_ulna("1")?[0]).clamp(1.0, 1e5);
            let runs = format!("{runs:.0}");
            let (mut ours, mut theirs) = (Vec::new(), Vec::new());
            for _ in 0..ROUNDS {
                ours.push(time_ulna(&runs)?);
                theirs.extend(arguments.peer().map(|peer| time_peer(peer, model, arguments, &runs)).transpose()?);
            }
            ours.sort_by(|a, b| a[0].total_cmp(&b[0]));
            theirs.sort_by(f64::total_cmp);
            let [ms, rate] = ours[ROUNDS / 2];
            let more = theirs.get(ROUNDS / 2).map_or(String::new(), |peer| format!("{peer:>12.3}{:>10.2}", peer / ms));
            println!("{:width$}  {label:16}{ms:>11.3}{rate:>10.1}{more}", name(model));
        }
    }
    Ok(())
}

/// Builds or runs a release binary.
fn release(verb: &str, target: &[&str]) -> Command {
    let mut cargo = Command::new(program("CARGO", "cargo"));
    // Unless it is named, a software adapter is skipped, and `cpu-ref` would be timed in its place. The best is 0.
    cargo.env("WGPU_ADAPTER_NAME", std::env::var_os("WGPU_ADAPTER_NAME").unwrap_or("0".into()));
    cargo.args([verb, "--release", "--manifest-path"]).arg(root().join("Cargo.toml")).args(target);
    cargo
}

fn example(name: &str, gpu: bool) -> Command {
    let mut cargo = release("run", &["-p", "ulna", "--example", name]);
    cargo.args(gpu.then_some("--features=wgpu")).arg("--");
    cargo
}

fn command(verb: &str, gpu: bool) -> Command {
    let mut cargo = release(verb, &["-p", "ulna-cli"]);
    cargo.args((!gpu).then_some("--no-default-features"));
    cargo
}

fn ulna(gpu: bool) -> Command {
    let mut cargo = command("run", gpu);
    cargo.args(["--quiet", "--"]);
    cargo
}

fn python() -> Command {
    let mut python = Command::new(program("PYTHON", "python3"));
    // ONNX Runtime's builds upload telemetry by default.
    python.env("ORT_DISABLE_TELEMETRY", "1");
    python
}

/// The id and the label of each chosen backend, or else of each that is available.
fn backends(chosen: &[String], gpu: bool) -> Result<Vec<(String, String)>> {
    let report = read(ulna(gpu).arg("backends"))?;
    let available: Vec<_> = report.lines().filter_map(available_backend).collect();
    if chosen.is_empty() {
        return Ok(available);
    }
    // Or else cpu-ref would be timed under another's name.
    let find = |id: &String| {
        let found = available.iter().find(|backend| backend.0 == *id).cloned();
        found.with_context(|| format!("backend {id} is not available:\n{}", report.trim_end()))
    };
    chosen.iter().map(find).collect()
}

/// Reads a line of `ulna backends`.
fn available_backend(line: &str) -> Option<(String, String)> {
    let mut words = line.split_whitespace();
    let id = words.next().filter(|_| words.next() == Some("available"))?;
    Some((id.into(), if line.contains(", software)") { format!("{id} (software)") } else { id.into() }))
}

/// The median milliseconds, and the GMAC/s.
fn time_ulna(mut ulna: Command, model: &Path, backend: &str, arguments: &Arguments, runs: &str) -> Result<[f64; 2]> {
    let threads = &arguments.threads.to_string();
    let shapes = arguments.shapes.iter().map(|shape| format!("--shape={shape}"));
    let options = ["--json", "--threads", threads, "--runs", runs, "--backends", &format!("{backend},cpu-ref")];
    let report: Value = serde_json::from_str(&read(ulna.arg("bench").arg(model).args(options).args(shapes))?)?;
    let number = |key: &str| report[key].as_f64().with_context(|| format!("ulna bench gave no {key}"));
    Ok([number("median_ms")?, number("gmac_per_s")?])
}

/// The median milliseconds.
fn time_peer([_, module]: Peer, model: &Path, arguments: &Arguments, runs: &str) -> Result<f64> {
    let mut python = python();
    python.arg(root().join("xtask/time_peer.py")).arg(module).arg(model).args([&arguments.threads.to_string(), runs]);
    Ok(read(python.args(&arguments.shapes))?.trim().parse()?)
}
