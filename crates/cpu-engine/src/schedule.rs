//! Joins operations into chains, and cuts each chain into tasks.
//!
//! When one operation is the only reader of another's result, and reads it front to back, that result need never be in
//! memory whole. The two take turns on a *band* of it, which stays in the cache. This one rule fuses expansion,
//! depthwise filter and projection; an activation table or a residual sum after a GEMM; a layer that goes through
//! float; a resize and its arg-max.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use crate::blocking::Blocking;
use crate::chain::{Chain, LONGEST_CHAIN, Members, needed};
use crate::lowered::{Location, LoweredGraph};
use crate::memory::aligned;
use crate::operations::Properties;

/// Smaller results stay in the first-level cache anyway.
const LEAST_CHAINED_BYTES: usize = 24 << 10;
/// Working out what an operation needs takes a pass over all its inputs, for each of them.
const MOST_CHAINED_INPUTS: usize = 64;
/// Each thread computes for itself the rows that its first band shares with the band before. Beyond this share of a
/// chain's work, that costs more than the cache saves.
const MOST_RECOMPUTED: f32 = 0.06;
/// The least work that is worth handing to another thread: about 2 µs, a few times what the handover takes.
const THREAD_CYCLES: f32 = 6000.0;
/// The least work that is worth a further task for a thread that is busy already.
const TASK_CYCLES: f32 = 4.0 * THREAD_CYCLES;
/// A run can be cancelled only between tasks, so none should take more than a few milliseconds.
const LONGEST_TASK_CYCLES: f32 = 2e7;
/// Spare tasks even out threads that start late or run slowly.
const TASKS_PER_THREAD: usize = 4;
/// Every part of a GEMM's columns stages the whole input again, so there are fewer of those.
const PARTS_PER_THREAD: usize = 2;
/// A GEMM is cut by columns if its weights are this many times its input. Each thread then reads only its share of them.
const WEIGHTS_TO_INPUT_FOR_PARTS: usize = 2;

struct Scheduler<'a> {
    graph: &'a LoweredGraph,
    threads: usize,
    blocking: Blocking,
}

/// The chains, in an order in which they can run.
pub fn schedule(graph: &LoweredGraph, threads: usize, blocking: Blocking) -> Vec<Chain> {
    let scheduler = Scheduler { graph, threads, blocking };
    let mut chains: Vec<Members> = (0..graph.ops.len()).map(|member| smallvec![member]).collect();
    // A chain is kept at its last member. `ends` leads there from its first.
    let mut ends: Vec<_> = (0..graph.ops.len()).collect();
    for (producer, reader) in scheduler.links() {
        let end = ends[reader];
        if chains[end].first() != Some(&reader) {
            continue;
        }
        let joined: Members = chains[producer].iter().chain(&chains[end]).copied().collect();
        if scheduler.pays(&joined) {
            ends[joined[0]] = end;
            chains[producer].clear();
            chains[end] = joined;
        }
    }
    chains.into_iter().filter(|members| !members.is_empty()).map(|members| scheduler.cut(members)).collect()
}

