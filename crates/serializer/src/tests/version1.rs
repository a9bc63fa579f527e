//! `version1.ulna` was saved from this network by the first release, and must load as this network for ever.
//!
//! Never write that file again, and change this code only to follow a rename. What a later release adds goes into a
//! file of its own.

use std::collections::BTreeSet;
use std::sync::Arc;

use ulna_core::DataType::{Bool, Complex64, F16, F32, I8, I16, I32, I64, U8};
use ulna_core::layers::DataLayout::{ChannelsFirst, ChannelsLast};
use ulna_core::layers::*;
use ulna_core::{DataType, Encoding, Graph, Network, QuantParams, Quantization, Tensor, TensorInfo, ValueId};

use super::{info, read};

pub const FILE: &[u8] = include_bytes!("version1.ulna");

#[test]
fn the_first_release_s_file_loads_as_it_was_saved() {
    let (loaded, expected) = (read(FILE).unwrap(), network());
    let nodes = |network: &Network| {
        let graphs = network.signatures().iter().map(|signature| &signature.graph);
        graphs.flat_map(Graph::nodes).map(|node| (*node).clone()).collect::<Vec<_>>()
    };
    // One by one first, for a message that can be read.
    nodes(&loaded).iter().zip(nodes(&expected)).for_each(|(loaded, expected)| assert_eq!(*loaded, expected));
    assert!(loaded == expected);
    assert_eq!(nodes(&loaded).iter().map(|node| node.layer.kind()).collect::<BTreeSet<_>>().len(), 65);
}

/// Adds a layer with all its optional fields at the defaults of the first release, which the file leaves out; then,
/// for each field, one in which only that has another value.
macro_rules! vary {
    ($graph:ident, $layer:expr, $operands:expr, $($field:ident: $default:expr => $other:expr),*) => {
        let plain = $layer$(.$field($default))*;
        for layer in [plain.clone(), $(plain.clone().$field($other)),*] {
            $graph.add_node("", layer, &$operands, &[]).unwrap();
        }
    };
}

fn add(g: &mut Graph, layer: impl Into<Layer>, operands: &[ValueId]) -> Vec<ValueId> {
    g.add_node("", layer, operands, &[]).unwrap()
}

fn input(g: &mut Graph, dims: &[usize], data_type: DataType) -> ValueId {
    g.input(format!("input {}", g.inputs().len()), info(dims, data_type))
}

/// 0, 1, 2 and so on, as far as the type has them.
fn counting(info: TensorInfo) -> Tensor {
    Tensor::from_f32(info.clone(), &(0..info.fixed_elements().unwrap()).map(|at| at as f32).collect::<Vec<_>>())
        .unwrap()
}

fn weights(g: &mut Graph, dims: &[usize]) -> ValueId {
    g.constant(counting(info(dims, F32)))
}

pub fn network() -> Network {
    let graph = |build: fn(&mut Graph)| {
        let mut graph = Graph::new();
        build(&mut graph);
        graph
    };
    let mut network = Network::new("tensors", graph(tensors));
    network.add_signature("control", graph(control)).unwrap();
    network.add_signature("windows", graph(windows)).unwrap();
    network.add_signature("elementwise", graph(elementwise)).unwrap();
    network.add_signature("reductions", graph(reductions)).unwrap();
    network.add_signature("movement", graph(movement)).unwrap();
    network.add_signature("special", graph(special)).unwrap();
    network
}

