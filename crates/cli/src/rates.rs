//! How fast a device multiplies and moves data: given by flags, or measured with layers that do nothing else.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use ulna::layers::{Activation, FullyConnected};
use ulna::{DataType, Encoding, Graph, Layer, Loader, Rates, Tensor, TensorInfo};

use crate::compilation::Compilation;

const TIME_PER_PROBE: Duration = Duration::from_millis(40);

#[derive(clap::Args)]
#[command(next_help_heading = "Rates of another device [default: measured here]")]
pub struct RateFlags {
    /// Billions of float multiply-adds in a second
    #[arg(long, value_name = "RATE", value_parser = parse_billions, requires = "gb_per_s")]
    gmac_per_s: Option<f64>,
    /// Billions of 8-bit multiply-adds in a second [default: as of floats]
    #[arg(long, value_name = "RATE", value_parser = parse_billions, requires = "gmac_per_s")]
    int8_gmac_per_s: Option<f64>,
    /// The memory's bandwidth, in billions of bytes in a second
    #[arg(long, value_name = "RATE", value_parser = parse_billions, requires = "gmac_per_s")]
    gb_per_s: Option<f64>,
}

fn parse_billions(text: &str) -> Result<f64> {
    let rate = text.parse::<f64>()? * 1e9;
    ensure!(rate.is_finite() && rate >= 1.0, "a rate must be positive");
    Ok(rate)
}

impl RateFlags {
    pub fn given(&self) -> Option<Rates> {
        let float = self.gmac_per_s?;
        Some(Rates::new(float, self.int8_gmac_per_s.unwrap_or(float), self.gb_per_s?))
    }
}

/// The rates of the listed backends and threads. With a GPU there are none: the probes would time the copies.
pub fn measure(compilation: &Compilation) -> Result<Option<Rates>> {
    let registry = ulna::registry();
    if compilation.backends.iter().filter_map(|id| registry.get(id)).any(|backend| backend.copies_tensors()) {
        return Ok(None);
    }
    measure_with(&compilation.loader()).map(Some)
}

pub fn measure_with(loader: &Loader) -> Result<Rates> {
    // K is long enough to hide the epilogue, the weights fit the cache, and there are rows for several threads.
    let (rows, k, columns) = (384, 384, 96);
    let gemm = |encoding: Encoding| {
        let weights = Tensor::zeros(TensorInfo::new([columns, k], encoding.clone())?)?;
        let seconds = best_time(loader, FullyConnected::new(), TensorInfo::new([rows, k], encoding)?, Some(weights))?;
        anyhow::Ok((rows * k * columns) as f64 / seconds)
    };
    // Too large for a core's own caches.
    let stream = TensorInfo::new([1 << 19], DataType::F32)?;
    let bytes = 2.0 * stream.bytes() as f64 / best_time(loader, Activation::relu(), stream, None)?;
    Ok(Rates::new(gemm(DataType::F32.into())?, gemm(Encoding::quantized(DataType::I8, 0.01, 0))?, bytes))
}

/// The least seconds of a layer on its own, whose further operand is constant.
pub fn best_time(loader: &Loader, layer: impl Into<Layer>, input: TensorInfo, weights: Option<Tensor>) -> Result<f64> {
    let mut graph = Graph::new();
    let mut operands = vec![graph.input("input", input)];
    operands.extend(weights.map(|weights| graph.constant(weights)));
    let output = graph.add(layer, &operands)?;
    graph.output("output", output)?;
    let mut session = loader.compile(graph)?.session()?;
    // Pages that were never written are all the same page, and would be read too fast.
    session.input_mut(0)?.bytes_mut().fill(0x3c);
    let (begin, mut best) = (Instant::now(), Duration::MAX);
    while best == Duration::MAX || begin.elapsed() < TIME_PER_PROBE {
        let start = Instant::now();
        session.run()?;
        best = best.min(start.elapsed());
    }
    Ok(best.as_secs_f64())
}

fn in_billions(rates: &Rates) -> [f64; 3] {
    [rates.float_multiply_adds, rates.integer_multiply_adds, rates.bytes].map(|rate| rate / 1e9)
}

pub fn to_text(rates: &Rates) -> String {
    let [float, integer, bytes] = in_billions(rates);
    format!("{float:.1} GMAC/s in float, {integer:.1} GMAC/s in int8, {bytes:.1} GB/s")
}

pub fn to_json(rates: &Rates) -> Value {
    let [float, integer, bytes] = in_billions(rates);
    json!({ "gmac_per_s": float, "int8_gmac_per_s": integer, "gb_per_s": bytes })
}
