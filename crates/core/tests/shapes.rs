//! Shape rules and the messages of their refusals, as tables that are kept in snapshots.

use std::sync::Arc;

use ulna_core::DataType::{Bool, F16, F32, I8, I32, I64};
use ulna_core::layers::*;
use ulna_core::{DataType, Encoding, Graph, Layer, QuantParams, Quantization, TensorInfo};

fn of(data_type: DataType, dims: &[usize]) -> TensorInfo {
    TensorInfo::new(dims, data_type).unwrap()
}

fn f(dims: &[usize]) -> TensorInfo {
    of(F32, dims)
}

fn q(dims: &[usize]) -> TensorInfo {
    TensorInfo::new(dims, Encoding::quantized(I8, 0.5, 0)).unwrap()
}

fn per_channel(dims: &[usize], axis: usize) -> TensorInfo {
    TensorInfo::new(dims, Encoding::with(I8, Quantization::per_channel(axis, vec![QuantParams::UNIT; dims[axis]])))
        .unwrap()
}

fn list<'a>(infos: impl IntoIterator<Item = &'a TensorInfo>) -> String {
    infos.into_iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

/// One line with the layer's results, or the error.
fn add(layer: impl Into<Layer>, operands: &[TensorInfo]) -> Result<String, String> {
    let mut graph = Graph::new();
    let inputs: Vec<_> = operands.iter().map(|info| graph.input("", info.clone())).collect();
    graph.add_node("it", layer, &inputs, &[]).map_err(|error| error.to_string())?;
    Ok(format!("{}({}) = {}", graph.node(0).layer().kind(), list(operands), list(graph.node(0).output_infos())))
}

fn identity(info: TensorInfo) -> Arc<Graph> {
    let mut graph = Graph::new();
    let value = graph.input("", info);
    graph.output("", value).unwrap();
    graph.into()
}

#[test]
fn results() {
    let (first, image) = (DataLayout::ChannelsFirst, || f(&[1, 9, 8, 6]));
    let pool = Pooling2d::new(PoolingAlgorithm::Max, [2, 2]).stride([2, 2]);
    let strided = StridedSlice::new(vec![0, 0, -1, 7], vec![0, 0, 0, 0], vec![1, 1, 1, -2]);
    let lines = [
        add(Convolution2d::new().stride([2, 1]).dilation([1, 3]), &[image(), f(&[4, 3, 3, 6])]),
        add(Convolution2d::new().padding([[1, 1], [0, 2]]), &[image(), of(F16, &[4, 3, 3, 3]), f(&[4])]),
        add(Convolution2d::new().layout(first), &[image(), f(&[4, 9, 3, 2])]),
        add(DepthwiseConvolution2d::new(), &[q(&[1, 5, 5, 2]), per_channel(&[1, 3, 3, 4], 3), of(I32, &[4])]),
        add(TransposeConvolution2d::new().stride([2, 2]), &[image(), f(&[4, 3, 3, 6])]),
        add(Convolution3d::new(), &[f(&[1, 4, 5, 6, 2]), f(&[2, 3, 4, 2, 7])]),
        add(pool.clone(), &[image()]),
        add(pool.rounding(OutputShapeRounding::Ceiling), &[image()]),
        add(FullyConnected::new(), &[image(), f(&[5, 48])]),
        add(FullyConnected::new().keep_dims(true).inputs_first(true), &[image(), q(&[6, 5])]),
        add(BatchMatMul::new().transpose_y(true), &[f(&[2, 1, 3, 4]), f(&[5, 6, 4])]),
        add(ElementwiseBinary::new(BinaryOperation::Add), &[f(&[3, 1]), f(&[2, 1, 0])]),
        add(Comparison::new(ComparisonOperation::Less), &[q(&[]), q(&[2])]),
        add(Reduce::new(ReduceOperation::Mean).axes(Some(vec![1, -3, 2])), &[image()]),
        add(Reduce::new(ReduceOperation::Sum).keep_dims(true), &[image()]),
        add(ArgMinMax::new(ArgMinMaxFunction::Max), &[image()]),
        add(TopK::new(2), &[image()]),
        add(Transpose::new(vec![1, 2, 0]), &[f(&[2, 3, 4])]),
        add(Permute::new(vec![1, 2, 0]), &[f(&[2, 3, 4])]),
        add(strided.ellipsis_mask(1).new_axis_mask(2).shrink_axis_mask(4).end_mask(8), &[image()]),
        add(Pad::new(vec![[1, 2]]).mode(PaddingMode::Reflect), &[f(&[3])]),
        add(Concat::at(vec![vec![0, 2], vec![0, 0]]), &[f(&[2, 1]), f(&[2, 2])]),
        add(Splitter::along(&[2, 5], 1, &[1, 4]), &[f(&[2, 5])]),
        add(Stack::new(-1), &[f(&[3]), f(&[3])]),
        add(Gather::new().axis(1), &[image(), of(I64, &[])]),
        add(GatherNd::new(), &[image(), of(I32, &[5, 2])]),
        add(OneHot::new(4).axis(0), &[of(I32, &[2]), f(&[]), f(&[])]),
        add(SpaceToBatchNd::new(vec![2, 3], vec![[0, 0], [1, 2]]).layout(first), &[image()]),
        add(DepthToSpace::new(3).layout(first), &[image()]),
        add(Rfft2d::new([4, 16]), &[image()]),
        add(DetectionPostProcess::new(3, 5), &[f(&[1, 7, 4]), f(&[1, 7, 4]), f(&[7, 4])]),
        add(If::new(identity(f(&[2])), identity(f(&[2]))), &[of(Bool, &[]), f(&[2])]),
    ];
    insta::assert_snapshot!(lines.map(Result::unwrap).join("\n"));
}

#[test]
fn refusals() {
    let image = || f(&[1, 4, 4, 6]);
    let sum = || ElementwiseBinary::new(BinaryOperation::Add);
    let lines = [
        add(Convolution2d::new(), &[image(), f(&[4, 3, 3, 8])]),
        add(Convolution2d::new(), &[image()]),
        add(Convolution2d::new(), &[image(), f(&[4, 5, 3, 6])]),
        add(Convolution2d::new().stride([0, 1]), &[image(), f(&[4, 3, 3, 6])]),
        add(Convolution2d::new(), &[image(), f(&[4, 3, 3, 6]), f(&[5])]),
        add(Convolution2d::new(), &[q(&[1, 4, 4, 6]), f(&[4, 3, 3, 6])]),
        add(Convolution2d::new(), &[q(&[1, 4, 4, 3]), per_channel(&[3, 3, 3, 3], 3)]),
        add(DepthwiseConvolution2d::new(), &[image(), f(&[1, 3, 3, 8])]),
        add(FullyConnected::new(), &[image(), f(&[2, 5])]),
        add(BatchMatMul::new(), &[f(&[2, 3]), f(&[2, 3])]),
        add(sum(), &[f(&[2, 3]), f(&[2])]),
        add(sum(), &[f(&[2]), of(I32, &[2])]),
        add(sum(), &[per_channel(&[2], 0), q(&[2])]),
        add(sum().clamp(Clamp { min: 1.0, max: 0.0 }), &[f(&[2]), f(&[2])]),
        add(Softmax::new(), &[of(I32, &[2])]),
        add(Softmax::new().axis(4), &[image()]),
        add(Quantize::new(), &[image()]),
        add(Reshape::new(vec![5]), &[image()]),
        add(Transpose::new(vec![0, 0]), &[f(&[2, 2])]),
        add(Slice::new(vec![2], vec![1 << 31]), &[f(&[3])]),
        add(Pad::new(vec![[3, 0]]).mode(PaddingMode::Reflect), &[f(&[3])]),
        add(Tile::new(vec![1 << 30]), &[f(&[3])]),
        add(Concat::new(0), &[f(&[2, 3]), f(&[2, 4])]),
        add(Concat::at(vec![vec![0], vec![1], vec![4]]), &[f(&[2]), f(&[2]), f(&[1])]),
        add(Gather::new(), &[image(), f(&[2])]),
        add(ChannelShuffle::new(4, -1), &[image()]),
        add(Lstm::new(), &[image()]),
        add(If::new(identity(f(&[2])), identity(f(&[3]))), &[of(Bool, &[]), f(&[2])]),
        add(While::new(identity(f(&[2])), identity(f(&[2]))), &[f(&[2])]),
    ];
    insta::assert_snapshot!(lines.map(Result::unwrap_err).join("\n"));
}

#[test]
fn same_padding_puts_an_odd_element_last() {
    assert_eq!(same_padding(224, 3, 2, 1), [0, 1]);
    assert_eq!(same_padding(7, 3, 1, 2), [2, 2]);
    assert_eq!(same_padding(8, 1, 3, 1), [0, 0]);
}
