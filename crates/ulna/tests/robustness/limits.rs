//! A model that is past a limit is refused before its memory is allocated, and one within it runs.

use std::sync::Arc;

use ulna::layers::*;
use ulna::{DataType, Graph, Layer, Limits, Loader, Tensor, TensorInfo};

use crate::{floats, loaders, single};

fn limits(change: impl FnOnce(&mut Limits)) -> Limits {
    let mut limits = Limits::default();
    change(&mut limits);
    limits
}

#[track_caller]
fn assert_refused(loader: &Loader, graph: &Graph, expected: &str) {
    let mut message = String::new();
    let taken = allocation_counter::measure(|| message = loader.compile(graph.clone()).unwrap_err().to_string());
    assert!(message.contains(expected), "{message}");
    assert!(taken.bytes_max < 1 << 20, "{} bytes were allocated before: {message}", taken.bytes_max);
}

/// A graph whose result is a layer's on a constant, and so could be folded.
fn constant(layer: impl Into<Layer>) -> Graph {
    let mut graph = Graph::new();
    let one = graph.constant(Tensor::from_values([1], &[1.0f32]).unwrap());
    let result = graph.add(layer, &[one]).unwrap();
    graph.output("y", result).unwrap();
    graph
}

#[test]
fn a_few_numbers_cannot_ask_for_gigabytes_or_hours() {
    let pixel = [floats(&[1, 2, 1, 1])];
    let bytes = [TensorInfo::new([1, 2, 1, 1], DataType::U8).unwrap()];
    let window = Pooling2d::new(PoolingAlgorithm::Max, [1000; 2]).padding([[999; 2]; 2]);
    let boxes = [floats(&[1 << 20, 4]), floats(&[1 << 20]), floats(&[]), floats(&[])];
    let cases = [
        (single(Activation::relu(), &[floats(&[3 << 27])]), "float32[402653184] of input \"x\" is past the limit of"),
        (single(Pad::new(vec![[0; 2], [0, 1 << 28], [0; 2], [0; 2]]), &pixel), "1073741824 bytes for one tensor"),
        (constant(Tile::new(vec![3 << 27])), "bytes for one tensor"),
        (single(Resize::new(ResizeMethod::NearestNeighbor, [1, 1 << 29]), &bytes), "3221225472 bytes of memory"),
        (single(window, &[floats(&[1, 1000, 1000, 1])]), "(Pooling2d) is past the limit of 10000000000 units"),
        (single(Normalization::new(1 << 20 | 1), &[floats(&[1, 1, 1, 1 << 20])]), "units of work"),
        (single(NonMaxSuppression::new(1 << 20), &boxes), "units of work"),
    ];
    let limits = limits(|limits| {
        limits.tensor_bytes = 1 << 30;
        limits.memory_bytes = 3 << 30;
        limits.work = 10_000_000_000;
    });
    for loader in loaders() {
        let loader = loader.limits(limits);
        cases.iter().for_each(|(graph, expected)| assert_refused(&loader, graph, expected));
    }
}

#[test]
fn memory_counts_inputs_folded_constants_and_what_lies_between_layers() {
    let mut between = Graph::new();
    let x = between.input("x", floats(&[2]));
    let tiled = between.add(Tile::new(vec![1 << 19]), &[x]).unwrap();
    let sum = between.add(Reduce::new(ReduceOperation::Sum), &[tiled]).unwrap();
    between.output("y", sum).unwrap();
    for graph in [single(Activation::relu(), &[floats(&[1 << 20])]), constant(Tile::new(vec![1 << 20])), between] {
        for loader in loaders() {
            loader.compile(graph.clone()).unwrap().session().unwrap().run().unwrap();
            let loader = loader.limits(limits(|limits| limits.memory_bytes = 3 << 20));
            assert_refused(&loader, &graph, "is past the limit of 3145728 bytes of memory");
        }
    }
}

#[test]
fn weights_that_cannot_fit_are_refused_before_any_is_packed() -> Result<(), ulna::Error> {
    const WIDTH: usize = 256;
    let chain = |weight: fn(usize) -> f32| -> Result<Graph, ulna::Error> {
        let mut graph = Graph::new();
        let mut x = graph.input("x", floats(&[1, WIDTH]));
        for layer in 0..16 {
            let weights = graph.constant(Tensor::from_values([WIDTH; 2], &vec![weight(layer); WIDTH * WIDTH])?);
            x = graph.add(FullyConnected::new(), &[x, weights])?;
        }
        graph.output("y", x)?;
        Ok(graph)
    };
    let loader = Loader::new().limits(limits(|limits| limits.memory_bytes = 1 << 20));
    // Equal weights are packed once.
    loader.compile(chain(|_| 0.1)?)?;
    if ulna::default_backends() != ["cpu-ref"] {
        // Packing would have stopped at the first total past the limit.
        assert_refused(&loader, &chain(|layer| 0.1 + layer as f32)?, "with packed weights, a total of 4194304 bytes");
    }
    Ok(())
}