fn tensors(g: &mut Graph) {
    for data_type in [F32, F16, I8, U8, I16, I32, I64, Bool] {
        let constant = g.constant(counting(info(&[3], data_type)));
        g.output(data_type.to_string(), constant).unwrap();
    }
    g.constant(Tensor::from_values([], &[ulna_core::Complex { re: 1.0, im: -2.0 }]).unwrap());
    g.constant(Tensor::zeros(info(&[2, 0], F32)).unwrap());
    let params = [QuantParams { scale: 0.5, zero_point: -3 }, QuantParams { scale: 0.25, zero_point: 4 }];
    let per_channel = Encoding::with(I8, Quantization::per_channel(1, params));
    let table = g.constant(counting(TensorInfo::new([3, 2], per_channel).unwrap()));
    let floats = g.add_node("größe \"a\"\n", Dequantize::new(), &[table], &[]).unwrap()[0];
    g.add_as(Quantize::new(), &[floats], Encoding::quantized(U8, 0.125, 128)).unwrap();
    g.add_as(Cast::new(), &[floats], I64).unwrap();
    vary!(g, FakeQuantization::new(), [floats], min: -6.0 => -1.0, max: 6.0 => 2.0, bits: 8 => 4);
    g.state("counter", counting(info(&[2], F32))).unwrap();
}

fn control(g: &mut Graph) {
    let subgraph = |build: &dyn Fn(&mut Graph, ValueId) -> ValueId| {
        let mut graph = Graph::new();
        let x = input(&mut graph, &[2], F32);
        let y = build(&mut graph, x);
        graph.output("y", y).unwrap();
        Arc::new(graph)
    };
    let same = subgraph(&|_, x| x);
    let relu = subgraph(&|g, x| add(g, Activation::relu(), &[x])[0]);
    let never = subgraph(&|g, _| g.constant(counting(info(&[], Bool))));
    let looping = subgraph(&|g, x| add(g, While::new(never.clone(), relu.clone()), &[x])[0]);
    let flag = input(g, &[1], Bool);
    let state = g.state("counter", counting(info(&[2], F32))).unwrap();
    let next = add(g, If::new(looping, same), &[flag, state])[0];
    g.update_state(state, next).unwrap();
    add(g, While::new(never, relu), &[next]);
    add(g, StandIn::new("Log".into(), vec![]), &[next]);
    vary!(g, StandIn::new("Custom".into(), vec![info(&[1], I32), info(&[], Complex64)]), [next, flag],
        options: vec![] => vec![0, 255, 7]);
}

