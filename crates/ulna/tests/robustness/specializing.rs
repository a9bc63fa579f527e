//! What the fast backends keep from one set of sizes must be right at the next.

use anyhow::Result;
use ulna::layers::*;
use ulna::{DataType, Graph, Loader, Session, Size, Tensor, TensorInfo, ValueId};

const WIDTH: usize = 32;

fn random(shape: &[usize], seed: u64) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    let values = Vec::from_iter((0..shape.iter().product()).map(|_: usize| random.f32() - 0.5));
    Tensor::from_values(shape, &values).unwrap()
}

fn constant(graph: &mut Graph, shape: &[usize]) -> ValueId {
    graph.constant(random(shape, graph.value_count() as u64))
}

fn dense(graph: &mut Graph, x: ValueId) -> Result<ValueId> {
    let weights = constant(graph, &[WIDTH, WIDTH]);
    Ok(graph.add(FullyConnected::new().keep_dims(true), &[x, weights])?)
}

/// Takes one session through some input shapes, and holds each run to `cpu-ref`.
fn follow(graph: Graph, steps: &[&[&[usize]]]) -> Result<Session> {
    let mut fast = Loader::new().threads(2).compile(graph.clone())?.session()?;
    let reference = Loader::new().backends(["cpu-ref"]).compile(graph)?;
    for &shapes in steps {
        let mut plain = reference.session()?;
        for session in [&mut fast, &mut plain] {
            for (input, shape) in shapes.iter().enumerate() {
                session.set_input(input, random(shape, 1000 + input as u64))?;
            }
            session.run()?;
        }
        let (found, expected) = (fast.output(0)?, plain.output(0)?);
        assert_eq!(found.shape(), expected.shape(), "{shapes:?}");
        let mut errors =
            found.to_f32().into_iter().zip(expected.to_f32()).map(|(a, b)| (a - b).abs() / b.abs().max(1.0));
        assert!(errors.all(|error| error < 1e-4), "{shapes:?}");
    }
    Ok(fast)
}

#[test]
fn a_residual_that_was_fused_is_broadcast_at_other_sizes() -> Result<()> {
    let mut graph = Graph::new();
    let [rows, others] = ["rows", "others"].map(|name| graph.dimension(name, 4));
    let x = graph.input("x", TensorInfo::sized([rows, WIDTH.into()], DataType::F32)?);
    let residual = graph.input("residual", TensorInfo::sized([others, WIDTH.into()], DataType::F32)?);
    let product = dense(&mut graph, x)?;
    let sum = graph.add(ElementwiseBinary::new(BinaryOperation::Add), &[product, residual])?;
    graph.output("sum", sum)?;
    let (one, three, four) = (&[1, WIDTH][..], &[3, WIDTH][..], &[4, WIDTH][..]);
    let fused = follow(graph.clone(), &[&[four, four], &[three, three]])?.profile()?;
    assert_eq!(fused[0].layers, ["FullyConnected", "ElementwiseBinary"]);
    follow(graph.clone(), &[&[four, four], &[three, one], &[three, three]])?;
    follow(graph, &[&[four, four], &[one, three], &[one, one]]).map(drop)
}

#[test]
fn operations_for_many_rows_serve_fewer_and_none_and_make_way_for_more() -> Result<()> {
    let mut graph = Graph::new();
    let rows = graph.dimension("rows", 1);
    let mut x = graph.input("x", TensorInfo::sized([rows, WIDTH.into()], DataType::F32)?);
    for shape in [&[][..], &[WIDTH]] {
        let factor = constant(&mut graph, shape);
        x = graph.add(Activation::new(ActivationFunction::TanH), &[x])?;
        x = graph.add(ElementwiseBinary::new(BinaryOperation::Div), &[x, factor])?;
        x = dense(&mut graph, x)?;
    }
    graph.output("y", x)?;
    let shapes = [20, 7, 0, 1, 300, 33, 9].map(|rows| [rows, WIDTH]);
    let steps = shapes.each_ref().map(|shape| [&shape[..]]);
    let mut session = follow(graph, &steps.each_ref().map(|step| &step[..]))?;
    let gemm = session.profile()?.pop().unwrap();
    assert_eq!(gemm.multiply_adds, (9 * WIDTH * WIDTH) as u64);
    assert!(gemm.kernel.ends_with(" 9x32 to 32"), "{}", gemm.kernel);
    Ok(())
}

#[test]
fn transpositions_that_are_alike_at_some_sizes_differ_at_others() -> Result<()> {
    let mut graph = Graph::new();
    let [a, b] = ["a", "b"].map(|name| graph.dimension(name, 5));
    let mut turned = Vec::new();
    for (name, columns) in [("x", a), ("y", b), ("z", a)] {
        let input = graph.input(name, TensorInfo::sized([3.into(), columns], DataType::F32)?);
        turned.push(graph.add(Transpose::new(vec![1, 0]), &[input])?);
    }
    let joined = graph.add(Concat::new(0), &turned)?;
    graph.output("joined", joined)?;
    follow(graph, &[&[&[3, 5], &[3, 5], &[3, 5]], &[&[3, 4], &[3, 9], &[3, 4]]]).map(drop)
}

