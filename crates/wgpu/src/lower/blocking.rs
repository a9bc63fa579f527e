//! How a convolution is cut up for the threads, and so the order in which its kernel reads the weights.

use super::filter::Filter;
use crate::resident::Packing;
use crate::tuning::Tuning;

#[derive(Clone, Copy)]
pub struct Blocking<'a> {
    pub filter: &'a Filter,
    pub pixels: usize,
    /// The slices of results in a block, and the blocks of one phase.
    pub slices: usize,
    pub blocks: usize,
    /// The slices of the input that a block reads for each tap: its K, in vec4s.
    pub k_slices: usize,
}

impl<'a> Blocking<'a> {
    pub fn new(filter: &'a Filter, tuning: Tuning) -> Self {
        let items = filter.windows.count();
        let all_slices = filter.outputs.div_ceil(4);
        let tile = tuning.tile(items, (items * all_slices).saturating_mul(filter.phase_count()));
        let slices = if filter.group_outputs == filter.outputs {
            all_slices.div_ceil(all_slices.div_ceil(tile.slices))
        } else {
            // A block that spans groups multiplies by zeros.
            (1..=tile.slices).rfind(|slices| filter.group_outputs.is_multiple_of(4 * slices)).unwrap_or(1)
        };
        let blocks = all_slices.div_ceil(slices);
        let k_slices = |block: usize| {
            let first = block * slices * 4;
            let end = filter.outputs.min((block + 1) * slices * 4);
            (filter.first_input(end - 1) + filter.group_inputs).div_ceil(4) - filter.first_input(first) / 4
        };
        Self { filter, pixels: tile.pixels, slices, blocks, k_slices: (0..blocks).map(k_slices).max().unwrap_or(1) }
    }

    /// How many weights [`Self::arrange`] visits.
    pub fn weight_count(self) -> usize {
        let factors = [self.filter.phase_count(), self.blocks, self.filter.windows.taps(), self.k_slices, self.slices];
        factors.into_iter().fold(16, usize::saturating_mul)
    }

    /// All that [`Self::arrange`] depends on.
    pub fn packing(self, quantized: bool) -> Packing {
        Packing::Blocked {
            arrangement: [&[self.slices, self.k_slices][..], &self.filter.arrangement()].concat(),
            quantized,
        }
    }

    /// Calls `visit(phase, output, position)` for each weight in the kernel's order: by phase, block, tap, input slice and
    /// output slice, in squares of four inputs by four outputs. Where the filter has no weight there is no position.
    pub fn arrange(self, inputs_innermost: bool, mut visit: impl FnMut(usize, usize, Option<usize>)) {
        let filter = self.filter;
        let lanes = |at: usize| if inputs_innermost { (at % 4, at / 4) } else { (at / 4 % 4, at / 16 * 4 + at % 4) };
        for index in 0..filter.phase_count() * self.blocks {
            let phase = index / self.blocks;
            let first_output = index % self.blocks * self.slices * 4;
            let first_slice = (filter.first_input(first_output) / 4).min(filter.inputs.div_ceil(4) - self.k_slices);
            let outputs = first_output..filter.outputs.min(first_output + self.slices * 4);
            let first_inputs: Vec<_> = outputs.map(|output| filter.first_input(output)).collect();
            for stored_tap in (0..filter.windows.taps()).map(|tap| filter.stored_tap(phase, tap)) {
                let position = |input: usize, in_block: usize| {
                    let in_group =
                        input.checked_sub(*first_inputs.get(in_block)?).filter(|&at| at < filter.group_inputs)?;
                    Some(filter.position(first_output + in_block, stored_tap?, in_group))
                };
                for slice in first_slice..first_slice + self.k_slices {
                    for (lane, in_block) in (0..16 * self.slices).map(lanes) {
                        visit(phase, first_output + in_block, position(slice * 4 + lane, in_block));
                    }
                }
            }
        }
    }
}
