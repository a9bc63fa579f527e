//! The table of `ulna bench --profile`.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};
use ulna::{Session, Step};

use crate::bench::median;
use crate::limits::Limits;

struct Row {
    position: usize,
    step: Step,
    seconds: f64,
    /// What it would take at the machine's limit.
    least_seconds: f64,
}

impl Row {
    fn lost_ms(&self) -> f64 {
        1e3 * (self.seconds - self.least_seconds).max(0.0)
    }

    fn billions_per_second(&self) -> [f64; 2] {
        [self.step.multiply_adds, self.step.bytes].map(|count| count as f64 / self.seconds / 1e9)
    }
}

/// The steps of a run with their median times, those that lose the most time to the limit first.
pub struct Profile {
    rows: Vec<Row>,
    limits: Limits,
}

impl Profile {
    pub fn measure(session: &mut Session, runs: u32, limits: Limits) -> Result<Self> {
        let steps = session.profile()?;
        let mut times: Vec<_> = steps.iter().map(|step| vec![step.time]).collect();
        for _ in 1..runs {
            times.iter_mut().zip(session.profile()?).for_each(|(times, step)| times.push(step.time));
        }
        let row = |(position, (step, times)): (usize, (Step, &mut Vec<_>))| Row {
            position,
            seconds: median(times).as_secs_f64().max(1e-9),
            least_seconds: limits.least_time(&step),
            step,
        };
        let mut rows: Vec<_> = steps.into_iter().zip(&mut times).enumerate().map(row).collect();
        rows.sort_by(|a, b| b.lost_ms().total_cmp(&a.lost_ms()));
        Ok(Self { rows, limits })
    }

    fn limits_in_billions(&self) -> [f64; 3] {
        [self.limits.float_multiply_adds, self.limits.integer_multiply_adds, self.limits.bytes].map(|rate| rate / 1e9)
    }

    pub fn print(&self, out: &mut impl Write) -> Result<()> {
        let [float, integer, bytes] = self.limits_in_billions();
        writeln!(out, "limits  {float:.1} GMAC/s in float, {integer:.1} GMAC/s in int8, {bytes:.1} GB/s")?;
        let width = self.rows.iter().map(|row| row.step.kernel.len()).fold("kernel".len(), usize::max);
        writeln!(out, "\nstep        ms   ms lost  of limit   GMAC/s     GB/s  {:width$}  layers", "kernel")?;
        for row in &self.rows {
            let (position, ms, lost, share) =
                (row.position, 1e3 * row.seconds, row.lost_ms(), 100.0 * row.least_seconds / row.seconds);
            let ([gmac, gb], kernel, layers) =
                (row.billions_per_second(), &row.step.kernel, row.step.layers.join(" + "));
            writeln!(
                out,
                "{position:>4} {ms:>9.4} {lost:>9.4} {share:>8.0}% {gmac:>8.1} {gb:>8.1}  {kernel:width$}  {layers}"
            )?;
        }
        Ok(())
    }

    pub fn add_to(&self, report: &mut Value) {
        let describe = |row: &Row| {
            let [gmac, gb] = row.billions_per_second();
            json!({
                "step": row.position, "layers": row.step.layers, "kernel": row.step.kernel, "median_ms": 1e3 * row.seconds,
                "lost_ms": row.lost_ms(), "share_of_limit": row.least_seconds / row.seconds,
                "gmac_per_s": gmac, "gb_per_s": gb,
            })
        };
        let [float, integer, bytes] = self.limits_in_billions();
        report["profile"] = self.rows.iter().map(describe).collect();
        report["limits"] = json!({ "float_gmac_per_s": float, "int8_gmac_per_s": integer, "gb_per_s": bytes });
    }
}