/// Loops within loops. Each goes round as often as its input says, and the innermost body holds no loop.
fn loops(depth: usize) -> Graph {
    let mut condition = Graph::new();
    let [at, end] = [(); 2].map(|()| condition.input("", floats(&[1])));
    let less = condition.add(Comparison::new(ComparisonOperation::Less), &[at, end]).unwrap();
    condition.output("", less).unwrap();
    let condition = Arc::new(condition);
    let body = |inner: Option<Graph>| {
        let mut body = Graph::new();
        let [at, mut end] = [(); 2].map(|()| body.input("", floats(&[1])));
        let [zero, one] = [0.0f32, 1.0].map(|value| body.constant(Tensor::from_values([1], &[value]).unwrap()));
        if let Some(inner) = inner {
            end = body.add_node("", While::new(Arc::clone(&condition), inner.into()), &[zero, end], &[]).unwrap()[1];
        }
        let next = body.add(ElementwiseBinary::new(BinaryOperation::Add), &[at, one]).unwrap();
        [next, end].into_iter().for_each(|value| body.output("", value).unwrap());
        body
    };
    (0..depth).fold(body(None), |inner, _| body(Some(inner)))
}

#[test]
fn nested_loops_share_the_limits_of_a_run() -> Result<(), ulna::Error> {
    let cases = [
        (limits(|limits| limits.iterations = 4 + 16 + 64), "84 loop iterations in one run"),
        (limits(|limits| limits.work = 120_000), "120000 units of work in one run"),
    ];
    for (limits, expected) in cases {
        let mut session = Loader::new().limits(limits).compile(loops(3))?.session()?;
        for (rounds, ends) in [(4.0, true), (5.0, false), (4.0, true), (f32::INFINITY, false)] {
            session.input_mut(1)?.set_f32(&[rounds])?;
            assert_eq!(
                session.run().map_err(|error| error.to_string().contains(expected)),
                ends.then_some(()).ok_or(true)
            );
        }
    }
    Ok(())
}

#[test]
fn layers_and_nesting_count_what_loops_hold() {
    let within = limits(|limits| (limits.layers, limits.nesting) = (10, 3));
    Loader::new().limits(within).compile(loops(3)).unwrap();
    assert_refused(&Loader::new().limits(limits(|limits| limits.layers = 9)), &loops(3), "past the limit of 9 layers");
    assert_refused(&Loader::new().limits(limits(|limits| limits.nesting = 2)), &loops(3), "2 levels of nesting");
}

#[test]
fn branches_that_share_a_graph_count_each_time() {
    let flag = [TensorInfo::new([1], DataType::Bool).unwrap()];
    let doubled = |inner: Graph, _| {
        let (inner, mut graph) = (Arc::new(inner), Graph::new());
        let x = graph.input("", flag[0].clone());
        let y = graph.add(If::new(Arc::clone(&inner), inner), &[x, x]).unwrap();
        graph.output("", y).unwrap();
        graph
    };
    let graph = (0..23).fold(single(ElementwiseUnary::new(UnaryOperation::LogicalNot), &flag), doubled);
    assert_refused(&Loader::new(), &graph, "the model is past the limit of 1000000 layers");
}

#[test]
fn a_window_of_little_but_padding_is_not_written_out() -> Result<(), ulna::Error> {
    let mut graph = Graph::new();
    let x = graph.input("x", floats(&[1, 64, 64, 1]));
    let filter = graph.constant(Tensor::from_values([1, 3, 1, 1], &[1.0f32, 2.0, 3.0])?);
    let y = graph.add(Convolution2d::new().dilation([1 << 18, 1]).padding([[1 << 18; 2], [0; 2]]), &[x, filter])?;
    graph.output("y", y)?;
    let mut session = Loader::new().limits(limits(|limits| limits.memory_bytes = 1 << 20)).compile(graph)?.session()?;
    session.input_mut(0)?.set_f32(&[1.0; 4096])?;
    session.run()?;
    assert_eq!(session.output(0)?.to_f32(), [2.0; 4096]);
    Ok(())
}

#[test]
fn long_padding_is_filled_to_its_end() -> Result<(), ulna::Error> {
    let graph = single(Pad::new(vec![[0; 2], [1024, 2500]]).value(7.0), &[floats(&[2, 1])]);
    let mut session = Loader::new().compile(graph)?.session()?;
    session.run()?;
    assert_eq!(session.output(0)?.to_f32(), [&[7.0; 1024][..], &[0.0], &[7.0; 2500]].concat().repeat(2));
    Ok(())
}
