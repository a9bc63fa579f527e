//! Times what a new shape costs, and follows the memory over many.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use ulna::layers::*;
use ulna::{DataType, Graph, Loader, Network, Port, Session, Tensor, TensorInfo, ValueId};

const TIMED_SHAPES: usize = 32;
const MANY_SHAPES: usize = 10_000;
/// The sizes that dynamic dimensions take, but for the batch.
const SIZES: std::ops::RangeInclusive<usize> = 8..=128;
/// While the memory is followed, the batch varies too, so that there are enough shapes.
const LARGEST_BATCH: usize = 100;
/// After this many draws in a row, a model is taken to have no further shapes.
const MOST_DRAWS: usize = 100_000;

/// Times new shapes beside repeated ones.
#[derive(Parser)]
struct Arguments {
    /// Files with dynamic dimensions [default: transformers, built through the graph API]
    models: Vec<PathBuf>,
    /// The backends to use, with cpu-ref behind them [default: the fastest CPU backend]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    backends: Vec<String>,
    /// The most threads to use
    #[arg(long, value_name = "N", default_value_t = 1)]
    threads: usize,
}

fn main() -> Result<()> {
    let Arguments { models, backends, threads } = Arguments::parse();
    let mut loader = Loader::new().dynamic_shapes(true).threads(threads);
    if !backends.is_empty() {
        loader = loader.backends(backends.iter().map(String::as_str).chain(["cpu-ref"]));
    }
    println!("{:24}layers  plan µs/layer  new ms  again ms  ratio  shapes  MB after a tenth  MB after all", "model");
    if models.is_empty() {
        report("transformer", &loader, transformer(6, 384)?.into())?;
        report("deep transformer", &loader, transformer(60, 64)?.into())?;
    }
    for path in models {
        report(&path.file_stem().unwrap_or_default().to_string_lossy(), &loader, loader.parse(std::fs::read(&path)?)?)?;
    }
    Ok(())
}

fn report(name: &str, loader: &Loader, network: Network) -> Result<()> {
    let layers = network.signatures()[0].graph.nodes().len();
    let mut session = loader.compile(network)?.session()?;
    let (mut shapes, mut times) = (Shapes::default(), Vec::new());
    // A model that cannot run at its stored shapes may pack its weights only now.
    shapes.plan_next(&mut session, 1)?;
    session.run()?;
    while times.len() < TIMED_SHAPES
        && let Some(planning) = shapes.plan_next(&mut session, 1)?
    {
        let mut run = || timed(|| session.run());
        times.push([planning, planning + run()?, run()?]);
    }
    ensure!(!times.is_empty(), "{name} takes no other shapes");
    let [planning, new, again] = [0, 1, 2].map(|at| times.iter().map(|row| row[at]).sum::<f64>() / times.len() as f64);

    // Running each would take hours, and planning is what keeps anything.
    let mut resident = Vec::new();
    while resident.len() < MANY_SHAPES && shapes.plan_next(&mut session, LARGEST_BATCH)?.is_some() {
        resident.push(resident_megabytes());
    }
    let [early, late] = [resident.get(resident.len() / 10), resident.last()].map(|at| at.copied().unwrap_or(f64::NAN));
    let (per_layer, ratio, count) = (1e3 * planning / layers as f64, new / again, resident.len());
    println!(
        "{name:24}{layers:>6}{per_layer:>15.2}{new:>8.3}{again:>10.3}{ratio:>7.3}{count:>8}{early:>18.1}{late:>14.1}"
    );
    Ok(())
}

/// Draws shapes that have not been seen.
struct Shapes {
    random: fastrand::Rng,
    seen: HashSet<[usize; ulna::MAX_RANK]>,
}

impl Default for Shapes {
    fn default() -> Self {
        Self { random: fastrand::Rng::with_seed(0), seen: HashSet::new() }
    }
}

impl Shapes {
    /// Plans for the next shapes that the model takes, and gives the milliseconds. An axis has one size in all inputs.
    fn plan_next(&mut self, session: &mut Session, largest_batch: usize) -> Result<Option<f64>> {
        let ports = session.signature().inputs.clone();
        let is_dynamic = |port: &Port, axis| port.dimensions.get(axis).is_some_and(Option::is_some);
        for _ in 0..MOST_DRAWS {
            let sizes = std::array::from_fn(|axis| match ports.iter().any(|port| is_dynamic(port, axis)) {
                true => self.random.usize(if axis == 0 { 1..=largest_batch } else { SIZES }),
                false => 0,
            });
            if !self.seen.insert(sizes) {
                continue;
            }
            for (position, port) in ports.iter().enumerate() {
                let size = |(axis, &own): (usize, &usize)| if is_dynamic(port, axis) { sizes[axis] } else { own };
                session.resize_input(position, port.info.shape().iter().enumerate().map(size).collect::<Vec<_>>())?;
            }
            if let Ok(planning) = timed(|| session.plan().map(drop)) {
                return Ok(Some(planning));
            }
        }
        Ok(None)
    }
}

fn timed(action: impl FnOnce() -> Result<(), ulna::RuntimeError>) -> Result<f64> {
    let start = Instant::now();
    action()?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}

/// Only Linux tells.
fn resident_megabytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kilobytes =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB")?.parse().ok());
    kilobytes.unwrap_or(f64::NAN) / 1e3
}

/// Attention and feed-forward blocks with random weights, for any batch and length.
fn transformer(blocks: usize, width: usize) -> Result<Graph> {
    let (mut graph, mut random) = (Graph::new(), fastrand::Rng::with_seed(0));
    let (batch, length) = (graph.dimension("batch", 1), graph.dimension("length", 1));
    let mut dense = |graph: &mut Graph, x: ValueId, [outputs, inputs]: [usize; 2], clamp: Clamp| {
        let reach = (3.0 / inputs as f32).sqrt();
        let weights: Vec<_> = (0..outputs * inputs).map(|_| (random.f32() * 2.0 - 1.0) * reach).collect();
        let weights = graph.constant(Tensor::from_values([outputs, inputs], &weights)?);
        graph.add(FullyConnected::new().keep_dims(true).clamp(clamp), &[x, weights])
    };
    let swap = || Transpose::new(vec![0, 2, 1, 3]);
    let sum = || ElementwiseBinary::new(BinaryOperation::Add).clamp(Clamp { min: -2.0, max: 2.0 });
    let mut x = graph.input("x", TensorInfo::sized([batch, length, width.into()], DataType::F32)?);
    for _ in 0..blocks {
        let mut project = || {
            let all = dense(&mut graph, x, [width; 2], Clamp::NONE)?;
            let heads = graph.add(Reshape::sized(vec![batch, length, (width / 32).into(), 32.into()]), &[all])?;
            graph.add(swap(), &[heads])
        };
        let (queries, keys, values) = (project()?, project()?, project()?);
        let mut y = graph.add(BatchMatMul::new().transpose_y(true), &[queries, keys])?;
        y = graph.add(Softmax::new(), &[y])?;
        y = graph.add(BatchMatMul::new(), &[y, values])?;
        y = graph.add(swap(), &[y])?;
        y = graph.add(Reshape::sized(vec![batch, length, width.into()]), &[y])?;
        y = dense(&mut graph, y, [width; 2], Clamp::NONE)?;
        x = graph.add(sum(), &[x, y])?;
        y = dense(&mut graph, x, [4 * width, width], Clamp::RELU)?;
        y = dense(&mut graph, y, [width, 4 * width], Clamp::NONE)?;
        x = graph.add(sum(), &[x, y])?;
    }
    graph.output("y", x)?;
    Ok(graph)
}
