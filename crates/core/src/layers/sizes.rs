//! Layers between dynamic dimensions and tensors, and the fields of other layers that may hold such a dimension.

use super::operands::{indices, info};
use super::*;
use crate::{DataType, Dims, Shape, Size};

/// The most numbers that pass between a tensor and sizes at once.
const MOST_SIZES: usize = 1 << 12;

descriptor! {
    /// Operand: integers, which it passes on. Each becomes a dynamic dimension, so the runtime plans the later layers
    /// only once this has run. [`Graph::read_sizes`] adds one.
    ReadSizes {;
        /// The dimensions. The graph fills them in.
        1 => sizes: Vec<Size> = Vec::new(),
    }
}

impl Infer for ReadSizes {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        indices(input)?;
        let Some(elements @ ..=MOST_SIZES) = input.fixed_elements() else {
            return Err(format!("{input} is no short list of sizes").into());
        };
        let count = self.sizes.len();
        require!(count == 0 || count == elements, "{input} does not hold {count} sizes");
        Ok(vec![input.clone()])
    }
}

descriptor! {
    /// No operands. Gives sizes, which may be dynamic, as `I32` unless `I64` or `Bool` is asked for.
    WriteSizes {
        /// The result's fixed shape.
        1 => shape: Vec<usize>,
        /// Its elements.
        2 => sizes: Vec<Size> as Vec<usize>;
    }
}

impl Infer for WriteSizes {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        operands.exactly::<0>()?;
        let shape = Shape::new(&self.shape).map_err(|error| error.to_string())?;
        let results = match operands.encodings {
            [asked] if asked.data_type == DataType::Bool => vec![info(Dims::from(shape), DataType::Bool)?],
            _ => operands.positions(Dims::from(shape))?,
        };
        let count = self.sizes.len();
        require!(count == shape.elements() && count <= MOST_SIZES, "{count} sizes do not make {}", results[0]);
        Ok(results)
    }
}

descriptor! {
    /// No operands and no results. States that some dynamic sizes are equal, where a graph is right only if they are.
    ///
    /// The runtime checks that for each new set of shapes, before the layers around it run. If it does not hold, the run
    /// takes a graph that was made without the assumption, or fails if there is none.
    AssumeSizes {
        /// The pairs of sizes.
        1 => equal: Vec<[Size; 2]>;
    }
}

impl Infer for AssumeSizes {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        operands.exactly::<0>()?;
        for &[a, b] in &self.equal {
            require!(a.is_dynamic() || b.is_dynamic(), "sizes {a} and {b} are both fixed");
        }
        require!(!self.equal.is_empty(), "it assumes nothing");
        Ok(Vec::new())
    }
}

impl Layer {
    /// Visits each [`Size`] of the descriptor.
    pub(crate) fn for_each_size(&mut self, mut visit: impl FnMut(&mut Size)) {
        let mut all = |sizes: &mut [Size]| sizes.iter_mut().for_each(&mut visit);
        match self {
            Self::AssumeSizes(layer) => all(layer.equal.as_flattened_mut()),
            Self::BatchToSpaceNd(BatchToSpaceNd { crops: padding, .. })
            | Self::Pad(Pad { padding, .. })
            | Self::SpaceToBatchNd(SpaceToBatchNd { padding, .. }) => all(padding.as_flattened_mut()),
            Self::BroadcastTo(BroadcastTo { shape: sizes })
            | Self::ConcatFromSequence(ConcatFromSequence { shape: sizes, .. })
            | Self::DynamicSlice(DynamicSlice { size: sizes })
            | Self::Fill(Fill { shape: sizes, .. })
            | Self::Random(Random { shape: sizes, .. })
            | Self::ReadSizes(ReadSizes { sizes })
            | Self::Reshape(Reshape { shape: sizes })
            | Self::ScatterNd(ScatterNd { shape: sizes, .. })
            | Self::Tile(Tile { multiples: sizes })
            | Self::WriteSizes(WriteSizes { sizes, .. }) => all(sizes),
            Self::Convolution2d(Convolution2d { padding, .. })
            | Self::DepthwiseConvolution2d(DepthwiseConvolution2d { padding, .. })
            | Self::Pooling2d(Pooling2d { padding, .. }) => all(padding.as_flattened_mut()),
            Self::Convolution3d(Convolution3d { padding, .. }) | Self::Pooling3d(Pooling3d { padding, .. }) => {
                all(padding.as_flattened_mut());
            }
            Self::If(If { shapes, .. }) | Self::While(While { shapes, .. }) => {
                shapes.iter_mut().flatten().for_each(|shape| all(shape));
            }
            Self::NonMaxSuppression(NonMaxSuppression { max_boxes: size })
            | Self::NonZero(NonZero { count: size })
            | Self::OneHot(OneHot { depth: size, .. })
            | Self::TopK(TopK { k: size })
            | Self::UnzipMap(UnzipMap { count: size })
            | Self::UpdateCache(UpdateCache { length: size, .. }) => visit(size),
            Self::Resize(layer) => all(&mut layer.size),
            Self::Slice(slice) => [&mut slice.begin, &mut slice.size].into_iter().for_each(|sizes| all(sizes)),
            Self::Splitter(layer) => {
                layer.views.iter_mut().flat_map(|view| [&mut view.begin, &mut view.size]).for_each(|sizes| all(sizes));
            }
            Self::TransposeConvolution2d(layer) => {
                layer.padding.iter_mut().chain(&mut layer.output_size).for_each(|sizes| all(sizes));
            }
            _ => {}
        }
    }

    /// Writes the dimensions that the layer measures into its descriptor, so that a copy of it measures the same ones.
    pub(super) fn keep_measured(&mut self, operands: &Operands<'_>, results: &[TensorInfo]) {
        match self {
            Self::ReadSizes(layer) if layer.sizes.is_empty() => {
                layer.sizes = (0..results[0].fixed_elements().unwrap_or(0)).map(|_| operands.measured()).collect();
            }
            Self::If(If { shapes, .. }) | Self::While(While { shapes, .. }) => {
                let found = results.iter().map(TensorInfo::dims);
                *shapes =
                    found.clone().any(|shape| !shape.is_fixed()).then(|| found.map(|shape| shape.to_vec()).collect());
            }
            _ => {}
        }
    }
}
