//! Operations whose positions are data. [`Positions`] checks the indices, so the others cannot fail.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use ulna_core::BackendError;
use ulna_core::layers::BinaryOperation;

use super::{Operation, Properties, Role, same_rows};
use crate::element::ElementType;
use crate::kernels::movement::{copy_pieces, repeat};
use crate::task::Task;

/// Turns coordinates of `i32` or `i64` into positions in `i32`, or fails if one is out of range.
pub struct Positions {
    /// The size of the axis of each coordinate.
    pub sizes: Vec<usize>,
    /// How a message begins: the layer, and its word for an index.
    pub subject: String,
}

impl Positions {
    fn flatten<T: Copy + Into<i64>>(&self, coordinates: &[T], positions: &mut [i32]) -> Result<(), BackendError> {
        if let [size] = self.sizes[..] {
            // This loop is vectorized. If an index is out of range, the next one finds it.
            let mut signs = 0;
            for (position, &index) in positions.iter_mut().zip(coordinates) {
                let index: i64 = index.into();
                signs |= index | (size as i64 - 1).wrapping_sub(index);
                *position = index as i32;
            }
            if signs >= 0 {
                return Ok(());
            }
        }
        for (point, position) in coordinates.chunks_exact(self.sizes.len()).zip(positions) {
            let mut flat = 0;
            for (&index, &size) in point.iter().zip(&self.sizes) {
                let index: i64 = index.into();
                if index as u64 >= size as u64 {
                    return Err(BackendError::new(format!("{} {index} is not in 0..{size}", self.subject)));
                }
                flat = flat * size + index as usize;
            }
            *position = flat as i32;
        }
        Ok(())
    }
}

impl Operation for Positions {
    fn name(&self) -> String {
        "check of indices".into()
    }

    fn properties(&self) -> Properties {
        Properties { fallible: true, ..Properties::new(Role::Conversion, 1, 1.5 * self.sizes.len() as f32) }
    }

    fn needs(&self, _: usize, results: Range<usize>) -> Option<Range<usize>> {
        Some(same_rows(results, 1, self.sizes.len()))
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let coordinates = (task.inputs)(0).elements(same_rows(task.range, 1, self.sizes.len()));
        match coordinates.element_type() {
            ElementType::I64 => self.flatten::<i64>(coordinates.values(), task.target.into_slice()),
            _ => self.flatten::<i32>(coordinates.values(), task.target.into_slice()),
        }
    }
}

/// Inputs: a table `[outer, length, inner]`, and lists of `count` positions along its middle axis.
pub struct Gather {
    pub element_size: usize,
    pub table: [usize; 3],
    pub count: usize,
    /// How many neighbours along the outer axis share a list.
    pub blocks_per_list: usize,
}

impl Operation for Gather {
    fn name(&self) -> String {
        "gather".into()
    }

    fn properties(&self) -> Properties {
        let inner = self.table[2];
        Properties::new(Role::Movement, inner, 0.1 * self.element_size as f32 + 1.5 / inner as f32)
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        let [outer, length, inner] = self.table;
        (input == 0 && outer > 1).then(|| same_rows(results, self.count * inner, length * inner))
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let [outer, length, inner] = self.table;
        let bytes = inner * self.element_size;
        let (source, lists) = ((task.inputs)(0), task.input::<i32>(1, 0..outer / self.blocks_per_list * self.count));
        let (mut output, pieces) = (task.target.into_bytes(), same_rows(task.range, inner, 1));
        for block in same_rows(pieces.clone(), self.count, 1) {
            let first = block * self.count;
            let ours = pieces.start.saturating_sub(first)..self.count.min(pieces.end - first);
            let positions = &lists[block / self.blocks_per_list * self.count..][ours];
            let table = source.bytes(same_rows(block..block + 1, 1, length * inner));
            let results = output.split_off_mut(..positions.len() * bytes).expect("the blocks add up to the range");
            copy_pieces(table, positions.iter().map(|&at| at as usize * bytes), bytes, results, bytes);
        }
        Ok(())
    }
}

/// Inputs: `count` positions of slices, an update for each, and perhaps the tensor that they are applied to.
///
/// Each task goes through all updates in order, and applies those that fall into its range.
pub struct Scatter {
    pub element_type: ElementType,
    pub count: usize,
    /// The elements of a slice.
    pub slice: usize,
    /// How an update is combined with what is there; `None` if it replaces that.
    pub operation: Option<BinaryOperation>,
    /// The element to start from, if there is no third input.
    pub filler: Option<Vec<u8>>,
}

/// The updates of a [`Scatter`], and the slices that one task has.
struct Updates<'a> {
    positions: &'a [i32],
    values: &'a [u8],
    first_slice: usize,
    results: &'a mut [u8],
}

