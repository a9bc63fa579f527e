//! A measure of how long a layer takes, which needs no backend.

use crate::layers::{NormalizationChannel, PaddingMethod};
use crate::{Layer, NodeView, ToFixed};

const UNITS_PER_LAYER: u64 = 500;
const UNITS_PER_TAP: u64 = 4;
const MULTIPLY_ADDS_PER_UNIT: u64 = 512;

impl NodeView<'_> {
    /// The units of work that [`Limits::work`](crate::Limits::work) counts for this layer, without the graphs that it holds.
    ///
    /// Each element that is written is one unit, as are 512 multiply-adds. Each value that a pool or a normalization
    /// looks at, and each pair of boxes that may be compared, is four. Each split on the longest path of a tree is one for
    /// each row. Starting the layer is 500.
    pub fn work(self) -> u64 {
        if !self.is_fixed() {
            return UNITS_PER_LAYER;
        }
        let written: u64 = self.output_infos().map(|info| info.elements() as u64).sum();
        let read = match self.layer() {
            Layer::ArgMinMax(_) | Layer::NonZero(_) | Layer::Reduce(_) | Layer::TopK(_) => {
                self.input(0).elements() as u64
            }
            Layer::Random(_) | Layer::ScatterElements(_) | Layer::ScatterNd(_) => {
                self.input_infos().nth(1).map_or(0, |info| info.elements() as u64)
            }
            _ => 0,
        };
        let gemm = self.multiply_adds() / MULTIPLY_ADDS_PER_UNIT;
        self.taps().saturating_mul(UNITS_PER_TAP).saturating_add(UNITS_PER_LAYER + written + read + gemm)
    }

    /// The work that a few numbers in a descriptor can make as large as they like.
    fn taps(self) -> u64 {
        let windows = |size: &[usize]| {
            let extents = self.layer().layout().unwrap_or_default().read(self.input(0)).to_fixed();
            let area: u64 = size.iter().zip(&extents[1..]).map(|(&size, &extent)| size.min(extent) as u64).product();
            area * self.output(0).elements() as u64
        };
        let pairs = |boxes: usize, kept: usize| boxes as u64 * boxes.min(kept) as u64;
        match self.layer() {
            Layer::Pooling2d(layer) if layer.padding_method == PaddingMethod::IgnoreValue => {
                (layer.size[0] as u64 * layer.size[1] as u64).saturating_mul(self.output(0).elements() as u64)
            }
            Layer::Pooling2d(layer) => windows(&layer.size),
            Layer::Pooling3d(layer) => windows(&layer.size),
            Layer::Normalization(layer) if layer.channel == NormalizationChannel::Across => {
                windows(&[1, 1, layer.size])
            }
            Layer::Normalization(layer) => windows(&[layer.size; 2]),
            Layer::RoiAlign(layer) => {
                let samples = |axis: usize| match layer.samples {
                    0 => self.input(0).shape()[axis + 1].div_ceil(layer.size[axis].max(1)) as u64,
                    samples => samples as u64,
                };
                (samples(0) * samples(1)).saturating_mul(self.output(0).elements() as u64) / UNITS_PER_TAP
            }
            Layer::WeightedGather(_) => {
                self.output(0).elements() as u64 * self.input(1).shape()[1] as u64 / UNITS_PER_TAP
            }
            Layer::TreeEnsemble(layer) => {
                let paths = self.input(0).shape()[0] as u64 * self.input(1).elements() as u64;
                let steps = layer.depth.min(self.input(3).elements()) as u64 + self.input(5).shape()[1] as u64;
                paths.saturating_mul(steps) / UNITS_PER_TAP
            }
            Layer::NonMaxSuppression(layer) => pairs(self.input(1).elements(), layer.max_boxes.get()),
            Layer::DetectionPostProcess(layer) if layer.regular_nms => {
                pairs(self.input(1).shape()[1], layer.detections_per_class).saturating_mul(layer.classes as u64)
            }
            Layer::DetectionPostProcess(layer) => pairs(self.input(1).shape()[1], layer.max_detections),
            _ => 0,
        }
    }
}
