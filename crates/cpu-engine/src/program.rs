//! A compiled partition: a flat list of chains over one arena.

use std::sync::Arc;

use ulna_core::{BackendError, BackendOptions, Executor, Graph, Program, ThreadPool};

use crate::cores::FAST_CORES;
use crate::executor::CpuExecutor;
use crate::listing::{Home, Listing};
use crate::lower::lower;
use crate::operations::Plan;
use crate::schedule::{Chain, schedule};
use crate::{Kernels, arena};

const MOST_THREADS: usize = 256;

pub struct CpuProgram {
    pub listing: Listing,
    pub plans: Vec<Plan>,
    pub chains: Vec<Chain>,
    /// Each slot's place in the arena, if it has one.
    pub offsets: Vec<usize>,
    pub arena_bytes: usize,
    /// For each thread.
    pub scratch_bytes: usize,
    pub input_bytes: Vec<usize>,
    pub output_bytes: Vec<usize>,
    pub threads: usize,
    pub pool: Option<Arc<dyn ThreadPool>>,
}

impl CpuProgram {
    pub fn compile(
        kernels: &'static dyn Kernels,
        graph: &Graph,
        options: &BackendOptions,
    ) -> Result<Self, BackendError> {
        let _span = tracing::debug_span!("compile", kernels = kernels.name()).entered();
        let threads = options.threads.unwrap_or_else(|| *FAST_CORES).clamp(1, MOST_THREADS);
        let listing = lower(kernels, graph, options)?;
        let plans: Vec<_> = listing.instructions.iter().map(|instruction| instruction.operation.plan()).collect();
        let chains = schedule(&listing, &plans, threads);
        let (offsets, arena_bytes) = place(&listing, &chains);
        let scratch = |chain: &Chain| {
            let own = chain.members.iter().map(|&member| plans[member].scratch_bytes).max();
            chain.band_bytes.iter().sum::<usize>() + own.unwrap_or(0)
        };
        let bytes = |bindings: &[ulna_core::Binding]| {
            bindings.iter().map(|binding| graph.info(binding.value).bytes()).collect()
        };
        let most_tasks = chains.iter().map(|chain| (chain.cuts.len() - 1) * chain.parts).max();
        let program = Self {
            scratch_bytes: chains.iter().map(scratch).max().unwrap_or(0),
            input_bytes: bytes(graph.inputs()),
            output_bytes: bytes(graph.outputs()),
            threads: threads.min(most_tasks.unwrap_or(1)).max(1),
            pool: options.pool.clone(),
            listing,
            plans,
            chains,
            offsets,
            arena_bytes,
        };
        options.budget.hold(program.working_bytes() as u64, "the tensors between a partition's layers")?;
        Ok(program)
    }

    /// The memory of one executor.
    pub fn working_bytes(&self) -> usize {
        self.arena_bytes + self.threads * self.scratch_bytes
    }

    pub fn name_of(&self, chain: &Chain) -> String {
        chain.members.iter().map(|&member| &*self.plans[member].name).collect::<Vec<_>>().join(" + ")
    }
}

/// Gives the result of each chain a place in the arena, unless it is an output.
fn place(listing: &Listing, chains: &[Chain]) -> (Vec<usize>, usize) {
    let mut last_use = vec![0; listing.slots.len()];
    for (step, chain) in chains.iter().enumerate() {
        let inputs = chain.members.iter().flat_map(|&member| &listing.instructions[member].inputs);
        inputs.for_each(|input| last_use[input.slot] = step);
    }
    let results = chains
        .iter()
        .enumerate()
        .map(|(step, chain)| (step, listing.instructions[chain.members[chain.members.len() - 1]].output));
    let (slots, requests): (Vec<_>, Vec<_>) = results
        .filter(|&(_, slot)| matches!(listing.slots[slot].home, Home::Engine))
        .map(|(step, slot)| (slot, arena::Request { bytes: listing.slots[slot].bytes(), alive: step..=last_use[slot] }))
        .unzip();
    let (placed, bytes) = arena::plan(&requests);
    let mut offsets = vec![0; listing.slots.len()];
    slots.into_iter().zip(placed).for_each(|(slot, offset)| offsets[slot] = offset);
    (offsets, bytes)
}

impl Program for CpuProgram {
    fn executor(self: Arc<Self>) -> Result<Box<dyn Executor>, BackendError> {
        Ok(Box::new(CpuExecutor::new(self)?))
    }

    fn arena_bytes(&self) -> Option<usize> {
        Some(self.working_bytes())
    }
}
