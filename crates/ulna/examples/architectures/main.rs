//! Times standard architectures with random weights, in float and in int8. It needs no files, so it can be copied to
//! a board as it is.

mod builder;
mod networks;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use builder::Builder;
use clap::Parser;
use ulna::{BackendRegistry, DataType, Loader, Session};

const TIME_PER_ROW: Duration = Duration::from_secs(1);

/// Times standard architectures on each backend.
#[derive(Parser)]
struct Arguments {
    /// The backends to time, each with cpu-ref behind it [default: all that are available]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    backends: Vec<String>,
    /// The most threads to use
    #[arg(long, value_name = "N", default_value_t = 1)]
    threads: usize,
}

fn main() -> Result<()> {
    let Arguments { mut backends, threads } = Arguments::parse();
    let registry = ulna::registry();
    if backends.is_empty() {
        backends.extend(
            registry.iter().filter(|backend| backend.availability().is_ok()).map(|backend| backend.id().into()),
        );
    }
    let labels = backends.iter().map(|id| label(&registry, id)).collect::<Result<Vec<_>>>()?;
    println!("model           type     backend                  ms    GMAC/s");
    for (name, build) in networks::ALL {
        for data_type in [DataType::F32, DataType::I8] {
            let (graph, input) = Builder::build(data_type, build)?;
            let multiply_adds: u64 = graph.nodes().map(|node| node.multiply_adds()).sum();
            for (backend, label) in backends.iter().zip(&labels) {
                let model = Loader::new().backends([backend, "cpu-ref"]).threads(threads).compile(graph.clone())?;
                let mut session = model.session()?;
                session.set_input(0, input.clone())?;
                let seconds = median_time(&mut session)?.as_secs_f64();
                let (ms, rate) = (seconds * 1e3, multiply_adds as f64 / seconds / 1e9);
                println!("{name:<16}{data_type:<9}{label:<16}{ms:>11.3}{rate:>10.1}");
            }
        }
    }
    Ok(())
}

/// A GPU that the processor only imitates is marked as such.
fn label(registry: &BackendRegistry, id: &str) -> Result<String> {
    let backend = registry.get(id).with_context(|| format!("there is no backend {id}, only {registry:?}"))?;
    let device = backend.availability().map_err(|reason| anyhow!("backend {id} is not available: {reason}"))?;
    Ok(if device.ends_with(", software)") { format!("{id} (software)") } else { id.into() })
}

fn median_time(session: &mut Session) -> Result<Duration> {
    let (begin, mut times) = (Instant::now(), Vec::new());
    while begin.elapsed() < TIME_PER_ROW {
        let start = Instant::now();
        session.run()?;
        times.push(start.elapsed());
    }
    times.sort_unstable();
    Ok(times[(times.len() - 1) / 2])
}
