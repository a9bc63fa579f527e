//! Every layer with weights as one kind of convolution, and the order in which its kernel reads the weights.

use ulna_core::{Layer, NodeView};

use super::window::{Windows, three};
use crate::tuning::Tuning;

pub struct Filter {
    pub name: &'static str,
    pub windows: Windows,
    /// The strides of a transposed convolution, and where its first phase's first result lies.
    pub phases: [usize; 3],
    pub shift: [isize; 3],
    pub inputs: usize,
    pub outputs: usize,
    pub group_inputs: usize,
    pub group_outputs: usize,
    /// The filter's extent as it is stored, and the distances there between outputs, between taps and between inputs.
    size: [usize; 3],
    strides: [usize; 3],
}

/// How a [`Filter`] is cut up for the threads.
pub struct Blocking {
    pub pixels: usize,
    /// The slices of results in a block, and the blocks of one phase.
    pub slices: usize,
    pub blocks: usize,
    /// The slices of the input that a block reads.
    pub depth: usize,
}

impl Filter {
    pub fn of(node: NodeView<'_>) -> Option<Self> {
        let weights = node.input_infos().nth(1)?.shape();
        let (taps, channels) = (|| weights[1] * weights[2], || node.input(0).shape().last().copied().unwrap_or(1));
        let plain = |name, windows: Windows, [inputs, outputs]: [usize; 2], strides| Self {
            name,
            windows,
            phases: [1; 3],
            shift: [0; 3],
            inputs,
            outputs,
            group_inputs: inputs,
            group_outputs: outputs,
            size: windows.filter,
            strides,
        };
        let mut filter = match node.layer() {
            Layer::FullyConnected(layer) => {
                let [outputs, inputs] =
                    if layer.inputs_first { [weights[1], weights[0]] } else { [weights[0], weights[1]] };
                let strides = if layer.inputs_first { [1, 0, outputs] } else { [inputs, 0, 1] };
                plain("dense", Windows::rows(node.input(0).elements() / inputs), [inputs, outputs], strides)
            }
            Layer::Convolution2d(layer) => {
                let windows = Windows::of(node, &weights[1..3], &layer.stride, &layer.dilation, &layer.padding);
                let whole =
                    plain("convolution", windows, [channels(), weights[0]], [taps() * weights[3], weights[3], 1]);
                Self { group_inputs: weights[3], group_outputs: weights[0] / (channels() / weights[3]), ..whole }
            }
            Layer::DepthwiseConvolution2d(layer) => {
                let windows = Windows::of(node, &weights[1..3], &layer.stride, &layer.dilation, &layer.padding);
                let whole = plain("convolution", windows, [channels(), weights[3]], [1, weights[3], 0]);
                Self { group_inputs: 1, group_outputs: weights[3] / channels(), ..whole }
            }
            Layer::Convolution3d(layer) => {
                let windows = Windows::of(node, &weights[..3], &layer.stride, &layer.dilation, &layer.padding);
                plain("convolution", windows, [weights[3], weights[4]], [1, weights[3] * weights[4], weights[4]])
            }
            Layer::TransposeConvolution2d(layer) => {
                let windows = Windows::of(node, &weights[1..3], &[1; 2], &[1; 2], &layer.padding);
                plain("transposed", windows, [weights[3], weights[0]], [taps() * weights[3], weights[3], 1])
                    .transposed(three(&layer.stride, 1))
            }
            _ => return None,
        };
        if filter.name == "convolution" && !filter.slides() {
            filter.name = "pointwise";
        }
        Some(filter)
    }

    /// The results `phases` apart use the same taps, which lie `phases` apart too, on neighbouring input pixels.
    fn transposed(mut self, phases: [usize; 3]) -> Self {
        let windows = &mut self.windows;
        for (axis, &stride) in phases.iter().enumerate() {
            let cut = windows.origin[axis].unsigned_abs();
            windows.origin[axis] = (cut / stride) as isize;
            windows.dilation[axis] = -1;
            windows.filter[axis] = windows.filter[axis].div_ceil(stride);
            windows.positions[axis] = (windows.result[axis] + cut % stride).div_ceil(stride);
            self.shift[axis] = -((cut % stride) as isize);
        }
        Self { phases, ..self }
    }

