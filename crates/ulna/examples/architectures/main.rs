//! Times standard architectures with random weights, in float and in int8. It needs no files, so it can be copied to
//! a board as it is.

mod builder;
mod networks;

use std::time::{Duration, Instant};

use anyhow::Result;
use builder::Builder;
use clap::Parser;
use ulna::{DataType, Loader, Session};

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
    if backends.is_empty() {
        let registry = ulna::registry();
        backends.extend(
            registry.iter().filter(|backend| backend.availability().is_ok()).map(|backend| backend.id().into()),
        );
    }
    println!("model           type     backend          ms    GMAC/s");
    for (name, build) in networks::ALL {
        for data_type in [DataType::F32, DataType::I8] {
            let (graph, input) = Builder::build(data_type, build)?;
            let multiply_adds: u64 = graph.nodes().map(|node| node.multiply_adds()).sum();
            for backend in &backends {
                let model = Loader::new().backends([backend, "cpu-ref"]).threads(threads).compile(graph.clone())?;
                let mut session = model.session()?;
                session.set_input(0, input.clone())?;
                let seconds = median_time(&mut session)?.as_secs_f64();
                let (ms, rate) = (seconds * 1e3, multiply_adds as f64 / seconds / 1e9);
                println!("{name:<16}{data_type:<9}{backend:<8}{ms:>11.3}{rate:>10.1}");
            }
        }
    }
    Ok(())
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
