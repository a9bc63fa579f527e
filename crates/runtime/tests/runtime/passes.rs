use std::sync::Arc;

use ulna_conformance::{Suite, Tolerance};
use ulna_core::layers::{BinaryOperation::*, DataLayout::ChannelsFirst, *};
use ulna_core::{DataType, Encoding, Graph, Tensor, TensorInfo, ValueId};
use ulna_runtime::optimize;

use crate::{binary, floats, session, sized, vector};

#[test]
fn optimizing_never_changes_an_answer() {
    let (mut faults, mut shortened) = (Vec::new(), 0);
    for case in Suite::new().cases().filter(|case| !case.kind.contains("large")) {
        let mut session = session(case.graph.clone());
        for (position, input) in case.inputs.iter().enumerate() {
            session.set_input(position, input.clone()).unwrap();
        }
        session.run().unwrap();
        let layers: usize = session.signature().partitions.iter().map(|partition| partition.layers.len()).sum();
        shortened += usize::from(layers < case.graph.nodes().len());
        if let Err(fault) = Tolerance::EXACT.check(session.outputs(), &case.reference().unwrap()) {
            faults.push(format!("{}: {fault}\n{case}", case.name));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(shortened > 300, "only {shortened} graphs got shorter");
}

/// A graph before and after, with the descriptors that are left. Its outputs are what `build` gives.
fn before_and_after(input: TensorInfo, build: impl FnOnce(&mut Graph, ValueId) -> Vec<ValueId>) -> String {
    let before = graph(input, build);
    let after = optimize(&before).unwrap();
    let descriptors: String = after.nodes().map(|node| format!("{:?}\n", node.layer())).collect();
    format!("{before}\nbecomes\n\n{after}\n{descriptors}")
}

fn graph(input: TensorInfo, build: impl FnOnce(&mut Graph, ValueId) -> Vec<ValueId>) -> Graph {
    let mut graph = Graph::new();
    let x = graph.input("x", input);
    build(&mut graph, x).into_iter().for_each(|value| graph.output("y", value).unwrap());
    graph
}

/// Declares tests that each take a snapshot of one graph.
macro_rules! snapshots {
    ($($name:ident($input:expr) $build:expr;)*) => {$(
        #[test]
        fn $name() {
            let text = before_and_after($input, $build);
            insta::assert_snapshot!(text);
        }
    )*};
}

/// Adds layers of one operand, one after another.
fn chain<const N: usize>(graph: &mut Graph, x: ValueId, layers: [Layer; N]) -> ValueId {
    layers.into_iter().fold(x, |x, layer| graph.add(layer, &[x]).unwrap())
}

fn ones(graph: &mut Graph, shape: &[usize], encoding: impl Into<Encoding>) -> ValueId {
    let info = TensorInfo::new(shape, encoding).unwrap();
    graph.constant(Tensor::from_f32(info.clone(), &vec![1.0; info.elements()]).unwrap())
}

fn convolve(graph: &mut Graph, x: ValueId, layer: Convolution2d, filter: &[usize]) -> ValueId {
    let filter = ones(graph, filter, graph.info(x).encoding().clone());
    graph.add(layer, &[x, filter]).unwrap()
}

fn image() -> TensorInfo {
    floats(&[1, 8, 8, 3])
}

fn int8(scale: f32) -> Encoding {
    Encoding::quantized(DataType::I8, scale, 0)
}

fn border() -> Layer {
    Pad::new(vec![[0, 0], [1, 1], [0, 1], [0, 0]]).into()
}

fn pool(algorithm: PoolingAlgorithm) -> Layer {
    Pooling2d::new(algorithm, [3, 3]).into()
}

snapshots! {
    constants_fold_and_dead_layers_go(floats(&[2])) |g, x| {
        chain(g, x, [Activation::relu().into(), Softmax::new().into()]);
        let shape = g.add(ShapeOf::new(), &[x]).unwrap();
        let count = g.add_as(Cast::new(), &[shape], DataType::F32).unwrap();
        vec![binary(g, Div, x, count)]
    };
    weights_stay_narrow(TensorInfo::new([4], DataType::I32).unwrap()) |g, x| {
        let half = || DataType::F16.into();
        let constants = [(&[100, 8][..], int8(0.5)), (&[2, 8], half()), (&[2], half())];
        let [table, weights, divisor] = constants.map(|(shape, encoding)| {
            let narrow = ones(g, shape, encoding);
            g.add(Dequantize::new(), &[narrow]).unwrap()
        });
        let rows = g.add(Gather::new(), &[table, x]).unwrap();
        let y = g.add(FullyConnected::new(), &[rows, weights]).unwrap();
        vec![binary(g, Div, y, divisor)]
    };
    identities_go(TensorInfo::new([2, 3], int8(0.5)).unwrap()) |g, x| {
        let whole = Slice::new(vec![0, 0], vec![2, 3]);
        let reals = chain(g, x, [whole.into(), Pad::new(vec![[0, 0]; 2]).into(), Dequantize::new().into()]);
        [0.5, 0.25].map(|scale| g.add_as(Quantize::new(), &[reals], int8(scale)).unwrap()).into()
    };
    reshapes_and_transposes_merge(floats(&[2, 3, 4])) |g, x| {
        let swap = || Transpose::new(vec![1, 0, 2]).into();
        let flat = || Reshape::new(vec![1, 6, 4]).into();
        vec![
            chain(g, x, [swap(), Permute::new(vec![2, 0, 1]).into()]),
            chain(g, x, [swap(), swap()]),
            chain(g, x, [Reshape::new(vec![24]).into(), flat(), swap()]),
        ]
    };
    transposes_merge_across_a_reshape_that_keeps_strides(image()) |g, x| {
        [[3, 64], [24, 8]].map(|dims| {
            let planes = Transpose::new(vec![0, 3, 1, 2]).into();
            chain(g, x, [planes, Reshape::new(dims.into()).into(), Transpose::new(vec![1, 0]).into()])
        }).into()
    };
    equal_siblings_merge(floats(&[2, 3])) |g, x| {
        [(); 2].map(|()| g.add(Transpose::new(vec![1, 0]), &[x]).unwrap()).into()
    };
    broadcasts_go_where_the_shape_allows(floats(&[3])) |g, x| {
        let [a, b] = [(); 2].map(|()| g.add(BroadcastTo::new(vec![2, 3]), &[x]).unwrap());
        vec![binary(g, Sub, a, b)]
    };
    padding_folds_into_convolutions(image()) |g, x| {
        let padded = chain(g, x, [border()]);
        vec![convolve(g, padded, Convolution2d::new().padding([[1, 1]; 2]), &[4, 3, 3, 3])]
    };
    padding_folds_into_pools_only_where_exact(image()) |g, x| vec![
        chain(g, x, [border(), pool(PoolingAlgorithm::Max)]),
        chain(g, x, [Activation::relu().into(), border(), pool(PoolingAlgorithm::Max)]),
        chain(g, x, [border(), pool(PoolingAlgorithm::Average)]),
    ];
    activations_fuse_only_without_requantization(TensorInfo::new([1, 2, 2, 3], int8(0.5)).unwrap()) |g, x| {
        [0.5, 0.25].map(|scale| {
            let y = convolve(g, x, Convolution2d::new(), &[4, 1, 1, 3]);
            g.add_as(Activation::relu(), &[y], int8(scale)).unwrap()
        }).into()
    };
    maximum_and_minimum_become_a_clamp(floats(&[4])) |g, x| {
        let [low, high] = [-1.0, 6.0].map(|bound| g.constant(vector(&[bound])));
        let raised = binary(g, Maximum, x, low);
        vec![binary(g, Minimum, high, raised)]
    };
    batch_normalization_folds_or_expands(image()) |g, x| {
        let y = convolve(g, x, Convolution2d::new(), &[3, 1, 1, 3]);
        let one = ones(g, &[3], DataType::F32);
        [y, x].map(|x| g.add(BatchNormalization::new(), &[x, one, one, one, one]).unwrap()).into()
    };
    a_residuals_constant_goes_into_the_bias_if_nothing_else_reads_or_clamps_it(image()) |g, x| {
        let (offsets, plain) = (g.constant(vector(&[1.0, 2.0, 3.0])), ElementwiseBinary::new(Add));
        let shifted = [plain.clone(), plain.clone().clamp(Clamp::RELU), plain].map(|sum| g.add(sum, &[x, offsets]).unwrap());
        let sums = shifted.map(|residual| {
            let y = convolve(g, x, Convolution2d::new(), &[3, 1, 1, 3]);
            binary(g, Add, residual, y)
        });
        sums.into_iter().chain([shifted[2]]).collect()
    };
    batching_becomes_dilation(image()) |g, x| {
        let split = g.add(SpaceToBatchNd::new(vec![2, 2], vec![[2, 2]; 2]), &[x]).unwrap();
        let y = convolve(g, split, Convolution2d::new(), &[4, 3, 3, 3]);
        vec![g.add(BatchToSpaceNd::new(vec![2, 2], vec![[0, 0], [0, 1]]), &[y]).unwrap()]
    };
    pointwise_convolutions_go_before_a_resize_where_that_is_less_work(image()) |g, x| {
        [([16, 16], [2, 1, 1, 3]), ([16, 16], [4, 1, 1, 3]), ([16, 16], [2, 1, 2, 3]), ([9, 9], [2, 1, 1, 3])].map(|(size, filter)| {
            let large = chain(g, x, [Resize::new(ResizeMethod::Bilinear, size).into()]);
            let y = convolve(g, large, Convolution2d::new(), &filter);
            let bias = ones(g, &[1], DataType::F32);
            let y = binary(g, Add, y, bias);
            chain(g, y, [Activation::relu().into()])
        }).into()
    };
    channels_first_is_lowered_once(floats(&[1, 3, 8, 8])) |g, x| {
        let layer = || Convolution2d::new().layout(ChannelsFirst);
        let y = convolve(g, x, layer(), &[3, 3, 1, 1]);
        let y = g.add(Activation::relu(), &[y]).unwrap();
        let mean = g.add(Reduce::new(ReduceOperation::Mean).axes(Some(vec![2, 3])).keep_dims(true), &[y]).unwrap();
        let gate = convolve(g, mean, layer(), &[3, 3, 1, 1]);
        let gated = binary(g, Mul, y, gate);
        let sum = binary(g, Add, x, gated);
        let joined = g.add(Concat::new(1), &[sum, y]).unwrap();
        let padded = g.add(Pad::new(vec![[0, 0], [0, 0], [1, 1], [1, 1]]), &[joined]).unwrap();
        vec![convolve(g, padded, layer(), &[4, 6, 3, 3])]
    };
}

#[test]
fn a_convolution_goes_before_a_resize_for_any_batch_but_not_for_any_height() {
    let first_layers = [0, 1].map(|open| {
        let (mut g, mut sizes) = (Graph::new(), [1.into(), 16.into()]);
        sizes[open] = g.dimension("any", 1);
        let [batch, height] = sizes;
        g.input("gives the size", sized(&sizes));
        let x = g.input("x", sized(&[batch, 8.into(), 8.into(), 3.into()]));
        let large = chain(&mut g, x, [Resize::sized(ResizeMethod::Bilinear, [height, 16.into()]).into()]);
        let y = convolve(&mut g, large, Convolution2d::new(), &[2, 1, 1, 3]);
        g.output("y", y).unwrap();
        optimize(&g).unwrap().node(0).layer().kind()
    });
    assert_eq!(first_layers, ["Convolution2d", "Resize"]);
}

#[test]
fn bodies_are_optimized() {
    let reshapes =
        |g: &mut Graph, x| vec![chain(g, x, [Reshape::new(vec![1, 2]).into(), Reshape::new(vec![2]).into()])];
    let body = Arc::new(graph(floats(&[2]), reshapes));
    let outer = graph(floats(&[2]), |g, x| {
        let flag = g.input("flag", TensorInfo::new([1], DataType::Bool).unwrap());
        vec![g.add(If::new(body.clone(), body), &[flag, x]).unwrap()]
    });
    let optimized = optimize(&outer).unwrap();
    let Layer::If(branches) = optimized.node(0).layer() else { panic!("{optimized}") };
    assert_eq!([&branches.then_branch, &branches.else_branch].map(|branch| branch.nodes().len()), [0, 0]);
}