fn windows(g: &mut Graph) {
    let (image, volume) = (input(g, &[4; 4], F32), input(g, &[4; 5], F32));
    let [filter, taps, cube, bias] = [&[4; 4][..], &[1, 2, 2, 4], &[1, 2, 2, 4, 1], &[4]].map(|dims| weights(g, dims));
    let (padding, padding3) = ([[1, 2], [3, 4]], [[1, 2], [3, 4], [5, 6]]);
    vary!(g, Convolution2d::new(), [image, filter, bias],
        padding: [[0; 2]; 2] => padding, stride: [1; 2] => [2, 3], layout: ChannelsLast => ChannelsFirst,
        clamp: Clamp::NONE => Clamp::RELU6);
    vary!(g, Convolution2d::new().padding(padding), [image, filter], dilation: [1; 2] => [2, 3]);
    vary!(g, DepthwiseConvolution2d::new(), [image, taps],
        padding: [[0; 2]; 2] => padding, stride: [1; 2] => [2, 3], dilation: [1; 2] => [3, 2],
        layout: ChannelsLast => ChannelsFirst, clamp: Clamp::NONE => Clamp::RELU);
    vary!(g, TransposeConvolution2d::new(), [image, filter],
        padding: [[0; 2]; 2] => padding, stride: [1; 2] => [2, 3], output_size: None => Some([5, 6]),
        layout: ChannelsLast => ChannelsFirst, clamp: Clamp::NONE => Clamp::RELU);
    vary!(g, Convolution3d::new(), [volume, cube],
        padding: [[0; 2]; 3] => padding3, stride: [1; 3] => [1, 2, 3], dilation: [1; 3] => [3, 2, 1],
        layout: ChannelsLast => ChannelsFirst, clamp: Clamp::NONE => Clamp::RELU);
    for algorithm in [PoolingAlgorithm::Max, PoolingAlgorithm::Average, PoolingAlgorithm::L2] {
        add(g, Pooling2d::new(algorithm, [1, 2]), &[image]);
    }
    vary!(g, Pooling2d::new(PoolingAlgorithm::Max, [2, 3]), [image],
        padding: [[0; 2]; 2] => padding, stride: [1; 2] => [2, 3],
        padding_method: PaddingMethod::Exclude => PaddingMethod::IgnoreValue,
        rounding: OutputShapeRounding::Floor => OutputShapeRounding::Ceiling,
        layout: ChannelsLast => ChannelsFirst, clamp: Clamp::NONE => Clamp::RELU);
    vary!(g, Pooling3d::new(PoolingAlgorithm::Average, [1, 2, 3]), [volume],
        padding: [[0; 2]; 3] => padding3, stride: [1; 3] => [3, 2, 1],
        padding_method: PaddingMethod::Exclude => PaddingMethod::IgnoreValue,
        rounding: OutputShapeRounding::Floor => OutputShapeRounding::Ceiling,
        layout: ChannelsLast => ChannelsFirst, clamp: Clamp::NONE => Clamp::RELU);
    add(g, Resize::new(ResizeMethod::NearestNeighbor, [1, 2]), &[image]);
    vary!(g, Resize::new(ResizeMethod::Bilinear, [5, 6]), [image],
        align_corners: false => true, half_pixel_centers: false => true, layout: ChannelsLast => ChannelsFirst);
    vary!(g, SpaceToDepth::new(2), [image], layout: ChannelsLast => ChannelsFirst);
    vary!(g, DepthToSpace::new(2), [image], layout: ChannelsLast => ChannelsFirst);
    vary!(g, SpaceToBatchNd::new(vec![1, 2], vec![[0, 1], [2, 4]]), [image], layout: ChannelsLast => ChannelsFirst);
    vary!(g, BatchToSpaceNd::new(vec![1, 2], vec![[0, 1], [2, 4]]), [image], layout: ChannelsLast => ChannelsFirst);
    add(g, ChannelShuffle::new(2, -1), &[image]);
    let square = weights(g, &[4, 4]);
    vary!(g, FullyConnected::new(), [image, square, bias],
        inputs_first: false => true, keep_dims: false => true, asymmetric_inputs: true => false,
        clamp: Clamp::NONE => Clamp { min: -1.0, max: 1.0 });
    vary!(g, BatchMatMul::new(), [image, square],
        transpose_x: false => true, transpose_y: false => true, asymmetric_inputs: true => false);
}

fn elementwise(g: &mut Graph) {
    let (x, flags) = (input(g, &[2], F32), input(g, &[2], Bool));
    {
        use ActivationFunction::*;
        let bent = [Sigmoid, ReLu, BoundedReLu, SoftReLu, LeakyReLu, Elu, HardSwish, Gelu, GeluTanH];
        for function in bent.into_iter().chain([Abs, Sqrt, Square]) {
            add(g, Activation::new(function).a(1.0).b(0.0), &[x]);
        }
        vary!(g, Activation::new(Linear), [x], a: 1.0 => 2.0, b: 0.0 => 3.0);
        vary!(g, Activation::new(TanH), [x], a: 1.0 => 2.0, b: 1.0 => 0.0);
    }
    {
        use UnaryOperation::*;
        for operation in [Abs, Exp, Sqrt, Rsqrt, Neg, Log, Sin, Cos, Ceil, Floor, Round, Sign, Real, Imaginary] {
            add(g, ElementwiseUnary::new(operation), &[x]);
        }
        add(g, ElementwiseUnary::new(LogicalNot), &[flags]);
    }
    {
        use BinaryOperation::*;
        for operation in [Sub, Mul, Div, Maximum, Minimum, SqDiff, Power, FloorDiv, FloorMod, Atan2] {
            add(g, ElementwiseBinary::new(operation), &[x, x]);
        }
        vary!(g, ElementwiseBinary::new(Add), [x, x], clamp: Clamp::NONE => Clamp::RELU);
    }
    {
        use ComparisonOperation::*;
        for operation in [Equal, NotEqual, Greater, GreaterOrEqual, Less, LessOrEqual] {
            add(g, Comparison::new(operation), &[x, x]);
        }
    }
    for operation in [LogicalBinaryOperation::LogicalAnd, LogicalBinaryOperation::LogicalOr] {
        add(g, LogicalBinary::new(operation), &[flags, flags]);
    }
    add(g, Prelu::new(), &[x, x]);
    add(g, Select::new(), &[flags, x, x]);
}

