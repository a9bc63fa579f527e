//! Element-wise functions of operands that broadcast.
//!
//! The kernels know only slices of equal length. An operand that is stretched is written out for one chunk of results
//! at a time, and not again while it repeats: a vector of channels is written out once. Some functions
//! also take a single value for a long row.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use smallvec::{SmallVec, smallvec};
use ulna_core::{BackendError, Shape};

use super::{Operation, Properties, Role};
use crate::Kernels;
use crate::element::{ElementType, Scalar};
use crate::kernels::expression::{MOST_OPERANDS, Term};
use crate::kernels::movement::copy_evenly;
use crate::task::{Scratch, Task};

/// The results for which stretched operands are written out at one time: a small share of the first-level cache.
const CHUNK: usize = 1024;

/// Computes the bytes of some results from the bytes of as many elements of each operand.
type ByteFunction = Box<dyn Fn([&[u8]; MOST_OPERANDS], &mut [u8]) + Send + Sync>;

/// An element-wise function, with its types.
pub struct SliceFunction {
    name: &'static str,
    inputs: SmallVec<[ElementType; MOST_OPERANDS]>,
    pub output: ElementType,
    run: ByteFunction,
    /// Whether an operand may be one element that stands for all.
    takes_single_values: bool,
}

impl SliceFunction {
    /// A function of two operands of one type.
    pub fn binary<I: Scalar, O: Scalar>(
        name: &'static str,
        function: impl Fn(&[I], &[I], &mut [O]) + Send + Sync + 'static,
    ) -> Self {
        let run: ByteFunction =
            Box::new(move |[a, b, ..], output| function(cast_slice(a), cast_slice(b), cast_slice_mut(output)));
        Self { name, inputs: smallvec![I::TYPE; 2], output: O::TYPE, run, takes_single_values: false }
    }

    /// Says whether the function also takes one element in the place of a slice.
    pub fn taking_single_values(self, takes_single_values: bool) -> Self {
        Self { takes_single_values, ..self }
    }

    /// Chooses between its second and third operand by the first.
    pub fn select(kernels: &'static dyn Kernels, output: ElementType) -> Self {
        let run: ByteFunction = Box::new(move |[a, b, c, ..], output| kernels.select([a, b, c], output));
        Self {
            name: "selection",
            inputs: smallvec![ElementType::U8, output, output],
            output,
            run,
            takes_single_values: false,
        }
    }

    /// Applies terms to the first of `count` operands of `f32`.
    pub fn expression(kernels: &'static dyn Kernels, terms: Vec<Term>, count: usize) -> Self {
        let run: ByteFunction = Box::new(move |bytes, output| {
            let operands = std::array::from_fn(|operand| cast_slice(bytes[operand.min(count - 1)]));
            kernels.expression(&terms, operands, cast_slice_mut(output));
        });
        Self {
            name: "expression",
            inputs: smallvec![ElementType::F32; count],
            output: ElementType::F32,
            run,
            takes_single_values: true,
        }
    }
}

/// An axis of the result, with each operand's stride along it.
#[derive(Clone, Copy, Debug)]
struct Axis {
    size: usize,
    strides: [usize; MOST_OPERANDS],
}

struct Input {
    element_size: usize,
    /// Whether it has the result's shape.
    whole: bool,
}

pub struct Broadcast {
    kernels: &'static dyn Kernels,
    /// At least two, innermost first. Neighbours that are walked alike are merged.
    axes: SmallVec<[Axis; 3]>,
    inputs: SmallVec<[Input; MOST_OPERANDS]>,
    function: SliceFunction,
}

impl Broadcast {
    /// Each operand has a shape and a type.
    pub fn new(
        kernels: &'static dyn Kernels,
        operands: &[(Shape, ElementType)],
        result: Shape,
        function: SliceFunction,
    ) -> Self {
        assert!(operands.iter().map(|operand| &operand.1).eq(&function.inputs), "the function takes other types");
        let (mut axes, mut walked) = (SmallVec::<[Axis; 3]>::new(), [1; MOST_OPERANDS]);
        for (back, &size) in result.iter().rev().enumerate().filter(|&(_, &size)| size > 1) {
            let mut strides = [0; MOST_OPERANDS];
            for (operand, (shape, _)) in operands.iter().enumerate() {
                if shape.iter().rev().nth(back) == Some(&size) {
                    strides[operand] = walked[operand];
                    walked[operand] *= size;
                }
            }
            match axes.last_mut() {
                Some(inner) if inner.strides.map(|stride| stride * inner.size) == strides => inner.size *= size,
                _ => axes.push(Axis { size, strides }),
            }
        }
        axes.resize(axes.len().max(2), Axis { size: 1, strides: [0; MOST_OPERANDS] });
        let input = |&(shape, element_type): &(Shape, ElementType)| Input {
            element_size: element_type.size(),
            whole: shape.elements() == result.elements(),
        };
        Self { kernels, axes, inputs: operands.iter().map(input).collect(), function }
    }

