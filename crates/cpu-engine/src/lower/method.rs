//! Which layers the engine takes, and by which method each is lowered.

use ulna_core::layers::{
    ArgMinMax, Attention, BatchMatMul, BinaryOperation, BlockFullyConnected, Clamp, ComparisonOperation, Convolution3d,
    CumulativeSum, DataLayout, DetectionPostProcess, FullyConnected, GroupNormalization, LayerNormalization,
    LogSoftmax, LogicalBinaryOperation, Normalization, NormalizationChannel, NormalizationMethod, Pad, Pooling2d,
    Pooling3d, PoolingAlgorithm, Reduce, ReduceOperation, Resize, ResizeMethod, RoiAlign, RotaryEmbedding, Softmax,
    TransposeConvolution2d, UnaryOperation, WeightedGather,
};
use ulna_core::semantics::Rearrangement;
use ulna_core::{DataType, Layer, NodeView, TensorInfo, ToFixed};

use super::conditions::{
    LONGEST_K, MOST_ELEMENTS, MOST_WINDOW_ELEMENTS, MOSTLY_PADDING, TOO_MANY_TERMS, all_numeric, constant_from,
    constant_weights, convolution, is_castable, is_depthwise_in_effect, is_plain_wide, no_kernel, numeric,
    same_encoding, short_pooling_window, short_rows, short_sums, staged_convolution, unless, wide_indices,
};
use super::indexing::Indexing;
use super::integer::Integer;
use super::recurrent::Recurrent;
use crate::kernels::depthwise::MOST_ROWS;
use crate::kernels::normalization::RowFunction;
use crate::kernels::reduction::Reducer;
use crate::operations::convolution::Convolution;
use crate::operations::geometry::{Geometry, Window};
use crate::weights::{BlockWeights, Matrix, Order, TreeTables, Weights};