fn reductions(g: &mut Graph) {
    use ReduceOperation::*;
    let x = input(g, &[4; 4], F32);
    let flags = input(g, &[2], Bool);
    let row = weights(g, &[4]);
    for (operation, operand) in [(Max, x), (Mean, x), (Min, x), (Prod, x), (Any, flags), (All, flags)] {
        add(g, Reduce::new(operation), &[operand]);
    }
    vary!(g, Reduce::new(Sum), [x], axes: None => Some(vec![1, -1]), keep_dims: false => true);
    add(g, Reduce::new(Sum).axes(Some(vec![])), &[x]);
    g.add_as(ArgMinMax::new(ArgMinMaxFunction::Min), &[x], I64).unwrap();
    vary!(g, ArgMinMax::new(ArgMinMaxFunction::Max), [x], axis: -1 => 2);
    vary!(g, CumulativeSum::new(1), [x], exclusive: false => true, reverse: false => true);
    add(g, TopK::new(3), &[x]);
    vary!(g, Softmax::new(), [x], beta: 1.0 => 2.0, axis: -1 => 1);
    vary!(g, LogSoftmax::new(), [x], beta: 1.0 => 2.0, axis: -1 => 1);
    vary!(g, L2Normalization::new(), [x], epsilon: 1e-12 => 0.5, layout: ChannelsLast => ChannelsFirst);
    vary!(g, BatchNormalization::new(), [x, row, row, row, row],
        epsilon: 1e-4 => 0.5, layout: ChannelsLast => ChannelsFirst);
    vary!(g, InstanceNormalization::new(), [x],
        gamma: 1.0 => 2.0, beta: 0.0 => 3.0, epsilon: 1e-12 => 0.5, layout: ChannelsLast => ChannelsFirst);
    vary!(g, Normalization::new(3), [x],
        channel: NormalizationChannel::Across => NormalizationChannel::Within,
        method: NormalizationMethod::LocalBrightness => NormalizationMethod::LocalContrast,
        alpha: 1.0 => 2.0, beta: 0.5 => 3.0, k: 1.0 => 4.0, layout: ChannelsLast => ChannelsFirst);
}

