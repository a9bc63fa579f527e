//! Functions of rows that have further operands: layer and group normalization, and rotary embedding.

use std::ops::Range;

use smallvec::SmallVec;
use ulna_core::{BackendError, layers};

use super::{Operation, Properties, Role, same_rows};
use crate::Kernels;
use crate::task::Task;

/// Inputs: the rows, their scales and perhaps their biases.
pub struct LayerNormalization {
    pub kernels: &'static dyn Kernels,
    pub layer: layers::LayerNormalization,
    pub length: usize,
    pub has_biases: bool,
}

impl Operation for LayerNormalization {
    fn name(&self) -> String {
        "layer normalization f32".into()
    }

    fn properties(&self) -> Properties {
        Properties::new(Role::Arithmetic, self.length, 0.5)
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        (input == 0).then_some(results)
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let biases = if self.has_biases { task.input(2, 0..self.length) } else { &[] };
        let operands = [task.input(0, task.range.clone()), task.input(1, 0..self.length), biases];
        self.kernels.layer_normalization(&self.layer, operands, task.target.into_slice());
        Ok(())
    }
}

/// Inputs: channels-first images, and a scale and a bias for each channel.
pub struct GroupNormalization {
    pub kernels: &'static dyn Kernels,
    pub layer: layers::GroupNormalization,
    /// The channels of a group, and its elements.
    pub channels: usize,
    pub length: usize,
}

impl Operation for GroupNormalization {
    fn name(&self) -> String {
        "group normalization f32".into()
    }

    fn properties(&self) -> Properties {
        Properties::new(Role::Arithmetic, self.length, 0.5)
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        (input == 0).then_some(results)
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let [images, scales, biases] = [0, 1, 2].map(task.inputs);
        let groups = same_rows(task.range, self.length, 1);
        for (group, results) in groups.zip(task.target.into_slice::<f32>().chunks_exact_mut(self.length)) {
            let own = group % self.layer.groups;
            let channels = same_rows(own..own + 1, 1, self.channels);
            let input = images.get(same_rows(group..group + 1, 1, self.length));
            let operands = [input, scales.get(channels.clone()), biases.get(channels)];
            self.kernels.normalize_group(self.layer.epsilon, operands, results);
        }
        Ok(())
    }
}

/// Inputs: the rows, the cosines and the sines.
pub struct RotaryEmbedding {
    pub kernels: &'static dyn Kernels,
    pub layer: layers::RotaryEmbedding,
    pub length: usize,
    /// The length of a row of cosines.
    pub angles: usize,
    /// For each of the result's other axes, outermost first: its size, and the stride of the angles in rows.
    pub axes: SmallVec<[(usize, isize); 4]>,
}

impl Operation for RotaryEmbedding {
    fn name(&self) -> String {
        "rotary embedding f32".into()
    }

    fn properties(&self) -> Properties {
        Properties::new(Role::Arithmetic, self.length, 0.5)
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        (input == 0).then_some(results)
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let rows = same_rows(task.range, self.length, 1);
        for (row, results) in rows.zip(task.target.into_slice::<f32>().chunks_exact_mut(self.length)) {
            let along = |(at, rest): (usize, usize), &(size, stride): &(usize, isize)| {
                (at + rest % size * stride as usize, rest / size)
            };
            let angles = self.axes.iter().rev().fold((0, row), along).0;
            let operand = |input, row: usize, length| (task.inputs)(input).get(same_rows(row..row + 1, 1, length));
            let (front, rest) = operand(0, row, self.length).split_at(self.layer.turned(self.length));
            let (turned, kept) = results.split_at_mut(front.len());
            let operands = [front, operand(1, angles, self.angles), operand(2, angles, self.angles)];
            if self.layer.interleaved {
                self.kernels.rotate_neighbours(operands, turned);
            } else {
                self.kernels.rotate_halves(operands, turned);
            }
            if !rest.is_empty() {
                kept.copy_from_slice(rest);
            }
        }
        Ok(())
    }
}
