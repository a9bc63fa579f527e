//! Depthwise convolutions with one result for each channel, and at least one group of channels.

use std::ops::Range;
use std::sync::Arc;

use ulna_core::BackendError;
use ulna_core::layers::Clamp;

use super::geometry::Geometry;
use super::{Operation, Properties, Role};
use crate::kernels::depthwise::{DepthwiseRow, MOST_ROWS};
use crate::task::Task;
use crate::weights::PackedTaps;
use crate::{ElementType, Kernels, Requantization};

pub struct Depthwise {
    kernels: &'static dyn Kernels,
    /// With the channels of `taps`.
    geometry: Geometry,
    taps: Arc<PackedTaps>,
    element_type: ElementType,
    /// A row of the input's zero point.
    padding: Vec<u8>,
    clamp: Clamp,
    requantization: Requantization,
}

impl Depthwise {
    pub fn float(kernels: &'static dyn Kernels, geometry: Geometry, taps: Arc<PackedTaps>, clamp: Clamp) -> Self {
        let element_type = taps.kernel.element_type;
        assert!(element_type != ElementType::I8);
        let padding = vec![0; geometry.input_row() * element_type.size()];
        let requantization = Requantization::default();
        Self { kernels, geometry, taps, element_type, padding, clamp, requantization }
    }

    pub fn integer(
        kernels: &'static dyn Kernels,
        geometry: Geometry,
        taps: Arc<PackedTaps>,
        input_zero_point: i8,
        requantization: Requantization,
    ) -> Self {
        assert!(taps.kernel.element_type == ElementType::I8);
        let padding = vec![input_zero_point as u8; geometry.input_row()];
        Self { kernels, geometry, taps, element_type: ElementType::I8, padding, clamp: Clamp::NONE, requantization }
    }
}

impl Operation for Depthwise {
    fn name(&self) -> String {
        format!("depthwise {} {}", self.element_type, self.geometry)
    }

    fn properties(&self) -> Properties {
        let geometry = &self.geometry;
        let cycles = (geometry.y.size * geometry.x.size + 6) as f32 / (2 * self.kernels.lanes()) as f32;
        let role = Role::multiply_adds(self.element_type == ElementType::I8);
        Properties { weight_bytes: self.taps.packed.len(), ..Properties::new(role, geometry.output_row(), cycles) }
    }

    fn needs(&self, _: usize, results: Range<usize>) -> Option<Range<usize>> {
        Some(self.geometry.needs(results))
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let geometry = &self.geometry;
        let input = (task.inputs)(0);
        assert!(input.present.element_type() == self.element_type);
        let length = geometry.input_row();
        let outputs = task.target.into_bytes().chunks_exact_mut(geometry.output_row() * self.element_type.size());
        let mut rows = [&self.padding[..]; MOST_ROWS + 3];
        for ((image, y), output) in geometry.rows(task.range).zip(outputs) {
            for (tap, row) in rows[..geometry.y.size].iter_mut().enumerate() {
                let start = geometry.y.tap_inside(y, tap).map(|row| (image * geometry.y.input + row) * length);
                *row = start.map_or(&self.padding, |start| input.bytes(start..start + length));
            }
            let mut row = DepthwiseRow {
                rows: &rows[..geometry.y.size.next_multiple_of(self.taps.kernel.format.rows)],
                padding: &self.padding,
                weights: &self.taps.packed,
                output,
                channels: geometry.channels,
                columns: geometry.x.size,
                stride: geometry.x.stride,
                dilation: geometry.x.dilation,
                left_padding: geometry.x.padding,
                clamp: self.clamp,
                requantization: self.requantization,
            };
            (self.taps.kernel.row)(&mut row);
        }
        Ok(())
    }
}
