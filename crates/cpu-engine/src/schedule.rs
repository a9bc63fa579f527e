//! Joins operations into chains, and cuts each chain into tasks.
//!
//! When one operation is the only reader of another's result, and reads it front to back, that result need never be in
//! memory whole. The two take turns on a *band* of it, which stays in the cache. This one rule fuses expansion,
//! depthwise filter and projection; an activation table or a residual sum after a product; a layer that goes through
//! float; a resize and its arg-max.

use std::ops::Range;

use crate::listing::{Home, Listing};
use crate::memory::aligned;
use crate::operations::Plan;

/// The most operations in a chain.
pub const LONGEST_CHAIN: usize = 8;
/// What the bands of a chain should add up to.
const BAND_BYTES: usize = 96 << 10;
/// What a chain may keep in use, weights included: most of a small second-level cache.
const CHAIN_BYTES: usize = 384 << 10;
/// Smaller results stay in the cache anyway.
const LEAST_CHAINED_BYTES: usize = 24 << 10;
/// Working out what an operation needs takes a pass over all its inputs, for each of them.
const MOST_CHAINED_INPUTS: usize = 64;
/// The least work that is worth handing to another thread.
const TASK_CYCLES: f32 = 6000.0;
/// Spare tasks even out threads that start late or run slowly.
const TASKS_PER_THREAD: usize = 4;

/// Operations that run together, each but the first reading the band of the one before.
pub struct Chain {
    /// Positions in the listing.
    pub members: Vec<usize>,
    /// Where the last member's result is cut, both ends included.
    pub cuts: Vec<usize>,
    /// Into how many parts the columns of each band are cut; 1 unless the chain has one member.
    pub parts: usize,
    /// The bytes of each member's band; none for the last.
    pub band_bytes: Vec<usize>,
}

struct Scheduler<'a> {
    listing: &'a Listing,
    plans: &'a [Plan],
    threads: usize,
}

/// The chains, in an order in which they can run.
pub fn schedule(listing: &Listing, plans: &[Plan], threads: usize) -> Vec<Chain> {
    let scheduler = Scheduler { listing, plans, threads };
    let mut chains: Vec<_> = (0..plans.len()).map(|member| vec![member]).collect();
    // A chain is kept at its last member. `ends` leads there from its first.
    let mut ends: Vec<_> = (0..plans.len()).collect();
    for (producer, reader) in scheduler.links() {
        let end = ends[reader];
        if chains[end].first() != Some(&reader) {
            continue;
        }
        let joined = [&chains[producer][..], &chains[end]].concat();
        if scheduler.pays(&joined) {
            ends[joined[0]] = end;
            chains[producer].clear();
            chains[end] = joined;
        }
    }
    chains.into_iter().filter(|members| !members.is_empty()).map(|members| scheduler.cut(members)).collect()
}

/// The elements of the previous member that some results of a chain's member need.
pub fn needed(
    listing: &Listing,
    plans: &[Plan],
    [previous, member]: [usize; 2],
    results: Range<usize>,
) -> Option<Range<usize>> {
    let instruction = &listing.instructions[member];
    let slot = listing.instructions[previous].output;
    let mut needed: Option<Range<usize>> = None;
    for (input, _) in instruction.inputs.iter().enumerate().filter(|(_, operand)| operand.slot == slot) {
        let next = instruction.operation.needs(input, results.clone())?;
        needed = Some(needed.map_or(next.clone(), |known| known.start.min(next.start)..known.end.max(next.end)));
    }
    needed.map(|needed| plans[previous].grain.round_down(needed.start)..plans[previous].grain.round_up(needed.end))
}

