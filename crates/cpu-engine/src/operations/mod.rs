//! What a compiled partition is made of. An operation has one result, and can compute any range of it.

pub mod attention;
pub mod blocks;
pub mod broadcast;
pub mod convolution;
pub mod depthwise;
pub mod detection;
pub mod dynamic;
pub mod dynamic_quantize;
pub mod elements;
pub mod elementwise;
pub mod fake_quantization;
pub mod fourier;
pub mod geometry;
pub mod gru;
pub mod im2col;
pub mod indexing;
pub mod integer_depthwise;
pub mod integer_lstm;
pub mod integer_matmul;
pub mod lstm;
pub mod matmul;
pub mod movement;
pub mod narrow_pooling;
pub mod pooling;
pub mod reduction;
pub mod regions;
pub mod resize;
pub mod rows;
mod score_queue;
pub mod search;
pub mod strided;
pub mod sum;
pub mod svdf;
pub mod transposed;
pub mod trees;
pub mod weighted_gather;
mod window_sums;
pub mod winograd;

use std::ops::Range;

use ulna_core::BackendError;

use crate::task::Task;

pub trait Operation: Send + Sync {
    /// Its name in profiles and traces.
    fn name(&self) -> String;

    /// The same where it gives only so many results, as a dense layer does that was made for more rows.
    fn name_for(&self, _results: usize) -> String {
        self.name()
    }

    fn properties(&self) -> Properties;

    /// The elements of an input that a range of results depends on, if that moves forward with the range.
    fn needs(&self, _input: usize, _results: Range<usize>) -> Option<Range<usize>> {
        None
    }

    /// The length of the rows of its only input, if it needs whole ones and takes each through
    /// [`Source::row`](crate::task::Source::row).
    fn ring_row(&self) -> Option<usize> {
        None
    }

    /// Computes the task's range, which begins and ends on its [`Grain`]. No result depends on the range.
    fn run(&self, task: Task<'_>) -> Result<(), BackendError>;
}

/// What the scheduler knows of an operation.
#[derive(Clone, Copy, Debug)]
pub struct Properties {
    pub role: Role,
    pub grain: Grain,
    /// The fewest results in a task that still runs at full speed.
    pub least_band: usize,
    /// Into how many [parts](crate::task::Part) the columns can be cut.
    pub most_parts: usize,
    pub scratch_bytes: usize,
    /// What every task reads, whatever its range.
    pub weight_bytes: usize,
    /// A rough count of processor cycles for each result.
    pub cycles: f32,
    /// Whether it checks its data, so that all its results must be computed even if its reader skips some.
    pub fallible: bool,
}

impl Properties {
    /// Below this many results, starting a task of a simple loop takes a noticeable share of its time.
    pub const LEAST_BAND: usize = 1024;

    /// Those of an operation that reads no weights and needs no scratch memory.
    pub fn new(role: Role, grain: usize, cycles: f32) -> Self {
        Self {
            role,
            grain: Grain { size: grain, period: grain },
            least_band: Self::LEAST_BAND,
            most_parts: 1,
            scratch_bytes: 0,
            weight_bytes: 0,
            cycles,
            fallible: false,
        }
    }
}

/// What kind of work an operation does. A layer's multiply-adds count for its operation of the highest kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Conversion,
    Movement,
    Arithmetic,
    FloatMultiplyAdds,
    IntegerMultiplyAdds,
}

impl Role {
    fn multiply_adds(integer: bool) -> Self {
        if integer { Self::IntegerMultiplyAdds } else { Self::FloatMultiplyAdds }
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
