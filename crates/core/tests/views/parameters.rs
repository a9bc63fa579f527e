use std::collections::HashSet;
use std::sync::Arc;

use ulna_core::layers::*;
use ulna_core::{Layer, QuantParams};

use crate::{floats, indices, quantized, single};

/// Every kind of layer. Numbers differ from each other, so that one in the wrong place shows.
fn descriptors() -> Vec<Layer> {
    let first = DataLayout::ChannelsFirst;
    let padding = [[1, 2], [3, 4]];
    let padding_3d = [[5, 6], [1, 2], [3, 4]];
    let graph = Arc::new(single(Activation::relu(), &[floats(&[1])]));
    let pool = Pooling2d::new(PoolingAlgorithm::Average, [7, 8]).rounding(OutputShapeRounding::Ceiling);
    let slice = StridedSlice::new(vec![0, -1], vec![2, 3], vec![1, -2]).begin_mask(1).end_mask(2).shrink_axis_mask(3);
    let lstm = Lstm::new().cell_clip(3.0).projection(true).layer_norm(true).gate_scales([0.1, 0.2, 0.3, 0.4]);
    let detection = DetectionPostProcess::new(90, 10).score_threshold(0.25).scales([10.0, 11.0, 5.0, 5.5]);
    vec![
        Activation::bounded_relu(-1.0, 6.0).into(),
        ArgMinMax::new(ArgMinMaxFunction::Max).into(),
        BatchMatMul::new().transpose_y(true).into(),
        BatchNormalization::new().layout(first).into(),
        BatchToSpaceNd::new(vec![2, 3], padding.into()).into(),
        Bitcast::new().into(),
        BroadcastTo::new(vec![2, 3]).into(),
        Cast::new().into(),
        ChannelShuffle::new(4, -1).into(),
        Comparison::new(ComparisonOperation::GreaterOrEqual).into(),
        Concat::new(-1).into(),
        Concat::at(vec![vec![0, 0], vec![0, 16]]).into(),
        Convolution2d::new().padding(padding).stride([5, 6]).dilation([7, 8]).clamp(Clamp::RELU6).into(),
        Convolution3d::new().padding(padding_3d).stride([7, 8, 9]).layout(first).into(),
        CumulativeSum::new(1).reverse(true).into(),
        DepthToSpace::new(2).into(),
        DepthwiseConvolution2d::new().padding(padding).stride([5, 6]).clamp(Clamp::RELU).into(),
        Dequantize::new().into(),
        detection.into(),
        DynamicSlice::new(vec![2, 3]).into(),
        DynamicUpdateSlice::new().into(),
        ElementwiseBinary::new(BinaryOperation::SqDiff).into(),
        ElementwiseUnary::new(UnaryOperation::Floor).into(),
        FakeQuantization::new().into(),
        Fill::new(vec![2, 3]).value(1.5).into(),
        FullyConnected::new().into(),
        Gather::new().axis(2).batch_dims(1).into(),
        GatherNd::new().into(),
        If::new(graph.clone(), Arc::default()).into(),
        InstanceNormalization::new().gamma(2.0).beta(3.0).epsilon(0.001).into(),
        L2Normalization::new().into(),
        LogicalBinary::new(LogicalBinaryOperation::LogicalOr).into(),
        LogSoftmax::new().beta(0.5).into(),
        lstm.hidden_grid(Some(QuantParams { scale: 0.007, zero_point: -3 })).into(),
        Lstm::new().activation(Activation::new(ActivationFunction::Elu)).coupled_gates(true).into(),
        NonMaxSuppression::new(20).into(),
        Normalization::new(5).alpha(2.0).k(3.0).into(),
        OneHot::new(7).into(),
        Pad::new(padding.into()).value(0.5).into(),
        Permute::new(vec![0, 2, 3, 1]).into(),
        pool.padding(padding).stride([5, 6]).into(),
        Pooling3d::new(PoolingAlgorithm::L2, [7, 8, 9]).padding(padding_3d).stride([1, 2, 3]).into(),
        Prelu::new().into(),
        Quantize::new().into(),
        Random::new(Distribution::Normal, vec![2, 3]).seed([4, 5]).into(),
        Rank::new().into(),
        Reduce::new(ReduceOperation::Mean).axes(Some(vec![1, 2])).keep_dims(true).into(),
        Reduce::new(ReduceOperation::Sum).into(),
        Reduce::new(ReduceOperation::Max).axes(Some(Vec::new())).into(),
        Reshape::new(vec![1, 224, 224, 3]).into(),
        Resize::new(ResizeMethod::NearestNeighbor, [20, 30]).align_corners(true).into(),
        ReverseSequence::new(1, 0).into(),
        ReverseV2::new(vec![0, -1]).into(),
        Rfft2d::new([4, 16]).into(),
        ScatterNd::new(ScatterNdFunction::Add, vec![8]).into(),
        Select::new().into(),
        ShapeOf::new().into(),
        Slice::new(vec![0, 1], vec![2, 3]).into(),
        Softmax::new().into(),
        SpaceToBatchNd::new(vec![2, 3], padding.into()).into(),
        SpaceToDepth::new(2).layout(first).into(),
        Splitter::along(&[1, 5, 3], 1, &[2, 3]).into(),
        Stack::new(1).into(),
        StandIn::new("Custom".into(), vec![floats(&[1])]).options(vec![0; 3]).into(),
        slice.ellipsis_mask(4).new_axis_mask(5).into(),
        Svdf::new(2).clamp(Clamp::RELU).into(),
        Tile::new(vec![1, 2]).into(),
        TopK::new(5).into(),
        Transpose::new(vec![0, 3, 1, 2]).into(),
        TransposeConvolution2d::new().padding(padding).stride([5, 6]).output_size(Some([20, 30])).into(),
        While::new(Arc::default(), graph).into(),
        Attention::new(0.125).keys_by_position(true).into(),
        BlockFullyConnected::new(4).quantize_inputs(true).into(),
        LayerNormalization::new().centered(false).into(),
        GatherElements::new(1).into(),
        ScatterElements::new(ScatterNdFunction::Max, 2).into(),
        WeightedGather::new(3).into(),
        Gru::new().resets_late(true).into(),
        Rnn::new().into(),
        GroupNormalization::new(32).into(),
        TreeEnsemble::new(3, 6).aggregate(TreeAggregate::Max).into(),
        RoiAlign::new([2, 3]).samples(4).into(),
        RotaryEmbedding::new().into(),
        NonZero::new(3).into(),
        ReadSizes::new().into(),
        Unique::new().into(),
        WriteSizes::new(vec![2], vec![7, 9]).into(),
        AssumeSizes::new(vec![[7.into(), 9.into()]]).into(),
        DynamicQuantize::new().fusible(true).into(),
        IntegerMatMul::new().transpose_y(true).into(),
        IntegerConvolution2d::new().stride([2, 3]).into(),
        BlockDequantize::new(4, 60).into(),
        Lookup::new().into(),
        SplitToSequence::new(1).keep_axis(false).into(),
        ConcatFromSequence::new(0, vec![2, 3]).new_axis(true).into(),
        ItemShapes::new(2).into(),
        ZipMap::new().into(),
        UnzipMap::new(4).into(),
    ]
}

