//! What a graph can compute: one plain descriptor for each kind of layer.
//!
//! `new` takes a descriptor's required fields, and each other field has a setter of its own name. A descriptor's
//! documentation lists its operands; one in brackets may be left out. Sizes, strides and paddings run from the
//! outermost spatial axis to the innermost, so `[height, width]`. An axis may count from the end, as -1 does.
//! Shapes, paddings, crops, slices and counts of results are [`Size`](crate::Size)s, which may be
//! [dynamic](Graph::dimension); strides and windows are plain numbers. `new` takes plain numbers for both, and `sized`
//! takes sizes. A backend reads them with [`Size::get`](crate::Size::get) or [`ToFixed`](crate::ToFixed).

#[macro_use]
mod declare;

mod activation;
mod blocks;
mod cache;
mod control;
mod conversion;
mod convolution;
mod detection;
mod elementwise;
#[doc(hidden)]
pub mod fields;
mod float_math;
mod indexing;
mod integer;
mod joining;
mod matrix;
mod movement;
mod normalization;
mod objects;
mod operands;
mod pooling;
mod random;
mod recurrent;
mod reduction;
mod resize;
mod signal;
mod sizes;
mod slicing;
mod transformer;
mod trees;
mod types;
mod window;

use std::sync::Arc;

pub use activation::*;
pub use blocks::*;
pub use cache::*;
pub use control::*;
pub use conversion::*;
pub use convolution::*;
pub use detection::*;
pub use elementwise::*;
pub use indexing::*;
pub use integer::*;
pub use joining::*;
pub use matrix::*;
pub use movement::*;
pub use normalization::*;
pub use objects::*;
pub(crate) use operands::Operands;
use operands::{Infer, Inferred};
pub use pooling::*;
pub use random::*;
pub use recurrent::*;
pub use reduction::*;
pub use resize::*;
pub use signal::*;
pub use sizes::*;
pub use slicing::*;
pub use transformer::*;
pub use trees::*;
pub use window::{DataLayout, same_padding};

use crate::{Graph, NodeView, TensorInfo};

layers! {
    1 => Activation, 2 => ArgMinMax, 3 => BatchMatMul, 4 => BatchNormalization, 5 => BatchToSpaceNd, 6 => BroadcastTo,
    7 => Cast, 8 => ChannelShuffle, 9 => Comparison, 10 => Concat, 11 => Convolution2d, 12 => Convolution3d,
    13 => CumulativeSum, 14 => DepthToSpace, 15 => DepthwiseConvolution2d, 16 => Dequantize, 17 => DetectionPostProcess,
    18 => DynamicSlice, 19 => DynamicUpdateSlice, 20 => ElementwiseBinary, 21 => ElementwiseUnary,
    22 => FakeQuantization, 23 => Fill, 24 => FullyConnected, 25 => Gather, 26 => GatherNd, 27 => If,
    28 => InstanceNormalization, 29 => L2Normalization, 30 => LogicalBinary, 31 => LogSoftmax, 32 => Lstm,
    33 => NonMaxSuppression, 34 => Normalization, 35 => OneHot, 36 => Pad, 37 => Permute, 38 => Pooling2d,
    39 => Pooling3d, 40 => Prelu, 41 => Quantize, 42 => Rank, 43 => Reduce, 44 => Reshape, 45 => Resize,
    46 => ReverseSequence, 47 => ReverseV2, 48 => Rfft2d, 49 => ScatterNd, 50 => Select, 51 => ShapeOf, 52 => Slice,
    53 => Softmax, 54 => SpaceToBatchNd, 55 => SpaceToDepth, 56 => Splitter, 57 => Stack, 58 => StandIn,
    59 => StridedSlice, 60 => Svdf, 61 => Tile, 62 => TopK, 63 => Transpose, 64 => TransposeConvolution2d, 65 => While,
    66 => Bitcast, 67 => Random, 68 => NonZero, 69 => ReadSizes, 70 => Unique, 71 => WriteSizes,
    72 => BlockFullyConnected, 73 => RoiAlign, 74 => Attention, 75 => LayerNormalization, 76 => RotaryEmbedding,
    77 => AssumeSizes,
    78 => DynamicQuantize, 79 => IntegerMatMul, 80 => IntegerConvolution2d, 81 => BlockDequantize,
    82 => UpdateCache,
    83 => GatherElements, 84 => ScatterElements, 85 => WeightedGather, 86 => Gru, 87 => Rnn,
    88 => GroupNormalization, 89 => TreeEnsemble,
    90 => Lookup, 91 => SplitToSequence, 92 => ConcatFromSequence, 93 => ItemShapes, 94 => ZipMap, 95 => UnzipMap,
}

