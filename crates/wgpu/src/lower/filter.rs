//! Every layer with weights as one kind of convolution.

use ulna_core::{Layer, NodeView, ToFixed};

use super::window::{Windows, three};

pub struct Filter {
    transposed: bool,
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

impl Filter {
    pub fn of(node: NodeView<'_>) -> Option<Self> {
        let weights = node.input_infos().nth(1)?.shape();
        let taps = || weights[1] * weights[2];
        let channels = || node.input(0).shape().last().copied().unwrap_or(1);
        let plain = |windows: Windows, [inputs, outputs]: [usize; 2], strides| Self {
            transposed: false,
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
        Some(match node.layer() {
            Layer::FullyConnected(layer) => {
                let [outputs, inputs] =
                    if layer.inputs_first { [weights[1], weights[0]] } else { [weights[0], weights[1]] };
                let strides = if layer.inputs_first { [1, 0, outputs] } else { [inputs, 0, 1] };
                plain(Windows::rows(node.input(0).elements() / inputs), [inputs, outputs], strides)
            }
            Layer::Convolution2d(layer) => {
                let windows =
                    Windows::of(node, &weights[1..3], &layer.stride, &layer.dilation, &layer.padding.to_fixed());
                let whole = plain(windows, [channels(), weights[0]], [taps() * weights[3], weights[3], 1]);
                Self { group_inputs: weights[3], group_outputs: weights[0] / (channels() / weights[3]), ..whole }
            }
            Layer::DepthwiseConvolution2d(layer) => {
                let windows =
                    Windows::of(node, &weights[1..3], &layer.stride, &layer.dilation, &layer.padding.to_fixed());
                let whole = plain(windows, [channels(), weights[3]], [1, weights[3], 0]);
                Self { group_inputs: 1, group_outputs: weights[3] / channels(), ..whole }
            }
            Layer::Convolution3d(layer) => {
                let windows =
                    Windows::of(node, &weights[..3], &layer.stride, &layer.dilation, &layer.padding.to_fixed());
                plain(windows, [weights[3], weights[4]], [1, weights[3] * weights[4], weights[4]])
            }
            Layer::TransposeConvolution2d(layer) => {
                let windows = Windows::of(node, &weights[1..3], &[1; 2], &[1; 2], &layer.padding.to_fixed());
                plain(windows, [weights[3], weights[0]], [taps() * weights[3], weights[3], 1])
                    .transposed(three(&layer.stride, 1))
            }
            _ => return None,
        })
    }

    /// What profiles call its kernel.
    pub fn name(&self) -> &'static str {
        match (self.slides(), self.windows.count()) {
            (true, _) if self.transposed => "transposed",
            (true, _) => "convolution",
            (false, 1) => "GEMV",
            (false, _) => "GEMM",
        }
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
        Self { phases, transposed: true, ..self }
    }

    /// Whether any row of the result depends on another row of the input than its own.
    pub fn slides(&self) -> bool {
        let windows = self.windows;
        let aligned = windows.origin == [0; 3] && windows.image == windows.result;
        !(aligned && windows.taps() == 1 && windows.stride == [1; 3] && self.phases == [1; 3])
    }

    /// What decides the places of its weights, which is nothing of the input's size.
    pub fn arrangement(&self) -> Vec<usize> {
        [
            &[self.inputs, self.outputs, self.group_inputs, self.group_outputs][..],
            &self.phases,
            &self.size,
            &self.strides,
        ]
        .concat()
    }

    pub fn phase_count(&self) -> usize {
        self.phases.iter().product()
    }

    /// Which tap of the stored filter a tap of a phase is, if it is one.
    pub fn stored_tap(&self, phase: usize, tap: usize) -> Option<usize> {
        let digits = |index: usize, [_, height, width]: [usize; 3]| {
            [index / (height * width), index / width % height, index % width]
        };
        let first = digits(phase, self.phases);
        let tap = digits(tap, self.windows.filter);
        (0..3).try_fold(0, |index, axis| {
            let at = first[axis] + tap[axis] * self.phases[axis];
            (at < self.size[axis]).then_some(index * self.size[axis] + at)
        })
    }

    /// The positions of all stored weights of an output channel.
    pub fn positions(&self, output: usize) -> impl Iterator<Item = usize> {
        let taps = 0..self.size.iter().product();
        taps.flat_map(move |tap| (0..self.group_inputs).map(move |input| self.position(output, tap, input)))
    }

    /// The first input channel on which an output channel depends.
    pub fn first_input(&self, output: usize) -> usize {
        output / self.group_outputs * self.group_inputs
    }

    /// Where the stored filter has a weight. `input` counts from the group's first channel.
    pub fn position(&self, output: usize, stored_tap: usize, input: usize) -> usize {
        output * self.strides[0] + stored_tap * self.strides[1] + input * self.strides[2]
    }
}
