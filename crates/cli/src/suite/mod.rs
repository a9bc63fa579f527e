//! `ulna bench --suite`: standard architectures with random weights, in float and in int8. It needs no files.

mod builder;
mod networks;

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use sysinfo::{CpuRefreshKind, RefreshKind, System};
use ulna::{DataType, Graph, Loader, Session, Tensor};

use self::builder::Builder;
pub use self::networks::Architecture;
use crate::compilation::Compilation;
use crate::terminal::{printable, warn};
use crate::times::Times;

const TIME_PER_CELL: Duration = Duration::from_millis(700);

/// One architecture in one type.
struct Row {
    model: String,
    data_type: DataType,
    /// With one thread, and with all that were asked for.
    ms: [f64; 2],
    gmac_per_s: f64,
    /// The greatest difference from `cpu-ref`, over its largest result.
    error: f32,
    is_right: bool,
}

pub fn run(chosen: &[Architecture], compilation: &Compilation, json: bool, out: &mut impl Write) -> Result<()> {
    let [processor, system, kernels, threads] =
        [processor(), system(), kernels(compilation), compilation.describe_threads()];
    if !json {
        writeln!(
            out,
            "- Ulna {}, on {system}\n- Processor: {processor}\n- Kernels: {kernels}\n",
            env!("CARGO_PKG_VERSION")
        )?;
        writeln!(
            out,
            "| Model        | Type    | ms, 1 thread | GMAC/s | {:>18} | Off cpu-ref by |",
            format!("ms, {threads}")
        )?;
        writeln!(out, "|--------------|---------|-------------:|-------:|-------------------:|---------------:|")?;
    }
    let (all, mut rows) = (<Architecture as clap::ValueEnum>::value_variants(), Vec::new());
    for &architecture in if chosen.is_empty() { all } else { chosen } {
        for data_type in [DataType::F32, DataType::I8] {
            let row = Row::measure(architecture, data_type, compilation)?;
            if !json {
                row.print(out)?;
            }
            rows.push(row);
        }
    }
    if json {
        let rows: Value = rows.iter().map(Row::to_json).collect();
        writeln!(out, "{}", json!({ "system": system, "processor": processor, "kernels": kernels, "rows": rows }))?;
    }
    let wrong: Vec<_> =
        rows.iter().filter(|row| !row.is_right).map(|row| format!("{} in {}", row.model, row.data_type)).collect();
    ensure!(wrong.is_empty(), "the answers of {} are not those of cpu-ref", wrong.join(", "));
    Ok(())
}

impl Row {
    fn measure(architecture: Architecture, data_type: DataType, compilation: &Compilation) -> Result<Self> {
        let (graph, input) = Builder::build(data_type, architecture.build())?;
        let start = |loader: Loader| first_run(&loader, &graph, &input);
        let expected = start(Loader::new().backends(["cpu-ref"]))?.output(0)?.to_f32();
        let (mut ms, mut error) = ([0.0; 2], 0.0f32);
        for (ms, loader) in ms.iter_mut().zip([compilation.loader().threads(1), compilation.loader()]) {
            let mut session = start(loader)?;
            *ms = median_ms(&mut session)?;
            error = error.max(relative_error(&session.output(0)?.to_f32(), &expected));
        }
        // In int8, a result that is rounded the other way moves those of the next layers too.
        let tolerance = if data_type == DataType::I8 {
            0.15
        } else if compilation.allow_f16 {
            0.03
        } else {
            1e-3
        };
        let multiply_adds: u64 = graph.nodes().map(|node| node.multiply_adds()).sum();
        let gmac_per_s = multiply_adds as f64 / ms[0] / 1e6;
        Ok(Self { model: architecture.to_string(), data_type, ms, gmac_per_s, error, is_right: error <= tolerance })
    }

    fn print(&self, out: &mut impl Write) -> Result<()> {
        let Self { model, data_type, ms: [alone, together], gmac_per_s, .. } = self;
        let error = format!("{}{:.1e}", if self.is_right { "" } else { "WRONG " }, self.error);
        Ok(writeln!(
            out,
            "| {model:12} | {data_type:7} | {alone:12.3} | {gmac_per_s:6.1} | {together:18.3} | {error:>14} |"
        )?)
    }

    fn to_json(&self) -> Value {
        json!({
            "model": self.model, "type": self.data_type.to_string(), "one_thread_ms": self.ms[0], "median_ms": self.ms[1],
            "gmac_per_s": self.gmac_per_s, "error": self.error, "within_tolerance": self.is_right,
        })
    }
}

fn first_run(loader: &Loader, graph: &Graph, input: &Tensor) -> Result<Session> {
    let mut session = loader.compile(graph.clone())?.session()?;
    warn(session.model().warnings());
    session.set_input(0, input.clone())?;
    session.run()?;
    Ok(session)
}

fn median_ms(session: &mut Session) -> Result<f64> {
    let (begin, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || begin.elapsed() < TIME_PER_CELL {
        let start = Instant::now();
        session.run()?;
        times.push(start.elapsed());
    }
    Ok(Times::new(times).median_ms())
}

/// NaN is infinitely far off.
fn relative_error(found: &[f32], expected: &[f32]) -> f32 {
    let largest = expected.iter().fold(0.0f32, |largest, value| largest.max(value.abs()));
    let errors = found.iter().zip(expected).map(|(found, expected)| (found - expected).abs() / largest);
    errors.map(|error| if error.is_nan() { f32::INFINITY } else { error }).fold(0.0, f32::max)
}

/// Each kind of core with its number, such as `4 × Cortex-A55, 4 × Cortex-A76`.
fn processor() -> String {
    let system = System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let kinds = system.cpus().chunk_by(|a, b| a.brand() == b.brand());
    printable(
        &kinds.map(|cores| format!("{} × {}", cores.len(), cores[0].brand().trim())).collect::<Vec<_>>().join(", "),
    )
}

fn system() -> String {
    format!("{} {}", std::env::consts::ARCH, std::env::consts::OS)
}

/// The first backend that can run, and its instructions or its device.
fn kernels(compilation: &Compilation) -> String {
    let (registry, default) = (ulna::registry(), ulna::default_backends());
    let mut listed = compilation.backends.iter().map(String::as_str).chain(default).filter_map(|id| registry.get(id));
    let first = listed.find_map(|backend| Some(format!("{} ({})", backend.id(), backend.availability().ok()?)));
    printable(&first.unwrap_or_default()) + if compilation.allow_f16 { ", with f16 allowed" } else { "" }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_error_is_a_share_of_the_largest_result_and_nan_is_wrong() {
        assert_eq!(super::relative_error(&[1.0, -4.0], &[2.0, -4.0]), 0.25);
        assert_eq!(super::relative_error(&[f32::NAN, -4.0], &[2.0, -4.0]), f32::INFINITY);
    }
}
