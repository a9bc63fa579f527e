//! A compiled partition: a flat list of chains over one arena.

use std::sync::{Mutex, PoisonError};

use ulna_core::{BackendOptions, Binding, DataType, Graph};

use crate::arena;
use crate::blocking::Blocking;
use crate::chain::Chain;
use crate::cores::Cores;
use crate::lower::{Lowering, LoweringError};
use crate::lowered::{Location, LoweredGraph};
use crate::pairing::pair_serial_ops;
use crate::route::Route;
use crate::schedule::schedule;
use crate::weights::WeightCache;
use crate::workers::Helpers;
use crate::workspace::Footprint;

const MOST_THREADS: usize = 256;

/// What the partitions of one model share while they are compiled.
struct ModelState {
    /// Those of the thread that loads the model. Any thread may plan its later shapes.
    cores: Cores,
    weights: WeightCache,
    /// What a session needs for the partitions so far.
    footprint: Footprint,
}

impl Default for ModelState {
    fn default() -> Self {
        Self { cores: Cores::of_this_thread(), weights: WeightCache::default(), footprint: Footprint::default() }
    }
}

pub struct CpuProgram {
    pub graph: LoweredGraph,
    pub chains: Vec<Chain>,
    /// One for each operation.
    pub routes: Vec<Route>,
    pub footprint: Footprint,
    /// By how much it makes a session's workspace grow.
    pub added_bytes: usize,
    /// The type and the number of elements of each.
    pub inputs: Vec<(DataType, usize)>,
    pub outputs: Vec<(DataType, usize)>,
    pub helpers: Helpers,
}

impl CpuProgram {
    /// Lowers and schedules a graph at its present sizes.
    pub fn new(lowering: &mut Lowering, source: &Graph, options: &BackendOptions) -> Result<Self, LoweringError> {
        let kernels = lowering.kernels;
        let _span = tracing::debug_span!("compile", kernels = kernels.name()).entered();
        let model = options.shared.get::<Mutex<ModelState>>();
        let mut model = model.lock().unwrap_or_else(PoisonError::into_inner);
        let threads = options.threads.unwrap_or_else(|| model.cores.fast()).clamp(1, MOST_THREADS);
        let mut graph = lowering.lower(source, options, &mut model.weights)?;
        if threads > 1 {
            pair_serial_ops(&mut graph);
        }
        let chains = schedule(&graph, threads, Blocking::of_this_processor());
        let (offsets, arena_bytes) = place(&graph, &chains);
        let routes = graph.ops.iter().map(|op| Route::new(&graph, op, &offsets)).collect();
        let scratch_bytes = |chain: &Chain| {
            let own = chain.members.iter().map(|&member| graph.ops[member].properties.scratch_bytes).max();
            chain.band_bytes.iter().sum::<usize>() + own.unwrap_or(0)
        };
        let footprint = Footprint {
            arena_bytes,
            scratch_bytes: chains.iter().map(scratch_bytes).max().unwrap_or(0),
            workers: chains.iter().map(Chain::tasks).max().unwrap_or(1).clamp(1, threads),
        };
        let joint = model.footprint.union(footprint);
        let added_bytes = joint.bytes() - model.footprint.bytes();
        options.budget.hold_pool("the tensors between a partition's layers", arena_bytes as u64)?;
        options.budget.hold_pool("the workers' scratch memory", (footprint.bytes() - arena_bytes) as u64)?;
        model.footprint = joint;

        let forms = |bindings: &[Binding]| {
            bindings
                .iter()
                .map(|binding| source.info(binding.value))
                .map(|info| (info.data_type(), info.elements()))
                .collect()
        };
        let (inputs, outputs) = (forms(source.inputs()), forms(source.outputs()));
        let helpers = options.pool.clone().map_or(Helpers::OnCores(model.cores), Helpers::Lent);
        Ok(Self { graph, chains, routes, footprint, added_bytes, inputs, outputs, helpers })
    }

    pub fn name_of(&self, chain: &Chain) -> String {
        chain.members.iter().map(|&member| self.graph.name_of(member)).collect::<Vec<_>>().join(" + ")
    }
}

/// Gives the result of each chain a place in the arena, unless it is an output.
fn place(graph: &LoweredGraph, chains: &[Chain]) -> (Vec<usize>, usize) {
    let mut last_use = vec![0; graph.buffers.len()];
    for (position, chain) in chains.iter().enumerate() {
        let inputs = chain.members.iter().flat_map(|&member| &graph.ops[member].inputs);
        inputs.for_each(|input| last_use[input.buffer()] = position);
    }
    let results = chains.iter().map(|chain| graph.ops[chain.last()].output).enumerate();
    let (buffers, requests): (Vec<_>, Vec<_>) = results
        .filter(|&(_, buffer)| matches!(graph.buffers[buffer].location, Location::Intermediate))
        .map(|(position, buffer)| {
            (buffer, arena::Request { bytes: graph.buffers[buffer].bytes(), alive: position..=last_use[buffer] })
        })
        .unzip();
    let (placed, bytes) = arena::place_all(&requests);
    let mut offsets = vec![0; graph.buffers.len()];
    buffers.into_iter().zip(placed).for_each(|(buffer, offset)| offsets[buffer] = offset);
    (offsets, bytes)
}
