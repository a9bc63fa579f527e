//! How work is cut into threads and workgroups, for each kind of adapter.

use crate::AdapterKind;

/// The largest workgroup. Every Vulkan device allows it.
pub const MOST_THREADS: usize = 128;

/// The most turns of all loops in one thread. Drivers cut longer ones short or reset the device.
pub const MOST_TURNS: usize = 1 << 15;

/// The most elements that a workgroup reduces to one. A softmax passes over them three times.
pub const MOST_REDUCED: usize = MOST_TURNS / 4 * MOST_THREADS;

/// The accumulators that one thread of a convolution keeps in registers.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    pub pixels: usize,
    pub slices: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// The threads that run in lockstep. A smaller workgroup leaves some of them idle.
    pub subgroup: usize,
    /// The threads of an ordinary workgroup.
    pub workgroup: usize,
    /// How many threads it takes to keep the device busy.
    pub busy: usize,
    /// From the largest down. A layer gets the first that leaves it enough threads.
    pub tiles: &'static [Tile],
    /// The most rows for one thread of a depthwise convolution or a batched GEMM.
    pub strip: usize,
}

const fn tile(pixels: usize, slices: usize) -> Tile {
    Tile { pixels, slices }
}

impl Tuning {
    pub fn of(kind: AdapterKind) -> Self {
        match kind {
            AdapterKind::Discrete => Self {
                subgroup: 32,
                workgroup: 64,
                busy: 32 << 10,
                tiles: const { &[tile(4, 4), tile(2, 4), tile(2, 2), tile(1, 2)] },
                strip: 4,
            },
            // Mali and Adreno halve their threads beyond about 32 registers.
            AdapterKind::Integrated | AdapterKind::Other => Self {
                subgroup: 32,
                workgroup: 64,
                busy: 4 << 10,
                tiles: const { &[tile(2, 2), tile(1, 2)] },
                strip: 2,
            },
            AdapterKind::Software => {
                Self { subgroup: 8, workgroup: 8, busy: 8, tiles: const { &[tile(2, 4), tile(1, 4)] }, strip: 4 }
            }
        }
    }

    /// The width of a workgroup whose threads take neighbouring items.
    pub fn lanes(self, items: usize) -> usize {
        items.next_power_of_two().min(self.workgroup)
    }

    /// The tile of a convolution with `vec4s` of results in `pixels` pixels.
    pub fn tile(self, pixels: usize, vec4s: usize) -> Tile {
        let suits = |tile: &&Tile| {
            let is_full =
                8 * pixels >= 7 * pixels.next_multiple_of(tile.pixels * self.lanes(pixels.div_ceil(tile.pixels)));
            (is_full || tile.pixels == 1)
                && pixels >= tile.pixels * self.subgroup.min(pixels)
                && vec4s / (tile.pixels * tile.slices) >= self.busy
        };
        self.tiles.iter().find(suits).copied().unwrap_or(tile(1, 1))
    }

    /// The width of a workgroup, and how many threads share each of `results` results of `terms` terms: a layer with
    /// few results would otherwise leave most of the device idle. Workgroup memory has `room` for so many threads.
    pub fn split_k(self, items: usize, results: usize, terms: usize, room: usize) -> [usize; 2] {
        let lanes = self.lanes(items);
        let most = 1 << room.clamp(1, MOST_THREADS).ilog2();
        // Lanes are given up only as far as reads still coalesce.
        let widest = most / lanes.min(self.subgroup / 4).min(most);
        let worthwhile = self.busy.div_ceil(results).max(self.subgroup / lanes).min(terms.div_ceil(4)).min(widest);
        let splits = worthwhile.max(terms.div_ceil(MOST_TURNS / 4)).next_power_of_two().min(most);
        [if splits == 1 { lanes } else { lanes.min(most / splits) }, splits]
    }

    /// How many of `rows` one thread should take, when each row has `others` threads' worth of work.
    pub fn strip(self, rows: usize, others: usize) -> usize {
        let longest = self.strip.min(rows * others / self.busy).max(1);
        rows.div_ceil(rows.div_ceil(longest))
    }
}
