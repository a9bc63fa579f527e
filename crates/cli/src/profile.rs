//! The table of `ulna bench --profile`.

use std::cmp::Reverse;
use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use ulna::{Session, Step};

use crate::bench::{median, milliseconds};

/// The steps of a run with their positions and median times, the slowest first.
pub struct Profile(Vec<(usize, Step)>);

impl Profile {
    pub fn measure(session: &mut Session, runs: u32) -> Result<Self> {
        let mut steps = session.profile()?;
        let mut times: Vec<_> = steps.iter().map(|step| vec![step.time]).collect();
        for _ in 1..runs {
            times.iter_mut().zip(session.profile()?).for_each(|(times, step)| times.push(step.time));
        }
        steps.iter_mut().zip(&mut times).for_each(|(step, times)| step.time = median(times));
        let mut steps: Vec<_> = steps.into_iter().enumerate().collect();
        steps.sort_by_key(|(_, step)| Reverse(step.time));
        Ok(Self(steps))
    }

    pub fn print(&self, out: &mut impl Write) -> Result<()> {
        let total: Duration = self.0.iter().map(|(_, step)| step.time).sum();
        let width = self.0.iter().map(|(_, step)| step.kernel.len()).fold("kernel".len(), usize::max);
        writeln!(out, "\nstep        ms      %   GMAC/s     GB/s  {:width$}  layers", "kernel")?;
        for (position, step) in &self.0 {
            let (ms, percent) = (milliseconds(step.time), 100.0 * step.time.div_duration_f64(total));
            let (gmac, gb) = (billions_per_second(step.multiply_adds, step), billions_per_second(step.bytes, step));
            let (kernel, layers) = (&step.kernel, step.layers.join(" + "));
            writeln!(out, "{position:>4} {ms:>9.4} {percent:>6.1} {gmac:>8.1} {gb:>8.1}  {kernel:width$}  {layers}")?;
        }
        Ok(())
    }

    pub fn to_json(&self) -> Value {
        let describe = |(position, step): &(usize, Step)| {
            json!({
                "step": position, "layers": step.layers, "kernel": step.kernel, "median_ms": milliseconds(step.time),
                "gmac_per_s": billions_per_second(step.multiply_adds, step),
                "gb_per_s": billions_per_second(step.bytes, step),
            })
        };
        self.0.iter().map(describe).collect()
    }
}

fn billions_per_second(count: u64, step: &Step) -> f64 {
    count as f64 / step.time.as_nanos().max(1) as f64
}