/// The `layout` field of a layer that has one, borrowed as the layer is.
macro_rules! layout {
    ($layer:ident) => {
        layout!($layer of
            BatchNormalization BatchToSpaceNd Convolution2d Convolution3d DepthToSpace DepthwiseConvolution2d
            InstanceNormalization L2Normalization Normalization Pooling2d Pooling3d Resize SpaceToBatchNd SpaceToDepth
            TransposeConvolution2d)
    };
    ($layer:ident of $($kind:ident)*) => {
        match $layer {
            $(Layer::$kind($kind { layout, .. }))|* => Some(layout),
            _ => None,
        }
    };
}

impl Layer {
    /// The range to which the layer clamps its result, if it is of a kind into which any range can be fused.
    pub fn clamp(&self) -> Option<Clamp> {
        match *self {
            Self::Convolution2d(Convolution2d { clamp, .. })
            | Self::Convolution3d(Convolution3d { clamp, .. })
            | Self::DepthwiseConvolution2d(DepthwiseConvolution2d { clamp, .. })
            | Self::ElementwiseBinary(ElementwiseBinary { clamp, .. })
            | Self::FullyConnected(FullyConnected { clamp, .. })
            | Self::Pooling2d(Pooling2d { clamp, .. })
            | Self::TransposeConvolution2d(TransposeConvolution2d { clamp, .. }) => Some(clamp),
            _ => None,
        }
    }

    /// Whether the layer is a convolution or a dense layer, whose operands are an input, weights and perhaps a bias.
    pub fn has_weights(&self) -> bool {
        matches!(
            self,
            Self::Convolution2d(_)
                | Self::Convolution3d(_)
                | Self::DepthwiseConvolution2d(_)
                | Self::FullyConnected(_)
                | Self::TransposeConvolution2d(_)
        )
    }

    /// Where the layer expects the channels of its first operand and puts those of its result, if that matters to it.
    pub fn layout(&self) -> Option<DataLayout> {
        layout!(self).copied()
    }

    /// How the layer moves elements, if it does nothing else: each element of a result is then one of an operand's.
    pub fn movement(&self) -> Option<Movement> {
        self.rules().movement()
    }

    /// The graphs that the layer holds: the branches of an `If`, or the condition and the body of a `While`.
    pub fn subgraphs(&self) -> impl Iterator<Item = &Arc<Graph>> {
        let both = match self {
            Self::If(layer) => Some([&layer.then_branch, &layer.else_branch]),
            Self::While(layer) => Some([&layer.condition, &layer.body]),
            _ => None,
        };
        both.into_iter().flatten()
    }

    pub(crate) fn layout_mut(&mut self) -> Option<&mut DataLayout> {
        layout!(self)
    }

    pub(crate) fn infer(&mut self, operands: &Operands<'_>) -> Inferred {
        let results = self.rules().infer(operands)?;
        operands.check_encodings(&results)?;
        for info in operands.inputs.iter().copied().chain(&results) {
            supported_if!(self.takes(info.data_type()), "it does not compute in {}", info.data_type());
        }
        self.keep_measured(operands, &results);
        let mut declared =
            results.iter().all(|result| result.is_fixed() || result.dims().iter().all(|&size| operands.knows(size)));
        self.for_each_size(|size| declared &= operands.knows(*size));
        require!(declared, "a size is past every limit, or is a dynamic dimension of another graph");
        Ok(results)
    }

    pub(crate) fn multiply_adds(&self, node: NodeView<'_>) -> u64 {
        self.rules().multiply_adds(node)
    }
}
