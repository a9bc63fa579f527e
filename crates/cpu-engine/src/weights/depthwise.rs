//! Packs depthwise filters in a [`TapFormat`](crate::TapFormat). A filter is small and is read for every pixel, so its biases and scales
//! are packed with it.

use bytemuck::cast_slice_mut;
use ulna_core::{Error, Tensor, f16};

use super::view::{IntegerLayer, Weights};
use crate::kernels::NO_HALVES;
use crate::memory::{Allocator, Block};
use crate::{DepthwiseKernel, Kernels, TapWeights};

/// A filter of shape `[1, height, width, channels]`, and the arithmetic that it is for.
#[derive(Clone, Copy)]
pub enum DepthwiseFilter<'a> {
    /// The input's scale is that of an integer bias.
    Float {
        weights: Weights<'a>,
        bias: Option<&'a Tensor>,
        input_scale: f32,
        is_half: bool,
    },
    Integer(IntegerLayer<'a>),
}

impl DepthwiseFilter<'_> {
    fn kernel(&self, kernels: &dyn Kernels, height: usize) -> DepthwiseKernel {
        match self {
            Self::Float { is_half: true, .. } => kernels.halves().expect(NO_HALVES).depthwise(),
            Self::Float { .. } => kernels.floats().depthwise(),
            Self::Integer(layer) if layer.weight_multiplier() > 1 => {
                kernels.widened_depthwise().expect("lowering admits a scale of 1 only with this kernel")
            }
            Self::Integer(layer) => match kernels.paired_depthwise(height) {
                Some(kernel) if lie_within_127(layer.weights) => kernel,
                _ => kernels.i8_depthwise(layer.weights.params(0).zero_point),
            },
        }
    }
}

/// Whether all 8-bit weights do, less their common zero point.
fn lie_within_127(weights: Weights<'_>) -> bool {
    let (zero_point, mut row) = (weights.params(0).zero_point, vec![0; weights.k()]);
    (0..weights.rows).all(|index| {
        weights.read_i8(index, 0, &mut row);
        row.iter().all(|&weight| (i32::from(weight) - zero_point).abs() <= 127)
    })
}

pub struct PackedTaps {
    pub kernel: DepthwiseKernel,
    /// The filter's channels, or one whole group if that is more. Those beyond the filter's give nothing of use.
    pub channels: usize,
    height: usize,
    width: usize,
    pub packed: Block,
}

/// One channel's parameters, in the types of its format.
enum Channel<'a> {
    Float { bias: f32, taps: &'a [f32] },
    Integer { bias: i32, scale: i32, taps: &'a [i16], zero_point: i16 },
}

impl PackedTaps {
    /// A filter of one row or column may be given either way round.
    pub(super) fn pack(
        kernels: &dyn Kernels,
        allocator: &mut Allocator,
        filter: DepthwiseFilter<'_>,
        [height, width]: [usize; 2],
    ) -> Result<Self, Error> {
        let (DepthwiseFilter::Float { weights, .. } | DepthwiseFilter::Integer(IntegerLayer { weights, .. })) = filter;
        assert_eq!(height * width, weights.k());
        let kernel @ DepthwiseKernel { format, .. } = filter.kernel(kernels, height);
        let channels = weights.rows.max(format.channels);
        let packed = allocator.take(channels.div_ceil(format.channels) * format.group_bytes(height, width))?;
        let mut this = Self { kernel, channels, height, width, packed };
        match filter {
            DepthwiseFilter::Float { bias, input_scale, .. } => {
                let mut taps = vec![0.0; weights.k()];
                for (channel, bias) in weights.float_biases(bias, input_scale).into_iter().enumerate() {
                    weights.read_f32(channel, 0, &mut taps);
                    this.write(channel, &Channel::Float { bias, taps: &taps });
                }
            }
            DepthwiseFilter::Integer(layer) => this.write_integers(kernels, &layer),
        }
        Ok(this)
    }

    fn write_integers(&mut self, kernels: &dyn Kernels, layer: &IntegerLayer<'_>) {
        let (k, multiplier) = (layer.weights.k(), layer.weight_multiplier());
        let (mut stored, mut centred, mut scaled) = (vec![0; k], vec![0; k], vec![0.0; k]);
        for (channel, bias) in layer.biases().into_iter().enumerate() {
            layer.weights.read_i8(channel, 0, &mut stored);
            let scale = layer.scale(channel) / multiplier as f64;
            let zero_point = layer.weights.params(channel).zero_point;
            for tap in 0..k {
                centred[tap] = (i16::from(stored[tap]) - zero_point as i16) * multiplier as i16;
                scaled[tap] = (f64::from(centred[tap]) * scale) as f32;
            }
            let sum: i64 = centred.iter().copied().map(i64::from).sum();
            let bias = (bias * multiplier).wrapping_sub(i64::from(layer.input.zero_point) * sum) as i32;
            let parameters = match self.kernel.format.weights {
                TapWeights::F32 => Channel::Float { bias: (f64::from(bias) * scale) as f32, taps: &scaled },
                _ => Channel::Integer {
                    bias,
                    scale: kernels.encoded_scale(scale),
                    taps: &centred,
                    zero_point: zero_point as i16,
                },
            };
            self.write(channel, &parameters);
        }
    }

    fn write(&mut self, channel: usize, parameters: &Channel<'_>) {
        let Self { kernel: DepthwiseKernel { format, .. }, channels, height, width, .. } = *self;
        // The last group ends with the last channel, and so may repeat some of the group before it.
        let last = channels.div_ceil(format.channels) - 1;
        let last_start = channels - format.channels;
        let own = Some((channel / format.channels, channel % format.channels)).filter(|&(group, _)| group < last);
        for (group, lane) in own.into_iter().chain(channel.checked_sub(last_start).map(|lane| (last, lane))) {
            let bytes = format.group_bytes(height, width);
            let (header, body) = self.packed[group * bytes..][..bytes].split_at_mut(format.header_bytes());
            match *parameters {
                Channel::Float { bias, .. } if format.weights == TapWeights::F16 => {
                    cast_slice_mut(header)[lane] = f16::from_f32(bias)
                }
                Channel::Float { bias, .. } => cast_slice_mut(header)[lane] = bias,
                Channel::Integer { bias, scale, .. } => {
                    let header = cast_slice_mut(header);
                    (header[lane], header[format.channels + lane]) = (bias, scale);
                }
            }
            for (row, column) in (0..height * width).map(|tap| (tap / width, tap % width)) {
                let (tap, member) = (row * width + column, row % format.rows);
                let slots =
                    &mut body[(row / format.rows * width + column) * format.tap_bytes()..][..format.tap_bytes()];
                let at = lane * format.rows + member;
                match (parameters, format.weights) {
                    (Channel::Float { taps, .. }, TapWeights::F16) => {
                        cast_slice_mut(slots)[at] = f16::from_f32(taps[tap])
                    }
                    (Channel::Float { taps, .. }, _) => cast_slice_mut(slots)[at] = taps[tap],
                    (Channel::Integer { taps, .. }, TapWeights::I16) => cast_slice_mut(slots)[at] = taps[tap],
                    (Channel::Integer { taps, .. }, TapWeights::PlanarI8) => {
                        slots[member * format.channels + lane] = taps[tap] as u8
                    }
                    (Channel::Integer { taps, zero_point, .. }, weights) => {
                        slots[4 * lane + member] = (taps[tap] + zero_point) as u8;
                        if weights == TapWeights::OffsetI8 {
                            slots[4 * (format.channels + lane % 4) + member] = -zero_point as u8;
                        }
                    }
                }
            }
        }
    }
}