    fn position(&self, operand: usize, mut result: usize) -> usize {
        let mut position = 0;
        for axis in &self.axes {
            if result == 0 {
                break;
            }
            position += result % axis.size * axis.strides[operand];
            result /= axis.size;
        }
        position
    }

    /// Whether rows are computed one at a time, since an operand is constant along each and need not be written out.
    fn passes_single_values(&self) -> bool {
        const LEAST_ROW: usize = 256;
        let Axis { size, strides } = &self.axes[0];
        self.function.takes_single_values && *size >= LEAST_ROW && strides[..self.inputs.len()].contains(&0)
    }

    /// Whether it passes such values, and there are several rows.
    pub fn has_value_per_row(&self) -> bool {
        self.passes_single_values() && self.axes[1].size > 1
    }

    /// The rows, and their length, of the chunk that begins at the first of some results.
    fn chunk(&self, results: Range<usize>) -> [usize; 2] {
        let (inner, outer) = (self.axes[0].size, self.axes[1].size);
        if self.passes_single_values() {
            [1, (inner - results.start % inner).min(results.len())]
        } else if inner > CHUNK {
            [1, (inner - results.start % inner).min(results.len()).min(2 * CHUNK)]
        } else {
            [CHUNK.div_ceil(inner).min(outer - results.start / inner % outer).min(results.len() / inner), inner]
        }
    }
}

impl Input {
    fn scratch_bytes(&self) -> usize {
        if self.whole { 0 } else { 2 * CHUNK * self.element_size }
    }

    /// Writes out rows of values that lie `along` and `across` elements apart. The former is 0 or 1.
    fn stretch(
        &self,
        kernels: &dyn Kernels,
        values: &[u8],
        [along, across]: [usize; 2],
        [rows, length]: [usize; 2],
        copy: &mut [u8],
    ) {
        let (stride, bytes) = (across * self.element_size, length * self.element_size);
        match self.element_size {
            _ if along == 1 => copy_evenly(values, 0, (rows, stride as isize), bytes, copy, bytes),
            size => kernels.fill_rows(size, values, across, length, copy),
        }
    }
}

impl Operation for Broadcast {
    fn name(&self) -> String {
        format!("{} {}", self.function.name, self.function.inputs[self.function.inputs.len() - 1])
    }

    fn properties(&self) -> Properties {
        let grain = if self.axes[0].size <= CHUNK { self.axes[0].size } else { 1 };
        let scratch_bytes = Scratch::bytes_for(self.inputs.iter().map(Input::scratch_bytes));
        Properties { scratch_bytes, ..Properties::new(Role::Arithmetic, grain, 0.4) }
    }

    fn needs(&self, input: usize, results: Range<usize>) -> Option<Range<usize>> {
        self.inputs[input].whole.then_some(results)
    }

    fn run(&self, mut task: Task<'_>) -> Result<(), BackendError> {
        if self.inputs.iter().all(|input| input.whole) {
            let mut operands = [&[][..]; MOST_OPERANDS];
            (0..self.inputs.len()).for_each(|input| operands[input] = (task.inputs)(input).bytes(task.range.clone()));
            (self.function.run)(operands, task.target.into_bytes());
            return Ok(());
        }
        let mut stretched: [&mut [u8]; MOST_OPERANDS] = Default::default();
        for (buffer, input) in stretched.iter_mut().zip(&self.inputs).filter(|(_, input)| !input.whole) {
            *buffer = task.scratch.take(input.scratch_bytes());
        }
        // The position and the length of what each of those holds.
        let mut held = [(0, 0); MOST_OPERANDS];
        let Range { start, end } = task.range;
        let output = task.target.into_bytes();
        let result_size = self.function.output.size();
        let mut at = start;
        while at < end {
            let [rows, length] = self.chunk(at..end);
            let (count, mut operands) = (rows * length, [&[][..]; MOST_OPERANDS]);
            for (operand, (buffer, input)) in stretched.iter_mut().zip(&self.inputs).enumerate() {
                let position = if input.whole { at } else { self.position(operand, at) };
                let read = |len| (task.inputs)(operand).bytes(position..position + len);
                let [along, across] = [0, 1].map(|axis| self.axes[axis].strides[operand]);
                if input.whole || along == 1 && (rows == 1 || across == length) {
                    operands[operand] = read(count);
                    continue;
                }
                if self.passes_single_values() {
                    operands[operand] = read(1);
                    continue;
                }
                let copy = &mut buffer[..count * input.element_size];
                if held[operand].0 != position || held[operand].1 < count {
                    held[operand] = (position, count);
                    let values = read((rows - 1) * across + (length - 1) * along + 1);
                    input.stretch(self.kernels, values, [along, across], [rows, length], copy);
                }
                operands[operand] = copy;
            }
            (self.function.run)(operands, &mut output[(at - start) * result_size..][..count * result_size]);
            at += count;
        }
        Ok(())
    }
}