impl Updates<'_> {
    /// `slice` counts values of `T`.
    #[inline(always)]
    fn apply<T: Pod>(self, slice: usize, combine: impl Fn(T, T) -> T) {
        let results: &mut [T] = cast_slice_mut(self.results);
        let slices = results.len() / slice;
        for (&position, update) in self.positions.iter().zip(cast_slice::<u8, T>(self.values).chunks_exact(slice)) {
            let at = (position as usize).wrapping_sub(self.first_slice);
            if at >= slices {
                continue;
            }
            if let [value] = *update {
                results[at] = combine(results[at], value);
                continue;
            }
            for (result, &value) in results[at * slice..].iter_mut().zip(update) {
                *result = combine(*result, value);
            }
        }
    }
}

/// One of the operations of a scatter.
pub fn combine_integers(operation: BinaryOperation, a: i64, b: i64) -> i64 {
    match operation {
        BinaryOperation::Add => a.wrapping_add(b),
        BinaryOperation::Sub => a.wrapping_sub(b),
        BinaryOperation::Mul => a.wrapping_mul(b),
        BinaryOperation::Maximum => a.max(b),
        _ => a.min(b),
    }
}

impl Operation for Scatter {
    fn name(&self) -> String {
        "scatter".into()
    }

    fn properties(&self) -> Properties {
        // Every task reads all positions, which its results must make up for.
        let least_band = self.count.saturating_mul(4).max(Properties::LEAST_BAND);
        Properties { least_band, ..Properties::new(Role::Movement, self.slice, 0.15 * self.element_type.size() as f32) }
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let (slice, size) = (self.slice, self.element_type.size());
        let positions = task.input(0, 0..self.count);
        let results = task.target.into_bytes();
        match &self.filler {
            Some(element) => repeat(element, results),
            None => results.copy_from_slice((task.inputs)(2).bytes(task.range.clone())),
        }
        let values = (task.inputs)(1).bytes(0..self.count * slice);
        let updates = Updates { positions, values, first_slice: task.range.start / slice, results };
        match (self.operation, self.element_type) {
            (None, _) if size >= 4 => updates.apply(slice * size / 4, |_, update: u32| update),
            (None, _) => updates.apply(slice * size, |_, update: u8| update),
            (Some(BinaryOperation::Add), ElementType::F32) => updates.apply(slice, |a: f32, b| a + b),
            (Some(operation), ElementType::F32) => updates.apply(slice, |a, b| operation.evaluate(a, b)),
            // Narrower integers have been widened.
            (Some(operation), _) => updates.apply(slice, |a, b| combine_integers(operation, a, b)),
        }
        Ok(())
    }
}

/// An axis of a tensor that is taken as a list of equal slices.
#[derive(Clone, Copy)]
pub struct SliceAxis {
    pub size: usize,
    /// The slices from one of its positions to the next.
    pub stride: usize,
}

impl SliceAxis {
    fn position(self, slice: usize) -> usize {
        slice / self.stride % self.size
    }
}

/// Inputs: a tensor of `len` elements, and for each entry of its batch the checked number of timesteps to reverse.
pub struct ReverseSequences {
    pub element_size: usize,
    pub len: usize,
    /// The elements after both axes, which move together.
    pub slice: usize,
    pub time: SliceAxis,
    pub batch: SliceAxis,
}

impl Operation for ReverseSequences {
    fn name(&self) -> String {
        "reversal of sequences".into()
    }

    fn properties(&self) -> Properties {
        Properties::new(Role::Movement, self.slice, 0.1 * self.element_size as f32 + 20.0 / self.slice as f32)
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let (input, lengths) = ((task.inputs)(0).bytes(0..self.len), task.input::<i32>(1, 0..self.batch.size));
        let bytes = self.slice * self.element_size;
        let offsets = same_rows(task.range, self.slice, 1).map(|slice| {
            let (timestep, length) = (self.time.position(slice), lengths[self.batch.position(slice)] as usize);
            let source = if timestep < length { length - 1 - timestep } else { timestep };
            (slice - timestep * self.time.stride + source * self.time.stride) * bytes
        });
        copy_pieces(input, offsets, bytes, task.target.into_bytes(), bytes);
        Ok(())
    }
}

/// Inputs: indices `[outer, inner]` of `i64`, and the two values. The result is `[outer, depth, inner]`.
pub struct OneHot {
    pub depth: usize,
    pub inner: usize,
}

impl Operation for OneHot {
    fn name(&self) -> String {
        "one-hot".into()
    }

    fn properties(&self) -> Properties {
        Properties::new(Role::Movement, self.depth * self.inner, 0.2)
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let Self { depth, inner } = *self;
        let indices = task.input::<i64>(0, same_rows(task.range.clone(), depth * inner, inner));
        let (on, off) = ((task.inputs)(1).bytes(0..1), (task.inputs)(2).bytes(0..1));
        let output = task.target.into_bytes();
        repeat(off, output);
        for (indices, block) in indices.chunks_exact(inner).zip(output.chunks_exact_mut(depth * inner * on.len())) {
            for (column, &index) in indices.iter().enumerate() {
                if (0..depth as i64).contains(&index) {
                    block[(index as usize * inner + column) * on.len()..][..on.len()].copy_from_slice(on);
                }
            }
        }
        Ok(())
    }
}
