//! Depthwise convolutions with one result for each channel, and at least one group of channels.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use ulna_core::layers::Clamp;
use ulna_core::{BackendError, Error};

use super::geometry::Geometry;
use super::weights::{Quantized, Weights};
use super::{Operation, Plan, Task};
use crate::kernels::depthwise::{DepthwiseRow, MOST_ROWS};
use crate::kernels::taps::TapKind;
use crate::memory::{Allocator, Block};
use crate::{Kernels, Narrowing, TapFormat};

pub struct Depthwise {
    kernels: &'static dyn Kernels,
    geometry: Geometry,
    kind: TapKind,
    format: TapFormat,
    packed: Block,
    padding: Vec<u8>,
    clamp: Clamp,
    narrowing: Narrowing,
}

/// One channel's parameters, in the types of a [`TapFormat`].
enum Channel<'a> {
    Float { bias: f32, taps: &'a [f32] },
    Integer { bias: i32, scale: i32, taps: &'a [i16] },
}

impl Depthwise {
    /// The geometry may have more channels than there are weights; the others give nothing of use.
    pub fn float(
        kernels: &'static dyn Kernels,
        allocator: &mut Allocator,
        geometry: Geometry,
        weights: Weights<'_>,
        biases: &[f32],
        clamp: Clamp,
    ) -> Result<Self, Error> {
        let mut this = Self { clamp, ..Self::new(kernels, allocator, geometry, TapKind::Float)? };
        let mut taps = vec![0.0; weights.depth()];
        for (channel, &bias) in biases.iter().enumerate() {
            weights.reals(channel, &mut taps);
            this.pack(channel, &Channel::Float { bias, taps: &taps });
        }
        Ok(this)
    }

    pub fn kind(integer: Option<&Quantized<'_>>) -> TapKind {
        integer.map_or(TapKind::Float, |layer| {
            if layer.weights.grid(0).zero_point == 0 { TapKind::Integer } else { TapKind::Offset }
        })
    }

    pub fn integer(
        kernels: &'static dyn Kernels,
        allocator: &mut Allocator,
        geometry: Geometry,
        layer: &Quantized<'_>,
    ) -> Result<Self, Error> {
        let mut this =
            Self { narrowing: layer.narrowing, ..Self::new(kernels, allocator, geometry, Self::kind(Some(layer)))? };
        this.padding.fill(layer.input.zero_point as u8);
        let depth = layer.weights.depth();
        let mut stored = vec![0; depth];
        let mut centred = vec![0; depth];
        let mut scaled = vec![0.0; depth];
        for channel in 0..layer.weights.rows {
            layer.weights.integers(channel, &mut stored);
            let bias = layer.bias(channel, &stored);
            let scale = layer.scale(channel);
            let zero_point = layer.weights.grid(channel).zero_point;
            for tap in 0..depth {
                centred[tap] = i16::from(stored[tap]) - zero_point as i16;
                scaled[tap] = (f64::from(centred[tap]) * scale) as f32;
            }
            let parameters = match this.format.weight_size {
                4 => Channel::Float { bias: (f64::from(bias) * scale) as f32, taps: &scaled },
                _ => Channel::Integer { bias, scale: kernels.encoded_scale(scale), taps: &centred },
            };
            this.pack(channel, &parameters);
        }
        Ok(this)
    }

    fn new(
        kernels: &'static dyn Kernels,
        allocator: &mut Allocator,
        geometry: Geometry,
        kind: TapKind,
    ) -> Result<Self, Error> {
        let format = kernels.tap_format(kind);
        let packed = allocator
            .take(geometry.channels.div_ceil(format.channels) * format.group_bytes(geometry.y.size, geometry.x.size))?;
        let padding = vec![0; geometry.input_row() * if kind == TapKind::Float { 4 } else { 1 }];
        Ok(Self {
            kernels,
            geometry,
            kind,
            format,
            packed,
            padding,
            clamp: Clamp::NONE,
            narrowing: Narrowing::default(),
        })
    }

    fn pack(&mut self, channel: usize, parameters: &Channel<'_>) {
        let Geometry { y, x, channels, .. } = self.geometry;
        let format = self.format;
        // The last group ends with the last channel, and so may repeat some of the group before it.
        let last = channels.div_ceil(format.channels) - 1;
        let last_start = channels - format.channels;
        let own = Some((channel / format.channels, channel % format.channels)).filter(|&(group, _)| group < last);
        for (group, lane) in own.into_iter().chain(channel.checked_sub(last_start).map(|lane| (last, lane))) {
            let bytes = format.group_bytes(y.size, x.size);
            let (header, body) = self.packed[group * bytes..][..bytes].split_at_mut(format.header_bytes());
            match *parameters {
                Channel::Float { bias, .. } => cast_slice_mut(header)[lane] = bias,
                Channel::Integer { bias, scale, .. } => {
                    let header = cast_slice_mut(header);
                    (header[lane], header[format.channels + lane]) = (bias, scale);
                }
            }
            for row in 0..y.size {
                let first = (row / format.rows * x.size * format.channels + lane) * format.rows + row % format.rows;
                for column in 0..x.size {
                    let at = first + column * format.channels * format.rows;
                    let tap = row * x.size + column;
                    match *parameters {
                        Channel::Float { taps, .. } => cast_slice_mut(body)[at] = taps[tap],
                        Channel::Integer { taps, .. } if format.weight_size == 2 => {
                            cast_slice_mut(body)[at] = taps[tap]
                        }
                        Channel::Integer { taps, .. } => body[at] = taps[tap] as u8,
                    }
                }
            }
        }
    }
}

impl Operation for Depthwise {
    fn plan(&self) -> Plan {
        let geometry = &self.geometry;
        let kind = if self.kind == TapKind::Float { "f32" } else { "i8" };
        let cycles = (geometry.y.size * geometry.x.size + 6) as f32 / (2 * self.kernels.lanes()) as f32;
        Plan {
            weight_bytes: self.packed.len(),
            ..Plan::new(format!("depthwise {kind} {geometry}"), geometry.output_row(), cycles)
        }
    }

    fn needs(&self, _: usize, results: Range<usize>) -> Option<Range<usize>> {
        Some(self.geometry.needs(results))
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let geometry = &self.geometry;
        let input = (task.inputs)(0);
        let row_bytes = self.padding.len();
        let outputs = task.target.into_slice::<u8>().chunks_exact_mut(row_bytes / geometry.x.input * geometry.x.output);
        let mut rows = [&self.padding[..]; MOST_ROWS];
        for ((image, y), output) in geometry.rows(task.range).zip(outputs) {
            for (tap, row) in rows[..geometry.y.size].iter_mut().enumerate() {
                let start = geometry.y.tap_inside(y, tap).map(|row| (image * geometry.y.input + row) * row_bytes);
                *row = start.map_or(&self.padding, |start| input.get(start..start + row_bytes));
            }
            let mut row = DepthwiseRow {
                rows: &rows[..geometry.y.size.next_multiple_of(self.format.rows)],
                padding: &self.padding,
                weights: &self.packed,
                output,
                channels: geometry.channels,
                columns: geometry.x.size,
                stride: geometry.x.stride,
                dilation: geometry.x.dilation,
                left_padding: geometry.x.padding,
                clamp: self.clamp,
                narrowing: self.narrowing,
            };
            self.kernels.depthwise(self.kind, &mut row);
        }
        Ok(())
    }
}
