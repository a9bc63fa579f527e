//! `ulna bench`

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use ulna::{DataType, Partition, Session, Tensor, f16};

use crate::limits::Limits;
use crate::load;
use crate::profile::Profile;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    setup: load::Setup,
    /// How many runs are timed, after the first
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    runs: u32,
    /// Also times each step, in further runs
    #[arg(long)]
    profile: bool,
    /// Prints one JSON object
    #[arg(long)]
    json: bool,
}

pub fn bench(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let mut loaded = arguments.setup.load(true)?;
    let session = &mut loaded.session;
    if arguments.setup.inputs.is_empty() {
        let mut random = fastrand::Rng::with_seed(0);
        for position in 0..session.signature().inputs.len() {
            fill(session.input_mut(position)?, &mut random)?;
        }
    }
    let first = time_run(session)?;
    let mut times: Vec<_> = (0..arguments.runs).map(|_| time_run(session)).collect::<Result<_>>()?;
    let measure = || Profile::measure(session, arguments.runs, Limits::measure(&arguments.setup.loader())?);
    let profile = arguments.profile.then(measure).transpose()?;
    loaded.warn();

    let [load_ms, first_ms, median_ms, min_ms, max_ms] =
        [loaded.time, first, median(&mut times), times[0], times[times.len() - 1]].map(milliseconds);
    let partitions = &loaded.session.signature().partitions;
    let multiply_adds = partitions.iter().map(|partition| partition.multiply_adds as f64).sum::<f64>();
    let gmac_per_s = multiply_adds / median_ms / 1e6;
    if arguments.json {
        let describe = |partition: &Partition| json!({ "backend": partition.backend, "layers": partition.layers });
        let mut report = json!({
            "load_ms": load_ms, "first_ms": first_ms, "median_ms": median_ms, "min_ms": min_ms, "max_ms": max_ms,
            "runs": arguments.runs, "gmac_per_s": gmac_per_s,
            "partitions": partitions.iter().map(describe).collect::<Vec<_>>(),
        });
        if let Some(profile) = &profile {
            profile.add_to(&mut report);
        }
        return Ok(writeln!(out, "{report}")?);
    }
    writeln!(out, "layers  {}", placement(partitions))?;
    writeln!(out, "load    {load_ms:.3} ms\nfirst   {first_ms:.3} ms")?;
    let runs = arguments.runs;
    writeln!(out, "median  {median_ms:.3} ms of {runs} runs ({min_ms:.3} to {max_ms:.3}), {gmac_per_s:.1} GMAC/s")?;
    profile.map_or(Ok(()), |profile| profile.print(out))
}

fn time_run(session: &mut Session) -> Result<Duration> {
    let start = Instant::now();
    session.run()?;
    Ok(start.elapsed())
}

/// Sorts some times, and gives the middle one.
pub fn median(times: &mut [Duration]) -> Duration {
    times.sort_unstable();
    (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// Floats from -1 to 1, quantized numbers of their whole range, and zeros for the rest, which may be indices.
fn fill(input: &mut Tensor, random: &mut fastrand::Rng) -> Result<()> {
    match input.data_type() {
        DataType::F32 => input.values_mut()?.fill_with(|| random.f32() * 2.0 - 1.0),
        DataType::F16 => input.values_mut()?.fill_with(|| f16::from_f32(random.f32() * 2.0 - 1.0)),
        DataType::I8 | DataType::U8 | DataType::I16 => random.fill(input.bytes_mut()),
        _ => {}
    }
    Ok(())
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