fn movement(g: &mut Graph) {
    let (x, one) = (input(g, &[3, 3], F32), weights(g, &[1]));
    let [pair, triple, coordinates] = [&[2][..], &[3], &[3, 1]].map(|dims| input(g, dims, I32));
    add(g, Reshape::new(vec![1, 9]), &[x]);
    add(g, Transpose::new(vec![1, 0]), &[x]);
    add(g, Permute::new(vec![1, 0]), &[x]);
    add(g, Slice::new(vec![0, 1], vec![1, 2]), &[x]);
    vary!(g, StridedSlice::new(vec![0, -1], vec![i64::MAX, 0], vec![1, -2]), [x],
        begin_mask: 0 => 1, end_mask: 0 => 2, shrink_axis_mask: 0 => 1, ellipsis_mask: 0 => 2, new_axis_mask: 0 => 1);
    add(g, Pad::new(vec![[1, 0]; 2]).mode(PaddingMode::Symmetric), &[x]);
    vary!(g, Pad::new(vec![[0, 1], [2, 0]]), [x], mode: PaddingMode::Constant => PaddingMode::Reflect, value: 0.0 => 2.0);
    add(g, Tile::new(vec![1, 2]), &[x]);
    add(g, BroadcastTo::new(vec![2, 3, 3]), &[x]);
    add(g, ReverseV2::new(vec![0, -1]), &[x]);
    vary!(g, Fill::new(vec![2]), [], value: 0.0 => 2.0);
    add(g, ShapeOf::new(), &[x]);
    add(g, Rank::new(), &[x]);
    vary!(g, Concat::new(1), [x, x], origins: None => Some(vec![vec![3, 0], vec![0, 0]]));
    add(g, Splitter::new(vec![Slice::new(vec![0, 1], vec![3, 2]), Slice::new(vec![2, 0], vec![1, 3])]), &[x]);
    add(g, Stack::new(-1), &[x, x]);
    vary!(g, Gather::new(), [x, triple], axis: 0 => 1);
    vary!(g, Gather::new().axis(1), [x, triple], batch_dims: 0 => 1);
    add(g, GatherNd::new(), &[x, coordinates]);
    {
        use ScatterNdFunction::*;
        for function in [Update, Add, Sub, Max, Min, Mul] {
            add(g, ScatterNd::new(function, vec![5, 3]), &[coordinates, x]);
        }
    }
    vary!(g, OneHot::new(5), [pair, one, one], axis: -1 => 0);
    add(g, DynamicSlice::new(vec![1, 2]), &[x, pair]);
    add(g, DynamicUpdateSlice::new(), &[x, x, pair]);
    add(g, ReverseSequence::new(1, 0), &[x, triple]);
}

fn special(g: &mut Graph) {
    let x = input(g, &[2, 2], F32);
    let matrix = weights(g, &[2, 2]);
    let row = weights(g, &[2]);
    let one = weights(g, &[1]);
    let lstm = |gate: &[ValueId], gates: usize| [vec![x; 3], gate.repeat(gates)].concat();
    let gate = [matrix, matrix, row];
    let wide_gate = [matrix, matrix, row, row];
    vary!(g, Lstm::new().coupled_gates(false).peephole(false).projection(false).layer_norm(false), lstm(&gate, 4),
        activation: Activation::new(ActivationFunction::TanH).a(1.0).b(1.0) => Activation::bounded_relu(-1.0, 6.0),
        cell_clip: 0.0 => 2.0, projection_clip: 0.0 => 3.0, projection_bias: false => true, time_major: false => true,
        asymmetric_inputs: false => true, gate_scales: [1.0 / 4096.0; 4] => [1.0, 2.0, 3.0, 4.0],
        hidden_grid: None => Some(QuantParams { scale: 0.5, zero_point: -7 }));
    add(g, Lstm::new().coupled_gates(true), &lstm(&gate, 3));
    add(g, Lstm::new().peephole(true), &[&lstm(&wide_gate, 2)[..], &gate, &wide_gate].concat());
    add(g, Lstm::new().projection(true), &[lstm(&gate, 4), vec![matrix]].concat());
    add(g, Lstm::new().layer_norm(true), &lstm(&wide_gate, 4));
    let state = input(g, &[2, 4], F32);
    vary!(g, Svdf::new(2), [x, matrix, matrix, state], clamp: Clamp::NONE => Clamp::RELU, asymmetric_inputs: false => true);
    add(g, Rfft2d::new([2, 4]), &[x]);
    let encodings = input(g, &[1, 2, 4], F32);
    let scores = input(g, &[1, 2, 3], F32);
    let boxes = weights(g, &[2, 4]);
    vary!(g, DetectionPostProcess::new(3, 5), [encodings, scores, boxes],
        max_classes_per_detection: 1 => 2, detections_per_class: 100 => 7, score_threshold: 0.0 => 0.25,
        iou_threshold: 0.5 => 0.75, regular_nms: false => true, scales: [10.0, 10.0, 5.0, 5.0] => [1.0, 2.0, 3.0, 4.0]);
    add(g, NonMaxSuppression::new(3), &[boxes, row, one, one]);
}