fn section(layer: &Layer, parameters: &[(String, String)]) -> String {
    let keys: HashSet<_> = parameters.iter().map(|(key, _)| key).collect();
    assert_eq!(keys.len(), parameters.len(), "{} repeats a key", layer.kind());
    parameters.iter().fold(format!("{}\n", layer.kind()), |text, (key, value)| text + &format!("    {key} : {value}\n"))
}

#[test]
fn every_descriptor() {
    let descriptors = descriptors();
    let image = || floats(&[1, 6, 8, 4]);
    let first = DataLayout::ChannelsFirst;
    let placed = [
        single(Convolution2d::new(), &[image(), floats(&[5, 2, 3, 4]), floats(&[5])]),
        single(Convolution2d::new().layout(first), &[image(), floats(&[5, 6, 2, 3])]),
        single(DepthwiseConvolution2d::new(), &[image(), floats(&[1, 5, 3, 8])]),
        single(FullyConnected::new().inputs_first(true), &[image(), floats(&[4, 2])]),
        single(FullyConnected::new(), &[image(), quantized(&[2, 4])]),
        single(Concat::new(3), &[image(), image()]),
        single(Stack::new(0), &[image(), image()]),
        single(Pad::new(vec![[1, 1]]), &[floats(&[2]), floats(&[])]),
        single(ScatterNd::new(ScatterNdFunction::Update, vec![8]), &[indices(&[2, 1]), floats(&[2])]),
    ];
    let alone: String = descriptors.iter().map(|layer| section(layer, &layer.parameters())).collect();
    let placed: String =
        placed.iter().map(|graph| section(graph.node(0).layer(), &graph.node(0).parameters())).collect();
    insta::assert_snapshot!(format!("{alone}\nWith operands\n\n{placed}"));
}
