//! Two operands that broadcast.
//!
//! The kernels know only slices of equal length. An operand that is stretched is written out for one chunk of results
//! at a time, and not again while it repeats: a vector of channels is written out once.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;
use ulna_core::{BackendError, Shape};

use super::{Operation, Plan, Scratch, Task};

const CHUNK: usize = 1024;

/// An axis of the result, with each operand's stride along it.
#[derive(Clone, Copy, Debug)]
struct Axis {
    size: usize,
    strides: [usize; 2],
}

pub struct Binary<T, F> {
    name: &'static str,
    /// At least two, innermost first. Neighbours that are walked alike are merged.
    axes: Vec<Axis>,
    /// Whether each operand has the result's shape.
    whole: [bool; 2],
    function: F,
    element: PhantomData<fn(T)>,
}

impl<T: Pod, F: Fn(&[T], &[T], &mut [T]) + Send + Sync> Binary<T, F> {
    pub fn new(name: &'static str, operands: [Shape; 2], result: Shape, function: F) -> Self {
        let (mut axes, mut walked) = (Vec::<Axis>::new(), [1; 2]);
        for (back, &size) in result.iter().rev().enumerate().filter(|&(_, &size)| size > 1) {
            let present = operands.map(|shape| shape.iter().rev().nth(back) == Some(&size));
            let strides = [0, 1].map(|operand| if present[operand] { walked[operand] } else { 0 });
            walked = [0, 1].map(|operand| walked[operand] * if present[operand] { size } else { 1 });
            match axes.last_mut() {
                Some(inner) if inner.strides.map(|stride| stride * inner.size) == strides => inner.size *= size,
                _ => axes.push(Axis { size, strides }),
            }
        }
        axes.resize(axes.len().max(2), Axis { size: 1, strides: [0; 2] });
        Self {
            name,
            axes,
            whole: operands.map(|shape| shape.elements() == result.elements()),
            function,
            element: PhantomData,
        }
    }

    fn position(&self, operand: usize, mut result: usize) -> usize {
        let mut position = 0;
        for axis in &self.axes {
            position += result % axis.size * axis.strides[operand];
            result /= axis.size;
        }
        position
    }
}

impl<T: Pod, F: Fn(&[T], &[T], &mut [T]) + Send + Sync> Operation for Binary<T, F> {
    fn plan(&self) -> Plan {
        let grain = if self.axes[0].size <= CHUNK { self.axes[0].size } else { 1 };
        Plan { scratch_bytes: Scratch::bytes_for([2 * CHUNK * size_of::<T>(); 2]), ..Plan::new(self.name, grain, 0.4) }
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        self.whole[input].then_some(results)
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        let sources = [(task.inputs)(0), (task.inputs)(1)];
        let Range { start, end } = task.range;
        let output = task.target.into_slice::<T>();
        if self.whole == [true; 2] {
            (self.function)(sources[0].get(start..end), sources[1].get(start..end), output);
            return Ok(());
        }
        let (inner, outer) = (self.axes[0], self.axes[1]);
        let mut stretched: [&mut [T]; 2] = [task.scratch.take(2 * CHUNK), task.scratch.take(2 * CHUNK)];
        // The position and the length of what each of those holds.
        let mut held = [(0, 0); 2];
        let mut at = start;
        while at < end {
            let (rows, length) = if inner.size > CHUNK {
                (1, (inner.size - at % inner.size).min(end - at).min(2 * CHUNK))
            } else {
                let rows_left = (outer.size - at / inner.size % outer.size).min((end - at) / inner.size);
                (CHUNK.div_ceil(inner.size).min(rows_left), inner.size)
            };
            let (count, mut operands) = (rows * length, [&[][..]; 2]);
            for (operand, buffer) in stretched.iter_mut().enumerate() {
                let (source, position) = (sources[operand], self.position(operand, at));
                let (along, across) = (inner.strides[operand], outer.strides[operand]);
                if self.whole[operand] || along == 1 && (rows == 1 || across == length) {
                    operands[operand] = source.get(position..position + count);
                    continue;
                }
                if held[operand].0 != position || held[operand].1 < count {
                    held[operand] = (position, count);
                    let values = source.get::<T>(position..position + (rows - 1) * across + (length - 1) * along + 1);
                    for (row, copy) in buffer[..count].chunks_exact_mut(length).enumerate() {
                        if along == 0 {
                            copy.fill(values[row * across])
                        } else {
                            copy.copy_from_slice(&values[row * across..][..length])
                        }
                    }
                }
                operands[operand] = &buffer[..count];
            }
            (self.function)(operands[0], operands[1], &mut output[at - start..][..count]);
            at += count;
        }
        Ok(())
    }
}