    /// Whether any row of the result depends on another row of the input than its own.
    pub fn slides(&self) -> bool {
        let windows = self.windows;
        let aligned = windows.origin == [0; 3] && windows.image == windows.result;
        !(aligned && windows.taps() == 1 && windows.stride == [1; 3] && self.phases == [1; 3])
    }

    pub fn phase_count(&self) -> usize {
        self.phases.iter().product()
    }

    pub fn blocking(&self, tuning: Tuning) -> Blocking {
        let (items, all_slices) = (self.windows.count(), self.outputs.div_ceil(4));
        let threads = (items * all_slices).saturating_mul(self.phase_count());
        let tile = tuning.tile(items, threads);
        let slices = if self.group_outputs == self.outputs {
            all_slices.div_ceil(all_slices.div_ceil(tile.slices))
        } else {
            // A block that spans groups multiplies by zeros.
            (1..=tile.slices).rfind(|slices| self.group_outputs.is_multiple_of(4 * slices)).unwrap_or(1)
        };
        let blocks = all_slices.div_ceil(slices);
        let span = |block: usize| {
            let last_group = (((block + 1) * slices * 4).min(self.outputs) - 1) / self.group_outputs;
            ((last_group + 1) * self.group_inputs).div_ceil(4) - self.first_slice(block * slices)
        };
        Blocking { pixels: tile.pixels, slices, blocks, depth: (0..blocks).map(span).max().unwrap_or(1) }
    }

    /// The first slice of the input on which a slice of results depends.
    fn first_slice(&self, output_slice: usize) -> usize {
        output_slice * 4 / self.group_outputs * self.group_inputs / 4
    }

    /// How many weights [`Self::arrange`] gives.
    pub fn arranged_count(&self, blocking: &Blocking) -> usize {
        let factors = [self.phase_count(), blocking.blocks, self.windows.taps(), blocking.depth, blocking.slices];
        factors.into_iter().fold(16, usize::saturating_mul)
    }

    /// Calls `visit(phase, output, position)` for each weight in the kernel's order: by phase, block, tap, depth and
    /// slice, in squares of four inputs by four outputs. Where the filter has no weight there is no position.
    pub fn arrange(
        &self,
        blocking: &Blocking,
        inputs_innermost: bool,
        mut visit: impl FnMut(usize, usize, Option<usize>),
    ) {
        let digits = |index: usize, [_, height, width]: [usize; 3]| {
            [index / (height * width), index / width % height, index % width]
        };
        let [output_stride, tap_stride, input_stride] = self.strides;
        for (phase, block) in
            (0..self.phase_count() * blocking.blocks).map(|at| (at / blocking.blocks, at % blocking.blocks))
        {
            let first_output = block * blocking.slices;
            let first_input = self.first_slice(first_output).min(self.inputs.div_ceil(4) - blocking.depth);
            let group_start =
                |output: usize| (output < self.outputs).then(|| output / self.group_outputs * self.group_inputs);
            let group_starts: Vec<_> =
                (first_output * 4..(first_output + blocking.slices) * 4).map(group_start).collect();
            for tap in 0..self.windows.taps() {
                let (tap, start) = (digits(tap, self.windows.filter), digits(phase, self.phases));
                let stored_tap = (0..3).try_fold(0, |index, axis| {
                    let at = start[axis] + tap[axis] * self.phases[axis];
                    (at < self.size[axis]).then_some(index * self.size[axis] + at)
                });
                for depth in first_input..first_input + blocking.depth {
                    for at in 0..16 * blocking.slices {
                        let (input_lane, output_lane) =
                            if inputs_innermost { (at % 4, at / 4 % 4) } else { (at / 4 % 4, at % 4) };
                        let in_block = at / 16 * 4 + output_lane;
                        let output = first_output * 4 + in_block;
                        let input =
                            group_starts[in_block].and_then(|start| (depth * 4 + input_lane).checked_sub(start));
                        let found = stored_tap.zip(input.filter(|&input| input < self.group_inputs));
                        visit(
                            phase,
                            output,
                            found.map(|(tap, input)| output * output_stride + tap * tap_stride + input * input_stride),
                        );
                    }
                }
            }
        }
    }
}
