//! The tables of `ulna bench --profile`.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};
use ulna::{Rates, Session, Step};

use crate::rates;
use crate::terminal::table;
use crate::times::Times;

struct Row {
    position: usize,
    step: Step,
    ms: f64,
    /// What it would take at the machine's rates.
    least_ms: Option<f64>,
}

impl Row {
    fn lost_ms(&self) -> Option<f64> {
        self.least_ms.map(|least| (self.ms - least).max(0.0))
    }

    fn share_of_limit(&self) -> Option<f64> {
        self.least_ms.map(|least| least / self.ms)
    }

    fn billions_per_second(&self) -> [f64; 2] {
        [self.step.multiply_adds, self.step.bytes].map(|count| count as f64 / self.ms / 1e6)
    }
}

/// The steps of one kind of layer together, as far as they are of one operator and on one backend.
#[derive(Default)]
struct Total {
    kind: &'static str,
    operator: Option<&'static str>,
    backend: String,
    steps: usize,
    ms: f64,
    multiply_adds: u64,
    bytes: u64,
}

/// The steps of a run with their median times, those that lose the most time first.
pub struct Profile {
    rows: Vec<Row>,
    rates: Option<Rates>,
}

impl Profile {
    pub fn measure(session: &mut Session, runs: u32, rates: Option<Rates>) -> Result<Self> {
        let steps = session.profile()?;
        let mut times: Vec<_> = steps.iter().map(|step| vec![step.time]).collect();
        for _ in 1..runs {
            for ((times, first), step) in times.iter_mut().zip(&steps).zip(session.profile()?) {
                // A state may lead a later run into another branch.
                if step.kernel == first.kernel {
                    times.push(step.time);
                }
            }
        }
        let row = |(position, (step, times)): (usize, (Step, Vec<_>))| Row {
            position,
            ms: Times::new(times).median_ms().max(1e-6),
            least_ms: rates.map(|rates| 1e3 * rates.predict(&step).seconds),
            step,
        };
        let mut rows: Vec<_> = steps.into_iter().zip(times).enumerate().map(row).collect();
        rows.sort_by(|a, b| b.lost_ms().unwrap_or(b.ms).total_cmp(&a.lost_ms().unwrap_or(a.ms)));
        Ok(Self { rows, rates })
    }

    /// The most costly first. A step counts for the first of its layers.
    fn totals(&self) -> Vec<Total> {
        let mut totals = BTreeMap::new();
        for row in &self.rows {
            let kind = row.step.layers.first().copied().unwrap_or("conversions");
            let (operator, backend) = (row.step.operator, &row.step.backend);
            let total = totals.entry((kind, operator, backend)).or_insert_with(|| Total {
                kind,
                operator,
                backend: backend.clone(),
                ..Total::default()
            });
            total.steps += 1;
            total.ms += row.ms;
            total.multiply_adds += row.step.multiply_adds;
            total.bytes += row.step.bytes;
        }
        let mut totals: Vec<_> = totals.into_values().collect();
        totals.sort_by(|a, b| b.ms.total_cmp(&a.ms));
        totals
    }

    pub fn print(&self, each_step: bool, out: &mut impl Write) -> Result<()> {
        if let Some(rates) = &self.rates {
            writeln!(out, "rates   {}", rates::to_text(rates))?;
        }
        let whole: f64 = self.rows.iter().map(|row| row.ms).sum();
        let cells = |Total { kind, operator, backend, steps, ms, multiply_adds, bytes }| {
            let [gmac, gb] = [multiply_adds, bytes].map(|count| format!("{:.1}", count as f64 / ms / 1e6));
            let (operator, share) = (operator.unwrap_or("-").into(), format!("{:.0}%", 100.0 * ms / whole));
            [kind.into(), operator, backend, steps.to_string(), format!("{ms:.4}"), share, gmac, gb]
        };
        writeln!(out)?;
        let headings = ["layer", "operator", "backend", ">steps", ">ms", ">share", ">GMAC/s", ">GB/s"];
        table(out, headings, self.totals().into_iter().map(cells))?;
        if each_step {
            self.print_steps(out)
        } else {
            Ok(writeln!(out, "\n--steps lists all {} steps", self.rows.len())?)
        }
    }

    fn print_steps(&self, out: &mut impl Write) -> Result<()> {
        let cells = |row: &Row| {
            let [gmac, gb] = row.billions_per_second().map(|rate| format!("{rate:.1}"));
            let lost = row.lost_ms().map_or("-".into(), |ms| format!("{ms:.4}"));
            let share = row.share_of_limit().map_or("-".into(), |share| format!("{:.0}%", 100.0 * share));
            let kernel = row.step.kernel.clone();
            let layers = row.step.layers.join(" + ");
            [row.position.to_string(), format!("{:.4}", row.ms), lost, share, gmac, gb, kernel, layers]
        };
        let headings = [">step", ">ms", ">ms lost", ">of limit", ">GMAC/s", ">GB/s", "kernel", "layers"];
        writeln!(out)?;
        Ok(table(out, headings, self.rows.iter().map(cells))?)
    }

    pub fn add_to(&self, report: &mut Value) {
        let describe = |row: &Row| {
            let [gmac, gb] = row.billions_per_second();
            json!({
                "step": row.position, "layers": row.step.layers, "operator": row.step.operator,
                "backend": row.step.backend, "kernel": row.step.kernel, "median_ms": row.ms,
                "lost_ms": row.lost_ms(), "share_of_limit": row.share_of_limit(), "gmac_per_s": gmac, "gb_per_s": gb,
            })
        };
        let total = |total: Total| {
            json!({
                "layer": total.kind, "operator": total.operator, "backend": total.backend, "steps": total.steps,
                "ms": total.ms,
            })
        };
        report["totals"] = self.totals().into_iter().map(total).collect();
        report["profile"] = self.rows.iter().map(describe).collect();
        report["rates"] = self.rates.as_ref().map(rates::to_json).into();
    }
}
