//! What a compiled partition is made of. An operation has one result, and can compute any range of it.

pub mod broadcast;
pub mod convolution;
pub mod depthwise;
pub mod dynamic;
pub mod elementwise;
pub mod filter;
pub mod geometry;
pub mod integer_lstm;
pub mod lstm;
pub mod matmul;
pub mod movement;
pub mod panels;
pub mod pooling;
pub mod reduction;
pub mod resize;
pub mod strided;
pub mod task;
pub mod transposed;
pub mod weights;
pub mod winograd;

use std::ops::Range;

use ulna_core::BackendError;

pub use self::task::{Part, Scratch, Source, Target, Task};

pub trait Operation: Send + Sync {
    fn plan(&self) -> Plan;

    /// The elements of an input that a range of results depends on, if that moves forward with the range.
    fn needs(&self, _input: usize, _results: Range<usize>) -> Option<Range<usize>> {
        None
    }

    /// Computes the task's range, which begins and ends on the plan's grain. No result depends on the range.
    fn run(&self, task: Task<'_>) -> Result<(), BackendError>;
}

/// What the scheduler knows of an operation.
#[derive(Clone, Debug)]
pub struct Plan {
    pub name: String,
    pub grain: Grain,
    /// The fewest results in a task that still runs at full speed.
    pub least_band: usize,
    /// Into how many [`Part`]s the columns can be cut.
    pub most_parts: usize,
    pub scratch_bytes: usize,
    /// What every task reads, whatever its range.
    pub weight_bytes: usize,
    /// A rough count of processor cycles for each result.
    pub cycles: f32,
    /// Whether it checks its data, so that all its results must be computed even if its reader skips some.
    pub fallible: bool,
}

impl Plan {
    /// The plan of an operation that reads no weights and needs no scratch memory.
    pub fn new(name: impl Into<String>, grain: usize, cycles: f32) -> Self {
        let grain = Grain { size: grain, period: grain };
        Self {
            name: name.into(),
            grain,
            least_band: 1024,
            most_parts: 1,
            scratch_bytes: 0,
            weight_bytes: 0,
            cycles,
            fallible: false,
        }
    }
}

/// Where results may be cut: at each multiple of `size` from the start of a `period`.
#[derive(Clone, Copy, Debug)]
pub struct Grain {
    pub size: usize,
    pub period: usize,
}

impl Grain {
    pub fn round_down(self, at: usize) -> usize {
        at - at % self.period % self.size
    }

    pub fn round_up(self, at: usize) -> usize {
        let within = at % self.period;
        at - within + within.next_multiple_of(self.size).min(self.period)
    }
}

/// The elements of rows of length `to`, for whole rows of length `from`.
fn same_rows(elements: Range<usize>, from: usize, to: usize) -> Range<usize> {
    elements.start / from * to..elements.end.div_ceil(from) * to
}

/// Cuts a range into pieces of about equal length, at most `most`, that are multiples of `unit` where they can be.
fn even_pieces(range: Range<usize>, most: usize, unit: usize) -> impl Iterator<Item = Range<usize>> {
    let length = range.len().div_ceil(range.len().div_ceil(most).max(1)).next_multiple_of(unit).clamp(1, most);
    range.clone().step_by(length).map(move |start| start..range.end.min(start + length))
}
