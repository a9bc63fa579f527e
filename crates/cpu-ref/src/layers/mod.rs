//! One kernel for each layer, in the families of `ulna_core::layers`. Kernels see only the channels-last layout.

mod activation;
mod blocks;
mod conversion;
mod convolution;
mod detection;
mod elementwise;
mod gemm;
mod indexing;
mod integer;
mod joining;
mod lookup;
mod maps;
mod matrix;
pub mod movement;
mod normalization;
mod objects;
mod pooling;
mod random;
mod recurrent;
mod reduction;
mod regions;
mod resize;
mod sequences;
mod signal;
pub mod strings;
mod transformer;
mod trees;
mod unsigned;
mod weighted_gather;
mod window;

use ulna_core::layers::Transpose;
use ulna_core::semantics::channels_last_twin;
use ulna_core::{BackendError, DataType, Layer, Tensor, TensorInfo};

use crate::Result;
use crate::values::{from_floats, from_integers};

pub fn compute(layer: &Layer, inputs: &[&Tensor], outputs: &[&TensorInfo]) -> Result<Vec<Tensor>> {
    if (layer.movement().is_some() || matches!(layer, Layer::Select(_)))
        && outputs.iter().any(|output| output.data_type().is_object())
    {
        return objects::moved(layer, inputs, outputs);
    }
    if let Some((twin, count)) = channels_last_twin(layer) {
        return Ok(vec![with_channels_first(&twin, count, inputs, outputs[0])?]);
    }
    match layer {
        Layer::ConcatFromSequence(layer) => Ok(vec![sequences::concat(layer, inputs[0], outputs[0])?]),
        Layer::DetectionPostProcess(layer) => detection::post_process(layer, inputs, outputs),
        Layer::DynamicQuantize(_) => integer::dynamic_quantize(inputs[0], outputs),
        Layer::ItemShapes(layer) => Ok(vec![sequences::shapes(layer, inputs[0], outputs[0])?]),
        Layer::Lstm(layer) => recurrent::lstm(layer, inputs, outputs),
        Layer::NonMaxSuppression(layer) => detection::non_max_suppression(layer, inputs, outputs),
        Layer::Random(layer) => random::random(layer, inputs, outputs),
        Layer::Splitter(layer) => joining::split(layer, inputs[0], outputs),
        Layer::Svdf(layer) => recurrent::svdf(layer, inputs, outputs),
        Layer::TopK(layer) => reduction::top_k(layer, inputs[0], outputs),
        Layer::NonZero(_) => Ok(vec![indexing::non_zero(inputs[0], outputs[0])?]),
        Layer::Unique(_) => indexing::unique(inputs[0], outputs),
        Layer::UnzipMap(_) => maps::unzip(inputs[0], outputs),
        Layer::AssumeSizes(_) | Layer::If(_) | Layer::ReadSizes(_) | Layer::StandIn(_) | Layer::While(_) => {
            Err(no_kernel())
        }
        _ => Ok(vec![single(layer, inputs, outputs[0])?]),
    }
}

/// Transposes the first `count` operands to suit a layer's channels-last twin, and its result back.
fn with_channels_first(twin: &Layer, count: usize, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    let order = Transpose::to_channels_last(output.shape().rank());
    let last = |info: &TensorInfo| movement::transposed_info(&order, info);
    let moved = inputs[..count].iter().map(|input| movement::transpose(&order, input, &last(input.info())?));
    let moved = moved.collect::<Result<Vec<_>>>()?;
    let operands: Vec<_> = moved.iter().chain(inputs[count..].iter().copied()).collect();
    movement::transpose(&order.inverse(), &single(twin, &operands, &last(output)?)?, output)
}

