//! How fast this machine can multiply and move data, measured with layers that do nothing else.

use std::time::{Duration, Instant};

use anyhow::Result;
use ulna::layers::{Activation, FullyConnected};
use ulna::{DataType, Encoding, Graph, Layer, Loader, Step, Tensor, TensorInfo};

const TIME_PER_PROBE: Duration = Duration::from_millis(60);

/// Rates per second.
pub struct Limits {
    pub float_multiply_adds: f64,
    pub integer_multiply_adds: f64,
    /// Read and written, of tensors that are too large for a core's own caches.
    pub bytes: f64,
}

impl Limits {
    pub fn measure(loader: &Loader) -> Result<Self> {
        // Deep enough to hide the epilogue, small enough for the cache, and with rows for several threads.
        let (rows, depth, columns) = (384, 384, 96);
        let product = |encoding: Encoding| {
            let weights = Tensor::zeros(TensorInfo::new([columns, depth], encoding.clone())?)?;
            let seconds =
                best_time(loader, FullyConnected::new(), TensorInfo::new([rows, depth], encoding)?, Some(weights))?;
            anyhow::Ok((rows * depth * columns) as f64 / seconds)
        };
        let stream = TensorInfo::new([1 << 19], DataType::F32)?;
        Ok(Self {
            float_multiply_adds: product(DataType::F32.into())?,
            integer_multiply_adds: product(Encoding::quantized(DataType::I8, 0.01, 0))?,
            bytes: 2.0 * stream.bytes() as f64 / best_time(loader, Activation::relu(), stream, None)?,
        })
    }

    /// The seconds that a step would take at whichever limit binds it.
    pub fn least_time(&self, step: &Step) -> f64 {
        let rate = if step.integer { self.integer_multiply_adds } else { self.float_multiply_adds };
        (step.multiply_adds as f64 / rate).max(step.bytes as f64 / self.bytes)
    }
}

fn best_time(loader: &Loader, layer: impl Into<Layer>, input: TensorInfo, weights: Option<Tensor>) -> Result<f64> {
    let mut graph = Graph::new();
    let mut operands = vec![graph.input("input", input)];
    operands.extend(weights.map(|weights| graph.constant(weights)));
    let output = graph.add(layer, &operands)?;
    graph.output("output", output)?;
    let mut session = loader.compile(graph)?.session()?;
    // Pages that were never written are all the same page, and would be read too fast.
    session.input_mut(0)?.bytes_mut().fill(0x3c);
    let (begin, mut best) = (Instant::now(), Duration::MAX);
    while begin.elapsed() < TIME_PER_PROBE {
        let start = Instant::now();
        session.run()?;
        best = best.min(start.elapsed());
    }
    Ok(best.as_secs_f64())
}