impl Scheduler<'_> {
    fn properties(&self, member: usize) -> &Properties {
        &self.graph.ops[member].properties
    }

    fn len(&self, member: usize) -> usize {
        self.graph.output_of(member).len
    }

    fn element_size(&self, member: usize) -> usize {
        self.graph.output_of(member).element_type.size()
    }

    fn bytes(&self, member: usize) -> usize {
        self.graph.output_of(member).bytes()
    }

    /// The pairs of producer and reader that could be chained, those that save the most memory traffic first.
    fn links(&self) -> Vec<(usize, usize)> {
        let LoweredGraph { buffers, ops } = self.graph;
        // Each buffer's first reader, and whether that is the only one and reads all of it.
        let mut readers = vec![None; buffers.len()];
        for (index, op) in ops.iter().enumerate() {
            for input in &op.inputs {
                let (reader, sole) = readers[input.buffer()].get_or_insert((index, true));
                *sole &= *reader == index && input.len() == buffers[input.buffer()].len;
            }
        }
        let link = |producer: usize| {
            let buffer = ops[producer].output;
            let (reader, sole) = readers[buffer]?;
            let private = sole && matches!(buffers[buffer].location, Location::Intermediate);
            let allowed = !self.properties(producer).fallible && ops[reader].inputs.len() <= MOST_CHAINED_INPUTS;
            let worthwhile = private && allowed && self.bytes(producer) >= LEAST_CHAINED_BYTES;
            (worthwhile && needed(self.graph, [producer, reader], 0..self.len(reader)).is_some())
                .then_some((producer, reader))
        };
        let mut links: Vec<_> = (0..ops.len()).filter_map(link).collect();
        links.sort_by_key(|&(producer, _)| std::cmp::Reverse(self.bytes(producer)));
        links
    }

    /// The most bands with which every member still runs at full speed.
    fn most_bands(&self, members: &[usize]) -> usize {
        let most = |&member: &usize| {
            let Properties { least_band, grain, .. } = *self.properties(member);
            (self.len(member) / least_band.max(grain.size.min(grain.period))).max(1)
        };
        members.iter().map(most).min().unwrap_or(1)
    }

    fn cycles(&self, members: &[usize]) -> f32 {
        members.iter().map(|&member| self.properties(member).cycles * self.len(member) as f32).sum()
    }

    /// How many threads the work is worth.
    fn busy_threads(&self, members: &[usize]) -> usize {
        ((self.cycles(members) / THREAD_CYCLES) as usize).clamp(1, self.threads)
    }

    fn pays(&self, members: &[usize]) -> bool {
        let bands = self.most_bands(members);
        if members.len() > LONGEST_CHAIN || bands < self.busy_threads(members).max(2) {
            return false;
        }
        let (last, middle) = (members[members.len() - 1], bands / 2);
        let (grain, len) = (self.properties(last).grain, self.len(last));
        let wanted =
            self.wanted(members, grain.round_down(len / bands * middle)..grain.round_up(len / bands * (middle + 1)));
        let in_use = |(&member, band): (&usize, &Range<usize>)| {
            band.len() * self.element_size(member) + self.properties(member).weight_bytes
        };
        let repeated = |(&member, band): (&usize, &Range<usize>)| {
            band.len().saturating_sub(self.len(member) / bands) as f32 * self.properties(member).cycles
        };
        let wasted = members.iter().zip(&wanted).map(repeated).sum::<f32>() * (self.busy_threads(members) - 1) as f32;
        members.iter().zip(&wanted).map(in_use).sum::<usize>() <= self.blocking.chain
            && wasted <= MOST_RECOMPUTED * self.cycles(members)
    }

    /// What each member must hold for some results of the last.
    fn wanted(&self, members: &[usize], results: Range<usize>) -> [Range<usize>; LONGEST_CHAIN] {
        let mut wanted = <[Range<usize>; LONGEST_CHAIN]>::default();
        wanted[members.len() - 1] = results;
        for link in (1..members.len()).rev() {
            if !wanted[link].is_empty() {
                let pair = [members[link - 1], members[link]];
                wanted[link - 1] = needed(self.graph, pair, wanted[link].clone()).expect("only such pairs are chained");
            }
        }
        wanted
    }

    fn cut(&self, members: Members) -> Chain {
        let last = members[members.len() - 1];
        let threads = self.busy_threads(&members);
        let properties = self.properties(last);
        let len = self.len(last);
        let least_bands = (self.cycles(&members) / LONGEST_TASK_CYCLES).ceil() as usize;
        if threads == 1 && members.len() == 1 && least_bands <= 1 {
            let (band_bytes, rings) = (SmallVec::new(), SmallVec::new());
            return Chain { members, cuts: smallvec![0, len], parts: 1, band_bytes, rings };
        }
        let most = self.most_bands(&members);
        let between: usize = members[..members.len() - 1].iter().map(|&member| self.bytes(member)).sum();
        let mut bands = between.div_ceil(self.blocking.bands).max(least_bands).clamp(1, most);
        let mut parts = 1;
        if threads > 1 {
            let tasks = ((self.cycles(&members) / TASK_CYCLES) as usize / threads).clamp(1, TASKS_PER_THREAD) * threads;
            let input_bytes = self.graph.ops[last].inputs[0].len() * self.element_size(last);
            if members.len() == 1
                && properties.most_parts >= threads
                && (most < threads || properties.weight_bytes > WEIGHTS_TO_INPUT_FOR_PARTS * input_bytes)
            {
                parts = tasks.min(PARTS_PER_THREAD * threads).min(properties.most_parts / threads * threads);
            } else {
                bands = bands.max(tasks).next_multiple_of(threads).min((most / threads).max(1) * threads);
            }
        }
        let nearest = |at: usize| {
            std::cmp::min_by_key(properties.grain.round_up(at), properties.grain.round_down(at), |cut| cut.abs_diff(at))
        };
        let mut cuts: SmallVec<_> =
            (0..=bands).map(|band| nearest((len as u64 * band as u64 / bands as u64) as usize)).collect();
        cuts.dedup();

        let mut band_bytes: SmallVec<_> = smallvec![0; members.len() - 1];
        if members.len() > 1 {
            for band in cuts.windows(2) {
                for ((bytes, wanted), &member) in
                    band_bytes.iter_mut().zip(self.wanted(&members, band[0]..band[1])).zip(&members)
                {
                    *bytes = aligned(wanted.len() * self.element_size(member)).max(*bytes);
                }
            }
        }
        let links = members.windows(2).zip(&band_bytes);
        let rings = links.map(|(pair, &bytes)| self.ring([pair[0], pair[1]], bytes)).collect();
        Chain { members, cuts, parts, band_bytes, rings }
    }

    /// The elements of a band of so many bytes as a ring, if its reader can take one. That saves moving the rows that
    /// tasks share, but the producer must stop where the ring ends, so a row must be enough work by itself.
    fn ring(&self, [producer, reader]: [usize; 2], bytes: usize) -> Option<usize> {
        let row = self.graph.ops[reader].operation.ring_row()?;
        let Properties { grain, least_band, .. } = *self.properties(producer);
        let can_stop = grain.size == grain.period && row.is_multiple_of(grain.size) && 2 * row >= least_band;
        let rows = bytes / self.element_size(producer) / row;
        (can_stop && rows > 0).then_some(rows * row)
    }
}