/// A layer with one result. Its kernel may count on that result not being empty.
fn single(layer: &Layer, inputs: &[&Tensor], output: &TensorInfo) -> Result<Tensor> {
    if output.elements() == 0 {
        indexing::check_indices(layer, inputs)?;
        return Ok(Tensor::zeros(output.clone())?);
    }
    let has = |data_type| inputs.first().is_some_and(|input| input.data_type() == data_type);
    match layer {
        Layer::Comparison(layer) if has(DataType::String) => strings::compare(layer, inputs[0], inputs[1], output),
        Layer::ElementwiseBinary(_) if has(DataType::String) => strings::join(inputs[0], inputs[1], output),
        Layer::Comparison(layer) if has(DataType::U64) => unsigned::compare(layer, inputs[0], inputs[1], output),
        Layer::ElementwiseBinary(layer) if has(DataType::U64) => unsigned::binary(layer, inputs[0], inputs[1], output),
        Layer::ElementwiseUnary(layer) if has(DataType::U64) => unsigned::unary(layer, inputs[0], output),
        Layer::Activation(layer) => activation::activation(layer, inputs[0], output),
        Layer::ArgMinMax(layer) => reduction::arg_min_max(layer, inputs[0], output),
        Layer::BatchMatMul(layer) => matrix::batch_mat_mul(layer, inputs[0], inputs[1], output),
        Layer::BatchNormalization(layer) => normalization::batch(layer, inputs, output),
        Layer::BatchToSpaceNd(layer) => blocks::batch_to_space(layer, inputs[0], output),
        Layer::Bitcast(_) => conversion::bitcast(inputs[0], output),
        Layer::BlockDequantize(layer) => matrix::block_dequantize(layer, inputs, output),
        Layer::BlockFullyConnected(layer) => matrix::block_fully_connected(layer, inputs, output),
        Layer::BroadcastTo(_) => movement::broadcast_to(inputs[0], output),
        Layer::Cast(_) => conversion::cast(inputs[0], output),
        Layer::ChannelShuffle(layer) => blocks::channel_shuffle(layer, inputs[0], output),
        Layer::Comparison(layer) => elementwise::compare(layer, inputs[0], inputs[1], output),
        Layer::Concat(layer) => joining::concat(layer, inputs, output),
        Layer::Convolution2d(layer) => convolution::convolution_2d(layer, inputs, output),
        Layer::Convolution3d(layer) => convolution::convolution_3d(layer, inputs, output),
        Layer::CumulativeSum(layer) => reduction::cumulative_sum(layer, inputs[0], output),
        Layer::DepthToSpace(layer) => blocks::depth_to_space(layer, inputs[0], output),
        Layer::DepthwiseConvolution2d(layer) => convolution::depthwise(layer, inputs, output),
        Layer::Dequantize(_) => from_floats(output, inputs[0].to_f32()),
        Layer::DynamicSlice(layer) => indexing::dynamic_slice(layer, inputs[0], inputs[1], output),
        Layer::UpdateCache(layer) => indexing::update_cache(layer, inputs, output),
        Layer::DynamicUpdateSlice(_) => indexing::dynamic_update_slice(inputs, output),
        Layer::ElementwiseBinary(layer) => elementwise::binary(layer, inputs[0], inputs[1], output),
        Layer::ElementwiseUnary(layer) => activation::unary(layer.operation, inputs[0], output),
        Layer::FakeQuantization(layer) => conversion::fake_quantize(layer, inputs[0], output),
        Layer::Fill(layer) => from_floats(output, vec![layer.value; output.elements()]),
        Layer::FullyConnected(layer) => matrix::fully_connected(layer, inputs, output),
        Layer::Gather(layer) => indexing::gather(layer, inputs[0], inputs[1], output),
        Layer::GatherElements(layer) => indexing::gather_elements(layer, inputs, output),
        Layer::GatherNd(_) => indexing::gather_nd(inputs[0], inputs[1], output),
        Layer::GroupNormalization(layer) => normalization::group(layer, inputs, output),
        Layer::Gru(layer) => recurrent::gru(layer, inputs, output),
        Layer::InstanceNormalization(layer) => normalization::instance(layer, inputs[0], output),
        Layer::IntegerConvolution2d(layer) => integer::convolution_2d(layer, inputs, output),
        Layer::IntegerMatMul(layer) => integer::mat_mul(layer, inputs, output),
        Layer::L2Normalization(layer) => normalization::l2(layer, inputs[0], output),
        Layer::LogicalBinary(layer) => elementwise::logical(layer, inputs[0], inputs[1], output),
        Layer::LogSoftmax(layer) => normalization::log_softmax(layer, inputs[0], output),
        Layer::Lookup(_) => lookup::lookup(inputs[0], inputs[1], output),
        Layer::Normalization(layer) => normalization::local_response(layer, inputs[0], output),
        Layer::OneHot(layer) => indexing::one_hot(layer, inputs, output),
        Layer::Pad(layer) => movement::pad(layer, inputs, output),
        Layer::Permute(layer) => movement::transpose(&layer.as_transpose(), inputs[0], output),
        Layer::Pooling2d(layer) => pooling::pooling_2d(layer, inputs[0], output),
        Layer::Pooling3d(layer) => pooling::pooling_3d(layer, inputs[0], output),
        Layer::Prelu(_) => elementwise::prelu(inputs[0], inputs[1], output),
        Layer::Quantize(layer) => conversion::quantize(layer, inputs[0], output),
        Layer::Rank(_) => from_integers(output, [inputs[0].shape().rank() as i64]),
        Layer::Reduce(layer) => reduction::reduce(layer, inputs[0], output),
        Layer::Reshape(_) => Ok(inputs[0].clone().reinterpret(output.clone())?),
        Layer::Resize(layer) => resize::resize(layer, inputs[0], output),
        Layer::ReverseSequence(layer) => indexing::reverse_sequence(layer, inputs[0], inputs[1], output),
        Layer::ReverseV2(layer) => movement::reverse(layer, inputs[0], output),
        Layer::Rfft2d(layer) => signal::rfft_2d(layer, inputs[0], output),
        Layer::Attention(layer) => transformer::attention(layer, inputs, output),
        Layer::LayerNormalization(layer) => transformer::layer_normalization(layer, inputs, output),
        Layer::RotaryEmbedding(layer) => transformer::rotary_embedding(layer, inputs, output),
        Layer::RoiAlign(layer) => regions::roi_align(layer, inputs, output),
        Layer::Rnn(layer) => recurrent::rnn(layer, inputs, output),
        Layer::ScatterElements(layer) => indexing::scatter_elements(layer, inputs, output),
        Layer::ScatterNd(layer) => indexing::scatter_nd(layer, inputs, output),
        Layer::Select(_) => elementwise::select(inputs, output),
        Layer::ShapeOf(_) => from_integers(output, inputs[0].shape().iter().map(|&dim| dim as i64)),
        Layer::Slice(layer) => movement::slice(layer, inputs[0], output),
        Layer::Softmax(layer) => normalization::softmax(layer, inputs[0], output),
        Layer::SpaceToBatchNd(layer) => blocks::space_to_batch(layer, inputs[0], output),
        Layer::SpaceToDepth(layer) => blocks::space_to_depth(layer, inputs[0], output),
        Layer::SplitToSequence(layer) => sequences::split(layer, inputs[0], inputs[1]),
        Layer::Stack(layer) => joining::stack(layer, inputs, output),
        Layer::StridedSlice(layer) => movement::strided_slice(layer, inputs[0], output),
        Layer::Tile(_) => movement::tile(inputs[0], output),
        Layer::Transpose(layer) => movement::transpose(layer, inputs[0], output),
        Layer::TransposeConvolution2d(layer) => convolution::transposed(layer, inputs, output),
        Layer::TreeEnsemble(layer) => trees::tree_ensemble(layer, inputs, output),
        Layer::WeightedGather(layer) => weighted_gather::weighted_gather(layer, inputs, output),
        Layer::WriteSizes(layer) => from_integers(output, layer.sizes.iter().map(|size| size.get() as i64)),
        Layer::ZipMap(_) => maps::zip(inputs[0], inputs[1], output),
        _ => Err(no_kernel()),
    }
}

fn no_kernel() -> BackendError {
    BackendError::new("cpu-ref has no kernel for it")
}
