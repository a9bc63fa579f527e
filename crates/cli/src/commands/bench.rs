//! `ulna bench`

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use ulna::{Partition, Session};

use crate::compilation::Compilation;
use crate::inputs::{InputOptions, feed};
use crate::model_file::ModelOptions;
use crate::profile::Profile;
use crate::rates;
use crate::series::{self, Series};
use crate::suite::{self, Architecture};
use crate::times::{Times, milliseconds};
use crate::trace::Trace;

/// Enough to see how runs vary, and few enough to look at.
const TRACED_RUNS: u32 = 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// Times standard architectures instead of a model, all or those named, and checks their answers
    #[arg(long, value_name = "NAME", num_args = 0.., conflicts_with_all = ["model", "inputs", "runs", "profile", "trace", "shapes", "sizes"])]
    suite: Option<Vec<Architecture>>,
    /// How many runs are timed, after the first
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    runs: u32,
    /// Also gives the time of each kind of layer, from further runs
    #[arg(long)]
    profile: bool,
    /// Lists each step of that profile
    #[arg(long, requires = "profile")]
    steps: bool,
    /// Writes a trace for Perfetto: of loading, the first run and some further runs
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Times one session through a series of sizes of a dynamic dimension; several dimensions change together
    #[arg(long, value_name = "NAME=8,16,32", value_parser = series::parse, conflicts_with_all = ["inputs", "profile", "trace"])]
    sizes: Vec<Series>,
    #[command(flatten)]
    inputs: InputOptions,
    #[command(flatten)]
    compilation: Compilation,
    #[command(flatten)]
    model: ModelOptions,
}

pub fn bench(arguments: &Arguments, json: bool, out: &mut impl Write) -> Result<()> {
    if let Some(chosen) = &arguments.suite {
        return suite::run(chosen, &arguments.compilation, json, out);
    }
    let runs = arguments.runs;
    let trace = arguments.trace.as_ref().map(|path| (Trace::new(), path));
    let recording = trace.as_ref().map(|(trace, _)| trace.record());
    let (model, opening) = timed(|| arguments.model.open())?;
    let tensors = arguments.inputs.read_or_invent(&model)?;
    let (mut session, compiling) = timed(|| model.session(arguments.compilation.loader(), &tensors))?;
    if !arguments.sizes.is_empty() {
        series::run(&mut session, &arguments.sizes, runs, &model.limits, json, out)?;
        model.print_warnings(session.model().warnings());
        return Ok(());
    }
    feed(&mut session, tensors)?;
    let first = time_run(&mut session)?;
    drop(recording);

    let times = Times::new((0..runs).map(|_| time_run(&mut session)).collect::<Result<_>>()?);
    let measure = || Profile::measure(&mut session, runs, rates::measure(&arguments.compilation)?);
    let profile = arguments.profile.then(measure).transpose()?;
    if let Some((trace, path)) = trace {
        let recording = trace.record();
        (0..runs.min(TRACED_RUNS)).try_for_each(|_| session.run())?;
        drop(recording);
        trace.save(path)?;
    }
    model.print_warnings(session.model().warnings());

    let [load_ms, first_ms] = [opening + compiling, first].map(milliseconds);
    let median_ms = times.median_ms();
    let [min_ms, p90_ms, p99_ms, max_ms] = [0, 90, 99, 100].map(|percent| times.percentile_ms(percent));
    let partitions = &session.signature().partitions;
    let multiply_adds = partitions.iter().map(|partition| partition.multiply_adds as f64).sum::<f64>();
    let gmac_per_s = multiply_adds / median_ms / 1e6;
    if json {
        let describe = |partition: &Partition| json!({ "backend": partition.backend, "layers": partition.layers });
        let mut report = json!({
            "load_ms": load_ms, "first_ms": first_ms, "median_ms": median_ms, "p90_ms": p90_ms, "p99_ms": p99_ms,
            "min_ms": min_ms, "max_ms": max_ms, "runs": runs, "gmac_per_s": gmac_per_s,
            "partitions": partitions.iter().map(describe).collect::<Vec<_>>(),
        });
        if let Some(profile) = &profile {
            profile.add_to(&mut report);
        }
        return Ok(writeln!(out, "{report}")?);
    }
    writeln!(out, "layers  {}", placement(partitions))?;
    writeln!(out, "load    {load_ms:.3} ms\nfirst   {first_ms:.3} ms")?;
    writeln!(out, "median  {median_ms:.3} ms of {runs} runs ({min_ms:.3} to {max_ms:.3}), {gmac_per_s:.1} GMAC/s")?;
    writeln!(out, "p90     {p90_ms:.3} ms\np99     {p99_ms:.3} ms")?;
    profile.map_or(Ok(()), |profile| profile.print(arguments.steps, out))
}

fn timed<T>(action: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let start = Instant::now();
    Ok((action()?, start.elapsed()))
}

fn time_run(session: &mut Session) -> Result<Duration> {
    Ok(timed(|| Ok(session.run()?))?.1)
}

/// How many layers each backend runs, in how many partitions.
fn placement(partitions: &[Partition]) -> String {
    let mut sorted: Vec<_> = partitions.iter().collect();
    sorted.sort_by_key(|partition| &partition.backend);
    let describe = |same: &[&Partition]| {
        let layers: usize = same.iter().map(|partition| partition.layers.len()).sum();
        let parts = if same.len() > 1 { format!(" in {} partitions", same.len()) } else { String::new() };
        format!("{layers} on {}{parts}", same[0].backend)
    };
    sorted.chunk_by(|a, b| a.backend == b.backend).map(describe).collect::<Vec<_>>().join(", ")
}