#[test]
fn an_activation_leaves_the_epilogue_when_a_convolution_turns_to_winograd() -> Result<()> {
    let mut graph = Graph::new();
    let side = graph.dimension("side", 1);
    let x = graph.input("x", TensorInfo::sized([1.into(), side, side, WIDTH.into()], DataType::F32)?);
    let filter = constant(&mut graph, &[WIDTH, 3, 3, WIDTH]);
    let y = graph.add(Convolution2d::new().padding([[1, 1], [1, 1]]), &[x, filter])?;
    let y = graph.add(Activation::new(ActivationFunction::HardSwish), &[y])?;
    graph.output("y", y)?;
    assert_eq!(follow(graph.clone(), &[&[&[1, 1, 1, WIDTH]]])?.profile()?[0].layers.len(), 2);
    let steps = follow(graph, &[&[&[1, 1, 1, WIDTH]], &[&[1, 16, 16, WIDTH]]])?.profile()?;
    assert!(steps[0].kernel.contains("Winograd") && steps[0].layers.len() == 1, "{steps:?}");
    Ok(())
}

#[test]
fn blocks_that_share_their_plans_have_caches_of_their_own_lengths() -> Result<()> {
    let mut graph = Graph::new();
    let mut x = graph.input("x", TensorInfo::new([1, WIDTH], DataType::F32)?);
    for block in 0..4 {
        let length = graph.dimension(format!("past {block}"), 1);
        let past = graph.input(format!("past {block}"), TensorInfo::sized([length, WIDTH.into()], DataType::F32)?);
        let row = dense(&mut graph, x)?;
        let present = graph.add(Concat::new(0), &[past, row])?;
        let squashed = graph.add(Activation::new(ActivationFunction::TanH), &[present])?;
        x = graph.add(Reduce::new(ReduceOperation::Sum).axes(Some(vec![0])).keep_dims(true), &[squashed])?;
    }
    graph.output("y", x)?;
    let shapes = [[1, 9, 9, 9, 9], [1, 4, 40, 2, 7], [1, 3, 0, 50, 3]].map(|rows| rows.map(|rows| [rows, WIDTH]));
    let steps = shapes.each_ref().map(|step| step.each_ref().map(|shape| &shape[..]));
    follow(graph, &steps.each_ref().map(|step| &step[..])).map(drop)
}

#[test]
fn attention_reads_the_filled_part_of_a_cache_where_it_lies() -> Result<()> {
    let mut graph = Graph::new();
    let [queries, capacity, length] = ["queries", "capacity", "length"].map(|name| graph.dimension(name, 4));
    let [one, two, three, six, width] = [1, 2, 3, 6, WIDTH].map(Size::from);
    let x = graph.input("x", TensorInfo::sized([one, six, queries, width], DataType::F32)?);
    let bias = graph.input("bias", TensorInfo::sized([length], DataType::F32)?);
    let mut repeated = Vec::new();
    for name in ["keys", "values"] {
        let cache = graph.input(name, TensorInfo::sized([one, two, capacity, width], DataType::F32)?);
        let filled = graph.add(Slice::sized(vec![0.into(); 4], vec![one, two, length, width]), &[cache])?;
        let groups = graph.add(Reshape::sized(vec![one, two, one, length, width]), &[filled])?;
        let heads = graph.add(BroadcastTo::sized(vec![one, two, three, length, width]), &[groups])?;
        repeated.push(graph.add(Reshape::sized(vec![one, six, length, width]), &[heads])?);
    }
    let scores = graph.add(BatchMatMul::new().transpose_y(true), &[x, repeated[0]])?;
    let scores = graph.add(ElementwiseBinary::new(BinaryOperation::Add), &[scores, bias])?;
    let weights = graph.add(Softmax::new(), &[scores])?;
    let y = graph.add(BatchMatMul::new(), &[weights, repeated[1]])?;
    graph.output("y", y)?;
    let shapes = [[9, 9, 9], [9, 40, 9], [1, 40, 10], [1, 40, 40], [1, 80, 41]].map(|[queries, capacity, length]| {
        let cache = vec![1, 2, capacity, WIDTH];
        [vec![1, 6, queries, WIDTH], vec![length], cache.clone(), cache]
    });
    let steps = shapes.each_ref().map(|step| step.each_ref().map(|shape| &shape[..]));
    let steps = follow(graph, &steps.each_ref().map(|step| &step[..]))?.profile()?;
    assert!(steps.iter().all(|step| step.kernel.starts_with("attention")), "{steps:?}");
    Ok(())
}
