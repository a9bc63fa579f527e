//! How tensors lie on the device.
//!
//! A tensor is rows of channels: its last axis, and all the others as one. Four neighbouring channels of a row are a
//! vec4, and the vec4s of those channels in all rows are a *slice*. Slices follow each other, so threads that take
//! neighbouring rows read neighbouring memory. Lanes past the last channel hold zero.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use ulna_core::{DataType, Tensor, TensorInfo, f16};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layout {
    pub rows: usize,
    pub channels: usize,
    pub data_type: DataType,
}

impl Layout {
    /// With `half`, floats are kept as `f16`.
    pub fn of(info: &TensorInfo, half: bool) -> Self {
        let channels = info.shape().last().copied().unwrap_or(1);
        let data_type = if half && info.data_type() == DataType::F32 { DataType::F16 } else { info.data_type() };
        Self { rows: info.elements() / channels, channels, data_type }
    }

    /// The same elements in rows of another length.
    pub fn with_channels(self, channels: usize) -> Self {
        Self { rows: self.elements() / channels, channels, ..self }
    }

    pub fn elements(self) -> usize {
        self.rows * self.channels
    }

    pub fn slices(self) -> usize {
        self.channels.div_ceil(4)
    }

    pub fn vec4_bytes(self) -> usize {
        4 * self.data_type.size()
    }

    pub fn bytes(self) -> usize {
        (self.slices() * self.rows).saturating_mul(self.vec4_bytes())
    }

    /// Lays a tensor out in [`Self::bytes`] bytes.
    pub fn pack(self, tensor: &Tensor, vec4s: &mut [u8]) {
        let dense = tensor.bytes();
        match (tensor.data_type().size(), self.data_type.size()) {
            (4, 2) => self.scatter(dense, vec4s, f16::from_f32),
            (1, _) => self.scatter(dense, vec4s, |bits: u8| bits),
            (2, _) => self.scatter(dense, vec4s, |bits: u16| bits),
            (4, _) => self.scatter(dense, vec4s, |bits: u32| bits),
            _ => self.scatter(dense, vec4s, |bits: u64| bits),
        }
    }

    /// The inverse of [`Self::pack`].
    pub fn unpack(self, vec4s: &[u8], tensor: &mut Tensor) {
        let (size, dense) = (tensor.data_type().size(), tensor.bytes_mut());
        match (size, self.data_type.size()) {
            (4, 2) => self.collect(vec4s, dense, f16::to_f32),
            (1, _) => self.collect(vec4s, dense, |bits: u8| bits),
            (2, _) => self.collect(vec4s, dense, |bits: u16| bits),
            (4, _) => self.collect(vec4s, dense, |bits: u32| bits),
            _ => self.collect(vec4s, dense, |bits: u64| bits),
        }
    }

    fn scatter<Host: Pod, Device: Pod>(self, dense: &[u8], vec4s: &mut [u8], convert: impl Fn(Host) -> Device) {
        let vec4s = cast_slice_mut::<u8, Device>(vec4s).as_chunks_mut::<4>().0;
        for (row, values) in cast_slice::<u8, Host>(dense).chunks_exact(self.channels).enumerate() {
            for (slice, lanes) in values.chunks(4).enumerate() {
                let lane = |at: usize| lanes.get(at).map_or(Device::zeroed(), |&value| convert(value));
                vec4s[slice * self.rows + row] = std::array::from_fn(lane);
            }
        }
    }

    fn collect<Device: Pod, Host: Pod>(self, vec4s: &[u8], dense: &mut [u8], convert: impl Fn(Device) -> Host) {
        let vec4s = cast_slice::<u8, Device>(vec4s).as_chunks::<4>().0;
        for (row, values) in cast_slice_mut::<u8, Host>(dense).chunks_exact_mut(self.channels).enumerate() {
            for (slice, lanes) in values.chunks_mut(4).enumerate() {
                lanes.iter_mut().zip(vec4s[slice * self.rows + row]).for_each(|(slot, lane)| *slot = convert(lane));
            }
        }
    }
}

/// Bytes that are aligned for every element type.
#[derive(Default)]
pub struct Staging(Vec<u64>);

impl Staging {
    pub fn packed(&mut self, layout: Layout, tensor: &Tensor) -> &[u8] {
        self.0.resize(self.0.len().max(layout.bytes().div_ceil(8)), 0);
        let bytes = &mut cast_slice_mut(&mut self.0)[..layout.bytes()];
        layout.pack(tensor, bytes);
        bytes
    }
}