impl Scheduler<'_> {
    fn len(&self, member: usize) -> usize {
        self.listing.slots[self.listing.instructions[member].output].len
    }

    fn element_size(&self, member: usize) -> usize {
        self.listing.slots[self.listing.instructions[member].output].element_size
    }

    fn bytes(&self, member: usize) -> usize {
        self.len(member) * self.element_size(member)
    }

    /// The pairs of producer and reader that could be chained, those that save the most memory traffic first.
    fn links(&self) -> Vec<(usize, usize)> {
        let Listing { slots, instructions } = self.listing;
        let mut readers = vec![Vec::new(); slots.len()];
        for (index, instruction) in instructions.iter().enumerate() {
            instruction.inputs.iter().for_each(|input| readers[input.slot].push((index, input.len)));
        }
        let link = |producer: usize| {
            let slot = instructions[producer].output;
            let reader = readers[slot].first()?.0;
            let private = matches!(slots[slot].home, Home::Engine)
                && readers[slot].iter().all(|&read| read == (reader, slots[slot].len));
            let allowed = !self.plans[producer].fallible && instructions[reader].inputs.len() <= MOST_CHAINED_INPUTS;
            let worthwhile = private && allowed && self.bytes(producer) >= LEAST_CHAINED_BYTES;
            (worthwhile && needed(self.listing, self.plans, [producer, reader], 0..self.len(reader)).is_some())
                .then_some((producer, reader))
        };
        let mut links: Vec<_> = (0..instructions.len()).filter_map(link).collect();
        links.sort_by_key(|&(producer, _)| std::cmp::Reverse(self.bytes(producer)));
        links
    }

    /// The most bands with which every member still runs at full speed.
    fn most_bands(&self, members: &[usize]) -> usize {
        let most = |&member: &usize| {
            let Plan { least_band, grain, .. } = self.plans[member];
            (self.len(member) / least_band.max(grain.size.min(grain.period))).max(1)
        };
        members.iter().map(most).min().unwrap_or(1)
    }

    fn cycles(&self, members: &[usize]) -> f32 {
        members.iter().map(|&member| self.plans[member].cycles * self.len(member) as f32).sum()
    }

    /// How many threads the work is worth.
    fn busy_threads(&self, members: &[usize]) -> usize {
        ((self.cycles(members) / TASK_CYCLES) as usize).clamp(1, self.threads)
    }

    fn pays(&self, members: &[usize]) -> bool {
        let bands = self.most_bands(members);
        if members.len() > LONGEST_CHAIN || bands < self.busy_threads(members).max(2) {
            return false;
        }
        let (last, middle) = (members[members.len() - 1], bands / 2);
        let (grain, len) = (self.plans[last].grain, self.len(last));
        let wanted =
            self.wanted(members, grain.round_down(len / bands * middle)..grain.round_up(len / bands * (middle + 1)));
        let in_use = |(&member, band): (&usize, &Range<usize>)| {
            band.len() * self.element_size(member) + self.plans[member].weight_bytes
        };
        // Each thread computes for itself what its first band shares with the one before.
        let repeated = |(&member, band): (&usize, &Range<usize>)| {
            band.len().saturating_sub(self.len(member) / bands) as f32 * self.plans[member].cycles
        };
        let wasted = members.iter().zip(&wanted).map(repeated).sum::<f32>() * (self.busy_threads(members) - 1) as f32;
        members.iter().zip(&wanted).map(in_use).sum::<usize>() <= CHAIN_BYTES && wasted <= 0.06 * self.cycles(members)
    }

    /// What each member must hold for some results of the last.
    fn wanted(&self, members: &[usize], results: Range<usize>) -> Vec<Range<usize>> {
        let mut wanted = vec![0..0; members.len()];
        wanted[members.len() - 1] = results;
        for link in (1..members.len()).rev() {
            if !wanted[link].is_empty() {
                let pair = [members[link - 1], members[link]];
                wanted[link - 1] =
                    needed(self.listing, self.plans, pair, wanted[link].clone()).expect("only such pairs are chained");
            }
        }
        wanted
    }

    fn cut(&self, members: Vec<usize>) -> Chain {
        let last = members[members.len() - 1];
        let threads = self.busy_threads(&members);
        let plan = &self.plans[last];
        let len = self.len(last);
        let most = self.most_bands(&members);
        let between: usize = members[..members.len() - 1].iter().map(|&member| self.bytes(member)).sum();
        let mut bands = between.div_ceil(BAND_BYTES).clamp(1, most);
        let mut parts = 1;
        if threads > 1 {
            let tasks =
                ((self.cycles(&members) / (4.0 * TASK_CYCLES)) as usize / threads).clamp(1, TASKS_PER_THREAD) * threads;
            let input_bytes = self.listing.instructions[last].inputs[0].len * self.element_size(last);
            if members.len() == 1
                && plan.most_parts >= threads
                && (most < threads || plan.weight_bytes > 2 * input_bytes)
            {
                // Each thread then reads only its own share of the weights.
                parts = tasks.min(2 * threads).min(plan.most_parts / threads * threads);
            } else {
                bands = bands.max(tasks).next_multiple_of(threads).min((most / threads).max(1) * threads);
            }
        }
        let nearest = |at: usize| {
            std::cmp::min_by_key(plan.grain.round_up(at), plan.grain.round_down(at), |cut| cut.abs_diff(at))
        };
        let mut cuts: Vec<_> =
            (0..=bands).map(|band| nearest((len as u64 * band as u64 / bands as u64) as usize)).collect();
        cuts.dedup();

        let mut band_bytes = vec![0; members.len() - 1];
        for band in cuts.windows(2) {
            for ((bytes, wanted), &member) in
                band_bytes.iter_mut().zip(self.wanted(&members, band[0]..band[1])).zip(&members)
            {
                *bytes = aligned(wanted.len() * self.element_size(member)).max(*bytes);
            }
        }
        Chain { members, cuts, parts, band_bytes }
    }
}
