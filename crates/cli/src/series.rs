//! `ulna bench --sizes`: one session through a series of shapes.

use std::io::Write;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use ulna::{Limits, Port, Session};

use crate::inputs::{feed, noise};
use crate::terminal::table;
use crate::times::{Times, milliseconds};

/// A dynamic dimension, with its size at each step of the series.
#[derive(Clone)]
pub struct Series {
    name: String,
    sizes: Vec<usize>,
}

pub fn parse(text: &str) -> Result<Series> {
    const EXPECTED: &str = "expected a dimension and its sizes, such as length=8,16,32";
    let (name, sizes) = text.rsplit_once('=').context(EXPECTED)?;
    let sizes = sizes.split(',').map(|size| size.trim().parse()).collect::<Result<_, _>>().context(EXPECTED)?;
    Ok(Series { name: name.into(), sizes })
}

impl Series {
    /// A single size holds for all steps.
    fn size_at(&self, step: usize) -> usize {
        self.sizes[step.min(self.sizes.len() - 1)]
    }
}

struct Row {
    sizes: Vec<usize>,
    first_ms: f64,
    median_ms: f64,
}

pub fn run(
    session: &mut Session,
    all: &[Series],
    runs: u32,
    limits: &Limits,
    json: bool,
    out: &mut impl Write,
) -> Result<()> {
    let ports = session.signature().inputs.clone();
    let mut rows = Vec::new();
    for step in 0..count_steps(all, &ports)? {
        let sizes = Vec::from_iter(all.iter().map(|series| series.size_at(step)));
        let resized = ports.iter().map(|port| resized(port, all, step)).collect::<Result<Vec<_>>>()?;
        feed(session, noise(&resized, limits)?)?;
        let mut times = Vec::new();
        for _ in 0..=runs {
            let start = Instant::now();
            session.run().with_context(|| format!("at {}", describe(all, &sizes)))?;
            times.push(start.elapsed());
        }
        let first_ms = milliseconds(times.remove(0));
        rows.push(Row { sizes, first_ms, median_ms: Times::new(times).median_ms() });
    }
    if json {
        let mut series = Vec::new();
        for Row { sizes, first_ms, median_ms } in rows {
            let sizes =
                serde_json::Map::from_iter(all.iter().zip(sizes).map(|(one, size)| (one.name.clone(), size.into())));
            series.push(json!({ "sizes": sizes, "first_ms": first_ms, "median_ms": median_ms }));
        }
        return Ok(writeln!(out, "{}", json!({ "series": series, "runs": runs }))?);
    }
    let cells = rows
        .iter()
        .map(|row| [describe(all, &row.sizes), format!("{:.3}", row.first_ms), format!("{:.3}", row.median_ms)]);
    Ok(table(out, ["sizes", ">first ms", ">median ms"], cells)?)
}

fn count_steps(all: &[Series], ports: &[Port]) -> Result<usize> {
    let mut known = Vec::from_iter(ports.iter().flat_map(|port| port.dimensions.iter().flatten()));
    known.sort();
    known.dedup();
    let steps = all.iter().map(|series| series.sizes.len()).max().unwrap_or(0);
    for (position, Series { name, sizes }) in all.iter().enumerate() {
        ensure!(known.contains(&name), "--sizes: there is no dynamic dimension {name:?}; the choices are {known:?}");
        ensure!(all[..position].iter().all(|other| other.name != *name), "--sizes is given twice for {name:?}");
        ensure!(
            [1, steps].contains(&sizes.len()),
            "--sizes: {name:?} has {} sizes, and another has {steps}",
            sizes.len()
        );
    }
    Ok(steps)
}

fn resized(port: &Port, all: &[Series], step: usize) -> Result<Port> {
    let mut shape = port.info.shape().to_vec();
    for (size, name) in shape.iter_mut().zip(&port.dimensions) {
        if let Some(series) = all.iter().find(|series| name.as_ref() == Some(&series.name)) {
            *size = series.size_at(step);
        }
    }
    let mut port = port.clone();
    port.info = port.info.with_shape(shape).context("--sizes")?;
    Ok(port)
}

fn describe(all: &[Series], sizes: &[usize]) -> String {
    Vec::from_iter(all.iter().zip(sizes).map(|(series, size)| format!("{}={size}", series.name))).join(" ")
}