pub enum Method<'a> {
    Gemm(GemmLayer<'a>),
    /// A float convolution with too few output channels for any vector.
    NarrowConvolution(GemmLayer<'a>),
    Convolution3d(&'a Convolution3d, Weights<'a>),
    Depthwise(Window, Weights<'a>),
    TransposedConvolution(&'a TransposeConvolution2d, Weights<'a>),
    /// A dense layer whose weights are computed, as converters write attention with a single head.
    DenseOfData(&'a FullyConnected),
    BatchMatMul(&'a BatchMatMul),
    BlockDense(BlockWeights<'a>),
    Integer(Integer<'a>),
    Attention(&'a Attention),
    LayerNormalization(&'a LayerNormalization),
    GroupNormalization(&'a GroupNormalization),
    RotaryEmbedding(&'a RotaryEmbedding),
    Recurrent(Recurrent<'a>),
    Pooling(&'a Pooling2d),
    Pooling3d(&'a Pooling3d),
    Resize(&'a Resize),
    WeightedGather(&'a WeightedGather),
    Normalize {
        axis: i32,
        function: RowFunction,
    },
    Reduce {
        layer: &'a Reduce,
        reducer: Reducer,
    },
    ArgMinMax(&'a ArgMinMax),
    CumulativeSum(&'a CumulativeSum),
    /// Of planes that are cut or padded to this size.
    Fourier([usize; 2]),
    PartOfComplex(UnaryOperation),
    Logic(Logic),
    Cast,
    /// A function of floats or of quantized numbers.
    Elementwise,
    Pad(&'a Pad),
    Join {
        axis: i32,
        requantize: bool,
    },
    Indexing(Indexing<'a>),
    Suppression,
    Detection(&'a DetectionPostProcess),
    RoiAlign(&'a RoiAlign),
    Trees(TreeTables<'a>),
    /// See [`Rearrangement`].
    Rearrange,
}

/// A function of bools or of plain integers, or one that gives bools.
#[derive(Clone, Copy)]
pub enum Logic {
    Compare(ComparisonOperation),
    Integers(BinaryOperation, Clamp),
    /// Of plain integers, as is the next.
    Unary(UnaryOperation),
    Clamp(Clamp),
    Binary(LogicalBinaryOperation),
    Not,
    Select,
}

/// A convolution or a dense layer with constant weights.
pub struct GemmLayer<'a> {
    pub weights: Weights<'a>,
    pub geometry: Geometry,
    pub groups: usize,
    pub dynamic_range: DynamicRange,
}

/// How LiteRT quantizes a float input if the weights are quantized.
#[derive(Clone, Copy)]
pub enum DynamicRange {
    PerRow { length: usize, asymmetric: bool },
    PerImage,
}

impl<'a> GemmLayer<'a> {
    /// The columns of each group's GEMM.
    pub fn n(&self) -> usize {
        self.geometry.output_channels / self.groups
    }

    pub fn matrix(&self) -> Matrix<'_> {
        let shape = Convolution::rhs_shape(&self.geometry, self.groups);
        Matrix { sources: std::slice::from_ref(&self.weights), order: Order::Rows, groups: self.groups, shape }
    }

    /// Whether it has few output channels, and the taps along a row can stand in for more.
    fn is_narrow(&self, node: NodeView<'_>) -> bool {
        let Geometry { y, x, channels, output_channels } = self.geometry.laid_flat();
        let is_float = node.input(0).data_type() == DataType::F32 && self.weights.tensor.data_type().is_float();
        let slides = (2..=32).contains(&x.size) && x.stride == 1 && x.dilation == 1 && x.padding < x.size;
        // Each input pixel gets a window, which is wasted where there is no result.
        let pays = output_channels < 4 && y.size * channels >= 16 && 2 * x.output >= x.input;
        let fits = node.output(0).elements() <= MOST_ELEMENTS / 64;
        is_float && self.groups == 1 && slides && pays && fits
    }

    fn dense(node: NodeView<'a>, weights: Weights<'a>, asymmetric: bool) -> Self {
        let geometry = Geometry::dense(node.input(0).elements() / weights.k(), weights.k(), weights.rows);
        Self { weights, geometry, groups: 1, dynamic_range: DynamicRange::PerRow { length: weights.k(), asymmetric } }
    }

    fn convolution(node: NodeView<'a>, weights: Weights<'a>, window: Window) -> Self {
        let mut geometry = Geometry::new(node.input(0).shape(), node.output(0).shape(), window);
        let groups = window.size[0] * window.size[1] * geometry.channels / weights.k();
        let mut dynamic_range = DynamicRange::PerImage;
        if geometry.is_pointwise() {
            geometry = Geometry::dense(node.input(0).elements() / geometry.channels, geometry.channels, weights.rows);
            // XNNPACK, too, makes a dense layer of it, unless it has groups.
            if groups == 1 {
                dynamic_range = DynamicRange::PerRow { length: geometry.channels, asymmetric: true };
            }
        }
        Self { weights, geometry, groups, dynamic_range }
    }
}

/// The window of a convolution in two dimensions.
pub fn window(node: NodeView<'_>, stride: [usize; 2], dilation: [usize; 2], padding: [[usize; 2]; 2]) -> Window {
    let filter = node.input(1).shape();
    Window { size: [filter[1], filter[2]], stride, dilation, padding }
}

impl<'a> Method<'a> {
    /// The method for a layer, or the reason why there is none.
    pub fn of(node: NodeView<'a>) -> Result<Self, String> {
        unless(
            node.input_infos().chain(node.output_infos()).any(|info| info.elements() == 0),
            "it has an empty tensor",
        )?;
        unless(node.layer().layout() == Some(DataLayout::ChannelsFirst), "its channels come first")?;
        short_sums(node)?;
        let input_type = node.input_infos().next().map(TensorInfo::data_type);
        let no_complex_padding = || unless(input_type == Some(DataType::Complex64), "it does not pad complex numbers");
        match node.layer() {
            Layer::Convolution2d(layer) if is_depthwise_in_effect(node) && node.input(1).shape()[1] <= MOST_ROWS => {
                let weights = convolution(node, layer.padding.to_fixed(), layer.stride[0], layer.dilation[0], false)?;
                Ok(Self::Depthwise(window(node, layer.stride, layer.dilation, layer.padding.to_fixed()), weights))
            }
            Layer::Convolution2d(layer) => {
                let weights =
                    staged_convolution(node, layer.padding.to_fixed(), layer.stride[0], layer.dilation[0], false)?;
                let window = window(node, layer.stride, layer.dilation, layer.padding.to_fixed());
                let layer = GemmLayer::convolution(node, weights, window);
                Ok(if layer.is_narrow(node) { Self::NarrowConvolution(layer) } else { Self::Gemm(layer) })
            }
            Layer::Convolution3d(layer) => {
                let [frames, padding @ ..] = layer.padding.to_fixed();
                unless(frames[0] + frames[1] > 8 * node.input(0).shape()[1], MOSTLY_PADDING)?;
                Ok(Self::Convolution3d(
                    layer,
                    staged_convolution(node, padding, layer.stride[1], layer.dilation[1], true)?,
                ))
            }
            // Making several channels of one, as the first layer of an audio model does, is an ordinary convolution.
            Layer::DepthwiseConvolution2d(layer) if node.input(0).shape()[3] == 1 && node.output(0).shape()[3] > 1 => {
                let weights =
                    staged_convolution(node, layer.padding.to_fixed(), layer.stride[0], layer.dilation[0], true)?;
                let window = window(node, layer.stride, layer.dilation, layer.padding.to_fixed());
                Ok(Self::Gemm(GemmLayer::convolution(node, weights, window)))
            }
            Layer::DepthwiseConvolution2d(layer) => {
                unless(node.input(1).shape()[1] > MOST_ROWS, "its filter is too tall")?;
                let weights = convolution(node, layer.padding.to_fixed(), layer.stride[0], layer.dilation[0], true)?;
                Ok(Self::Depthwise(window(node, layer.stride, layer.dilation, layer.padding.to_fixed()), weights))
            }
            Layer::TransposeConvolution2d(layer) => {
                let k = node.input(0).shape()[3];
                let too_large = node.multiply_adds() / k as u64 > MOST_ELEMENTS as u64 || k > MOST_WINDOW_ELEMENTS;
                unless(too_large, "its windows are too large")?;
                Ok(Self::TransposedConvolution(layer, constant_weights(node, false)?))
            }
            Layer::FullyConnected(layer) => {
                short_rows(node)?;
                if node.constant(1).is_none() {
                    all_numeric(node)?;
                    return Ok(Self::DenseOfData(layer));
                }
                Ok(Self::Gemm(GemmLayer::dense(
                    node,
                    constant_weights(node, layer.inputs_first)?,
                    layer.asymmetric_inputs,
                )))
            }
            Layer::BatchMatMul(layer) => {
                short_rows(node)?;
                all_numeric(node)?;
                Ok(Self::batch_matmul(node, layer))
            }
            Layer::BlockFullyConnected(layer) => Self::block_dense(node, layer),
            Layer::DynamicQuantize(_) | Layer::IntegerConvolution2d(_) | Layer::IntegerMatMul(_) => {
                Integer::of(node).map(Self::Integer)
            }
            Layer::Attention(layer) => {
                let longest = layer.sizes(1, &node.input(1).shape())[2..].iter().copied().max();
                unless(longest > Some(LONGEST_K), "its rows are too long")?;
                Ok(Self::Attention(layer))
            }
            Layer::LayerNormalization(layer) => Ok(Self::LayerNormalization(layer)),
            Layer::GroupNormalization(layer) => Ok(Self::GroupNormalization(layer)),
            Layer::RotaryEmbedding(layer) => Ok(Self::RotaryEmbedding(layer)),
            Layer::Gru(_) | Layer::Lstm(_) | Layer::Rnn(_) | Layer::Svdf(_) => Recurrent::of(node).map(Self::Recurrent),
            Layer::Pooling2d(layer) => {
                let is_l2 = layer.algorithm == PoolingAlgorithm::L2;
                unless(is_l2 && input_type != Some(DataType::F32), "its L2 pooling takes only float32")?;
                let hollow =
                    (0..2).any(|axis| layer.padding[axis].iter().any(|padding| padding.get() >= layer.size[axis]));
                unless(hollow, "a window may hold only padding")?;
                short_pooling_window(node, layer)?;
                same_encoding(node)?;
                all_numeric(node)?;
                Ok(Self::Pooling(layer))
            }
            Layer::Pooling3d(layer) => Self::pooling_3d(node, layer),
            Layer::Resize(layer) if layer.method == ResizeMethod::NearestNeighbor => Ok(Self::Resize(layer)),
            Layer::Resize(layer) => {
                same_encoding(node)?;
                all_numeric(node)?;
                Ok(Self::Resize(layer))
            }
            Layer::WeightedGather(layer) => {
                numeric(node.input(0))?;
                Ok(Self::WeightedGather(layer))
            }
            Layer::ElementwiseBinary(layer) if is_plain_wide(node.input(0)) => {
                unless(layer.operation == BinaryOperation::Power, "it has no kernel for powers of plain integers")?;
                Ok(Self::Logic(Logic::Integers(layer.operation, layer.clamp)))
            }
            Layer::ElementwiseUnary(layer) if is_plain_wide(node.input(0)) => {
                Ok(Self::Logic(Logic::Unary(layer.operation)))
            }
            Layer::Activation(layer) if is_plain_wide(node.input(0)) => {
                let clamp = layer.as_clamp().ok_or("its only activation of plain integers is a clamp")?;
                Ok(Self::Logic(Logic::Clamp(clamp)))
            }
            Layer::ElementwiseUnary(_) if input_type == Some(DataType::Bool) => Ok(Self::Logic(Logic::Not)),
            Layer::ElementwiseUnary(layer) if input_type == Some(DataType::Complex64) => {
                Ok(Self::PartOfComplex(layer.operation))
            }
            Layer::Comparison(layer) => {
                let suits = |info| is_plain_wide(info) || input_type == Some(DataType::Bool) || numeric(info).is_ok();
                let alike = node.input(0).is_quantized() == node.input(1).is_quantized();
                unless(
                    !(alike && node.input_infos().all(suits)),
                    "it compares only float32, quantized numbers, int32, int64 and bools",
                )?;
                Ok(Self::Logic(Logic::Compare(layer.operation)))
            }
            Layer::LogicalBinary(layer) => Ok(Self::Logic(Logic::Binary(layer.operation))),
            Layer::Select(_) => Ok(Self::Logic(Logic::Select)),
            Layer::Dequantize(_) if input_type == Some(DataType::F16) => Self::cast(node),
            Layer::Cast(_) => Self::cast(node),
            Layer::Activation(_)
            | Layer::Dequantize(_)
            | Layer::ElementwiseBinary(_)
            | Layer::ElementwiseUnary(_)
            | Layer::Prelu(_)
            | Layer::Quantize(_) => {
                all_numeric(node)?;
                Ok(Self::Elementwise)
            }
            &Layer::Softmax(Softmax { axis, beta, .. }) => {
                Self::softmax(node, axis, beta, RowFunction::Softmax { beta })
            }
            &Layer::LogSoftmax(LogSoftmax { axis, beta, .. }) => {
                Self::softmax(node, axis, beta, RowFunction::LogSoftmax { beta })
            }
            Layer::L2Normalization(layer) => {
                all_numeric(node)?;
                Ok(Self::Normalize { axis: -1, function: RowFunction::L2 { epsilon: layer.epsilon } })
            }
            Layer::Normalization(layer) => Self::local_response(node, layer),
            Layer::Reduce(layer) => Self::reduce(node, layer),
            Layer::ArgMinMax(layer) => {
                let is_other_float = !is_castable(node.input(0)) || input_type == Some(DataType::F16);
                unless(is_other_float, "it searches only float32 and integers")?;
                Ok(Self::ArgMinMax(layer))
            }
            Layer::CumulativeSum(layer) => {
                let plain = input_type == Some(DataType::F32) || is_plain_wide(node.input(0));
                unless(!plain, "it adds up only float32, int32 and int64")?;
                Ok(Self::CumulativeSum(layer))
            }
            Layer::Rfft2d(layer) => {
                unless(layer.size[1] < 2, "its rows have a single element")?;
                Ok(Self::Fourier(layer.size))
            }
            Layer::DynamicSlice(_)
            | Layer::DynamicUpdateSlice(_)
            | Layer::UpdateCache(_)
            | Layer::Gather(_)
            | Layer::GatherElements(_)
            | Layer::GatherNd(_)
            | Layer::NonZero(_)
            | Layer::OneHot(_)
            | Layer::ReverseSequence(_)
            | Layer::ScatterElements(_)
            | Layer::ScatterNd(_)
            | Layer::TopK(_) => Indexing::of(node).map(Self::Indexing),
            Layer::NonMaxSuppression(_) => {
                unless(node.output(0).elements() >= MOST_ELEMENTS / 2, "it keeps too many boxes")?;
                Ok(Self::Suppression)
            }
            Layer::DetectionPostProcess(layer) => {
                all_numeric(node)?;
                unless(node.output(0).elements() >= MOST_ELEMENTS / 2, "it keeps too many boxes")?;
                Ok(Self::Detection(layer))
            }
            Layer::RoiAlign(layer) => {
                let is_f32 = (0..2).all(|input| node.input(input).data_type() == DataType::F32);
                unless(!is_f32, "it pools only regions of float32")?;
                wide_indices(node.input(2))?;
                Ok(Self::RoiAlign(layer))
            }
            Layer::TreeEnsemble(layer) if cfg!(feature = "trees") => {
                constant_from(node, 1)?;
                Ok(Self::Trees(TreeTables::of(node, layer)))
            }
            Layer::Pad(layer) => {
                no_complex_padding()?;
                constant_from(node, 1)?;
                Ok(Self::Pad(layer))
            }
            Layer::Concat(layer) => {
                unless(layer.origins.is_some(), "it joins only along an axis")?;
                Ok(Self::Join { axis: layer.axis, requantize: true })
            }
            Layer::Stack(layer) => Ok(Self::Join { axis: layer.axis, requantize: false }),
            Layer::SpaceToBatchNd(_) => {
                no_complex_padding()?;
                Ok(Self::Rearrange)
            }
            other if node.outputs.is_empty() || Rearrangement::of(node, 0).is_none() => Err(no_kernel(other)),
            _ => Ok(Self::Rearrange),
        }
    }

    /// Whether its constant operands are packed, and not read again.
    pub fn packs_weights(&self) -> bool {
        matches!(
            self,
            Self::Gemm(_)
                | Self::NarrowConvolution(_)
                | Self::BlockDense(..)
                | Self::Convolution3d(..)
                | Self::Depthwise(..)
                | Self::TransposedConvolution(..)
                | Self::Recurrent(_)
        )
    }

    /// One constant matrix on the right makes it a dense layer.
    fn batch_matmul(node: NodeView<'a>, layer: &'a BatchMatMul) -> Self {
        let right = node.input(1).shape();
        let single = right[..right.rank() - 2].iter().all(|&size| size == 1);
        let tensor = match node.constant(1) {
            Some(tensor) if single && !layer.transpose_x => tensor,
            _ => return Self::BatchMatMul(layer),
        };
        let rows = right[right.rank() - 1 - usize::from(layer.transpose_y)];
        let weights = Weights { tensor, rows, transposed: !layer.transpose_y };
        Self::Gemm(GemmLayer::dense(node, weights, layer.asymmetric_inputs))
    }

    fn block_dense(node: NodeView<'a>, layer: &'a BlockFullyConnected) -> Result<Self, String> {
        constant_from(node, 1)?;
        unless(node.input(0).data_type() != DataType::F32, "its input is not float32")?;
        let weights = BlockWeights::of(node, layer).expect("they are constants");
        unless(!weights.encoding.block_size.is_multiple_of(8), "its blocks are not a multiple of 8 weights")?;
        Ok(Self::BlockDense(weights))
    }

    fn pooling_3d(node: NodeView<'a>, layer: &'a Pooling3d) -> Result<Self, String> {
        const MOST_TERMS: usize = 1 << 12;
        let is_plain = node.input(0).data_type() == DataType::F32 && layer.algorithm != PoolingAlgorithm::L2;
        unless(!is_plain, "of volumes it takes only maxima and means of float32")?;
        let hollow = (0..3).any(|axis| layer.padding[axis].iter().any(|padding| padding.get() >= layer.size[axis]));
        unless(hollow, "a window may hold only padding")?;
        let terms = layer.size[0].max(layer.size[1].saturating_mul(layer.size[2]));
        unless(layer.algorithm != PoolingAlgorithm::Max && terms > MOST_TERMS, TOO_MANY_TERMS)?;
        Ok(Self::Pooling3d(layer))
    }

    fn cast(node: NodeView<'a>) -> Result<Self, String> {
        use DataType::{F32, F64, I32, I64};
        match (node.input(0).data_type(), node.output(0).data_type()) {
            (from, to) if from == to => Ok(Self::Cast),
            (F64, F32 | I32 | I64) | (F32 | I32 | I64, F64) => Ok(Self::Cast),
            _ if is_castable(node.input(0)) && is_castable(node.output(0)) => Ok(Self::Cast),
            (from, to) => Err(format!("it has no kernel for a cast from {from} to {to}")),
        }
    }

    fn softmax(node: NodeView<'a>, axis: i32, beta: f32, function: RowFunction) -> Result<Self, String> {
        unless(beta <= 0.0, "its beta is not positive")?;
        all_numeric(node)?;
        Ok(Self::Normalize { axis, function })
    }

    fn local_response(node: NodeView<'a>, layer: &Normalization) -> Result<Self, String> {
        let Normalization { channel, method, size, k, alpha, beta, .. } = *layer;
        let plain = channel == NormalizationChannel::Across && method == NormalizationMethod::LocalBrightness;
        unless(!plain, "it normalizes only brightness across channels")?;
        unless(!(k > 0.0 && alpha >= 0.0 && beta > 0.0), "its k, alpha or beta is not positive")?;
        let function = RowFunction::LocalResponse { radius: size / 2, k, alpha, beta };
        all_numeric(node)?;
        Ok(Self::Normalize { axis: -1, function })
    }

    fn reduce(node: NodeView<'a>, layer: &'a Reduce) -> Result<Self, String> {
        let reducer = match layer.operation {
            ReduceOperation::Sum | ReduceOperation::Mean => Reducer::Sum,
            ReduceOperation::Max | ReduceOperation::Any => Reducer::Max,
            ReduceOperation::Min | ReduceOperation::All => Reducer::Min,
            ReduceOperation::Prod if node.input(0).data_type() == DataType::F32 => Reducer::Product,
            _ => return Err("it has no kernel for this reduction".into()),
        };
        if matches!(reducer, Reducer::Max | Reducer::Min) {
            same_encoding(node)?;
        }
        let is_logical = node.input(0).data_type() == DataType::Bool && reducer != Reducer::Sum;
        if !is_logical && !is_plain_wide(node.input(0)) {
            all_numeric(node)?;
        }
        Ok(Self::Reduce { layer, reducer })
    }
}
