//! What the passes make of integer products, of weights in blocks, and of constants outside branches and loops.

use std::sync::Arc;

use ulna_core::layers::BinaryOperation::{Add, Div, Mul};
use ulna_core::layers::*;
use ulna_core::{DataType, Graph, Tensor, TensorInfo, ValueId};
use ulna_runtime::optimize;

use crate::{binary, floats, run, session, vector};

/// Numbers from `least` to `greatest`, in no simple order.
fn numbers(shape: &[usize], data_type: DataType, [least, greatest]: [f32; 2]) -> Tensor {
    let info = TensorInfo::new(shape, data_type).unwrap();
    let values =
        Vec::from_iter((0..info.elements()).map(|at| least + (greatest - least) * (at * 37 % 101) as f32 / 100.0));
    Tensor::from_f32(info, &values).unwrap()
}

fn kinds(graph: &Graph) -> String {
    Vec::from_iter(graph.nodes().map(|node| node.layer().kind())).join(" ")
}

/// The first output of a graph without branches, by one layer at a time.
fn unoptimized(graph: &Graph, input: &Tensor) -> Vec<f32> {
    let mut values = Vec::from_iter(graph.values().map(|value| graph.constant_value(value).cloned()));
    values[graph.inputs()[0].value.index()] = Some(input.clone());
    for node in graph.nodes() {
        let operands = Vec::from_iter(node.inputs.iter().map(|value| values[value.index()].as_ref().unwrap()));
        let results = ulna_cpu_ref::evaluate(node, &operands).unwrap();
        for (value, result) in node.outputs.iter().zip(results) {
            values[value.index()] = Some(result);
        }
    }
    values[graph.outputs()[0].value.index()].as_ref().unwrap().to_f32()
}

/// Checks the layers of a graph of one input once it is optimized, and its answer to a share of the largest value.
fn check(shape: &[usize], expected: &str, tolerance: f32, build: impl FnOnce(&mut Graph, ValueId) -> ValueId) {
    let mut graph = Graph::new();
    let x = graph.input("x", floats(shape));
    let y = build(&mut graph, x);
    graph.output("y", y).unwrap();
    assert_eq!(kinds(&optimize(&graph).unwrap()), expected);
    let input = numbers(shape, DataType::F32, [-1.0, 2.0]);
    let wanted = unoptimized(&graph, &input);
    let found = run(&mut session(graph), &[&input.to_f32()]).unwrap().remove(0);
    let limit = tolerance * wanted.iter().fold(0.0, |largest, x| x.abs().max(largest));
    assert!(found.iter().zip(&wanted).all(|(a, b)| (a - b).abs() <= limit), "{found:?} is not {wanted:?}");
}

/// Bytes, their scale and their zero point.
type Quantized = [ValueId; 3];

fn quantize(graph: &mut Graph, x: ValueId, fusible: bool) -> Quantized {
    graph.add_node("", DynamicQuantize::new().fusible(fusible), &[x], &[]).unwrap().try_into().unwrap()
}

fn weights(graph: &mut Graph, shape: &[usize], scales: usize) -> Quantized {
    let bytes = graph.constant(numbers(shape, DataType::U8, [0.0, 255.0]));
    let scales = graph.constant(numbers(&[scales], DataType::F32, [0.01, 0.02]));
    [bytes, scales, graph.constant(numbers(&[], DataType::U8, [100.0; 2]))]
}

fn scaled(graph: &mut Graph, sums: ValueId, scale: ValueId) -> ValueId {
    let floats = graph.add_as(Cast::new(), &[sums], DataType::F32).unwrap();
    binary(graph, Mul, floats, scale)
}

fn product(graph: &mut Graph, x: Quantized, y: Quantized) -> ValueId {
    let sums = graph.add(IntegerMatMul::new(), &[x[0], y[0], x[2], y[2]]).unwrap();
    let scale = binary(graph, Mul, x[1], y[1]);
    scaled(graph, sums, scale)
}

fn transpose(graph: &mut Graph, x: ValueId, sources: &[usize]) -> ValueId {
    graph.add(Transpose::new(sources.to_vec()), &[x]).unwrap()
}

#[test]
fn a_product_with_weights_becomes_a_dense_layer_only_if_it_may() {
    let unfused = "DynamicQuantize ElementwiseBinary IntegerMatMul";
    for (fusible, expected, tolerance) in [(true, "FullyConnected", 0.03), (false, unfused, 0.0)] {
        check(&[3, 16], expected, tolerance, |graph, x| {
            let (x, y) = (quantize(graph, x, fusible), weights(graph, &[16, 5], 5));
            product(graph, x, y)
        });
    }
}

#[test]
fn a_scale_or_a_zero_point_from_elsewhere_keeps_the_integers() {
    for (position, expected) in
        [(1, "DynamicQuantize IntegerMatMul"), (2, "DynamicQuantize ElementwiseBinary IntegerMatMul")]
    {
        check(&[3, 16], expected, 0.0, |graph, x| {
            let (mut x, y) = (quantize(graph, x, true), weights(graph, &[16, 5], 1));
            x[position] = y[position];
            product(graph, x, y)
        });
    }
}

#[test]
fn scales_for_each_row_stay_a_layer() {
    check(&[5, 16], "DynamicQuantize IntegerMatMul Cast ElementwiseBinary", 0.0, |graph, x| {
        let (x, y) = (quantize(graph, x, true), weights(graph, &[16, 5], 1));
        let sums = graph.add(IntegerMatMul::new(), &[x[0], y[0], x[2], y[2]]).unwrap();
        let scales = graph.constant(numbers(&[5, 1], DataType::F32, [0.5, 2.0]));
        scaled(graph, sums, scales)
    });
}

#[test]
fn tied_weights_are_quantized_at_load() {
    check(&[1, 16], "FullyConnected", 0.03, |graph, x| {
        let table = graph.constant(numbers(&[9, 16], DataType::F32, [-1.0, 1.0]));
        let transposed = transpose(graph, table, &[1, 0]);
        let (x, y) = (quantize(graph, x, true), quantize(graph, transposed, true));
        product(graph, x, y)
    });
}

#[test]
fn a_product_of_two_activations_takes_over_its_transpose_and_its_scale() {
    let expected = "DynamicQuantize DynamicQuantize ElementwiseBinary Reshape IntegerMatMul";
    check(&[2, 3, 16], expected, 0.0, |graph, x| {
        let transposed = transpose(graph, x, &[0, 2, 1]);
        let (x, y) = (quantize(graph, x, true), quantize(graph, transposed, true));
        product(graph, x, y)
    });
}

#[test]
fn a_convolution_with_a_bias_in_integers_becomes_one_layer() {
    for (inputs, kind) in [(4, "Convolution2d"), (1, "DepthwiseConvolution2d")] {
        check(&[1, 4, 5, 6], &format!("Transpose {kind} Transpose"), 0.03, |graph, x| {
            let (x, y) = (quantize(graph, x, true), weights(graph, &[8, 3, 3, inputs], 1));
            let image = transpose(graph, x[0], &[0, 2, 3, 1]);
            let layer = IntegerConvolution2d::new().padding([[1, 1]; 2]);
            let sums = graph.add(layer, &[image, y[0], x[2], y[2]]).unwrap();
            let sums = transpose(graph, sums, &[0, 3, 1, 2]);
            let scale = binary(graph, Mul, x[1], y[1]);
            let bias = graph.constant(numbers(&[8], DataType::F32, [-9.0, 9.0]));
            let bias = binary(graph, Div, bias, scale);
            let bias = graph.add(ElementwiseUnary::new(UnaryOperation::Floor), &[bias]).unwrap();
            let bias = graph.add_as(Cast::new(), &[bias], DataType::I32).unwrap();
            let bias = graph.add(Reshape::new(vec![1, 8, 1, 1]), &[bias]).unwrap();
            let sums = binary(graph, Add, sums, bias);
            scaled(graph, sums, scale)
        });
    }
}

#[test]
fn weights_in_blocks_are_widened_only_for_other_readers_than_a_dense_layer() {
    for (is_dense, expected) in [(true, "BlockFullyConnected ElementwiseBinary"), (false, "ElementwiseBinary")] {
        check(&[14, 14], expected, 1e-6, |graph, x| {
            let packed = graph.constant(numbers(&[14, 2, 4], DataType::U8, [0.0, 255.0]));
            let scales = graph.constant(numbers(&[14, 2], DataType::F32, [0.1, 0.2]));
            let weights = graph.add(BlockDequantize::new(4, 14), &[packed, scales]).unwrap();
            if !is_dense {
                return binary(graph, Add, x, weights);
            }
            let bias = graph.constant(numbers(&[14], DataType::F32, [-1.0, 1.0]));
            graph.add(FullyConnected::new().inputs_first(true).keep_dims(true), &[x, weights, bias]).unwrap()
        });
    }
}

#[test]
fn weights_in_blocks_keep_their_size_as_they_move_into_a_branch() {
    let mut branch = Graph::new();
    let operands = [branch.input("", floats(&[2, 16])), branch.input("", floats(&[16, 5]))];
    let dense = FullyConnected::new().inputs_first(true).keep_dims(true);
    let y = branch.add(dense.clone(), &operands).unwrap();
    branch.output("", y).unwrap();
    let branch = Arc::new(branch);

    let [plain, branching] = [false, true].map(|branches| {
        let mut graph = Graph::new();
        let x = graph.input("x", floats(&[2, 16]));
        let packed = graph.constant(numbers(&[5, 2, 4], DataType::U8, [0.0, 255.0]));
        let scales = graph.constant(numbers(&[5, 2], DataType::F32, [0.1, 0.2]));
        let weights = graph.add(BlockDequantize::new(4, 16), &[packed, scales]).unwrap();
        let y = if branches {
            let flag = graph.input("flag", TensorInfo::new([1], DataType::Bool).unwrap());
            graph.add(If::new(Arc::clone(&branch), Arc::clone(&branch)), &[flag, x, weights])
        } else {
            graph.add(dense.clone(), &[x, weights])
        };
        graph.output("y", y.unwrap()).unwrap();
        graph
    });
    let optimized = optimize(&branching).unwrap();
    assert_eq!(
        Vec::from_iter(optimized.node(0).layer().subgraphs().map(|inner| kinds(inner))),
        ["BlockFullyConnected"; 2]
    );
    let input = numbers(&[2, 16], DataType::F32, [-1.0, 2.0]).to_f32();
    assert_eq!(run(&mut session(branching), &[&input]).unwrap(), run(&mut session(plain), &[&input]).unwrap());
}

fn graph_of_two(build: impl FnOnce(&mut Graph, [ValueId; 2]) -> Vec<ValueId>) -> Arc<Graph> {
    let mut graph = Graph::new();
    let inputs = [0, 1].map(|_| graph.input("", floats(&[1])));
    for value in build(&mut graph, inputs) {
        graph.output("", value).unwrap();
    }
    Arc::new(graph)
}

/// A value that is a constant only once it is folded: 3.
fn folded(graph: &mut Graph) -> ValueId {
    let half = graph.constant(vector(&[1.5]));
    binary(graph, Add, half, half)
}

#[test]
fn a_constant_moves_into_both_branches() {
    let [then, otherwise] = [Add, Mul].map(|operation| {
        graph_of_two(|graph, [constant, x]| {
            let square = binary(graph, Mul, constant, constant);
            vec![binary(graph, operation, x, square)]
        })
    });
    let mut graph = Graph::new();
    let x = graph.input("x", floats(&[1]));
    let constant = folded(&mut graph);
    let flag = graph.add(Comparison::new(ComparisonOperation::Less), &[x, constant]).unwrap();
    let y = graph.add(If::new(then, otherwise), &[flag, constant, x]).unwrap();
    graph.output("y", y).unwrap();

    let optimized = optimize(&graph).unwrap();
    assert_eq!(optimized.node(1).inputs.len(), 2);
    optimized.node(1).layer().subgraphs().for_each(|branch| assert_eq!(kinds(branch), "ElementwiseBinary"));
    let mut session = session(graph);
    assert_eq!(run(&mut session, &[&[2.0]]).unwrap(), [[11.0]]);
    assert_eq!(run(&mut session, &[&[4.0]]).unwrap(), [[36.0]]);
}

#[test]
fn a_constant_moves_into_a_loop_only_if_the_loop_leaves_it_alone() {
    for (is_changed, operands, expected) in [(false, 1, [[3.0], [27.0]]), (true, 2, [[12.0], [18.0]])] {
        let condition = graph_of_two(|graph, [_, x]| {
            let limit = graph.constant(vector(&[10.0]));
            vec![graph.add(Comparison::new(ComparisonOperation::Less), &[x, limit]).unwrap()]
        });
        let body = graph_of_two(|graph, [factor, x]| {
            let next = if is_changed { binary(graph, Add, factor, factor) } else { factor };
            vec![next, binary(graph, Mul, x, factor)]
        });
        let mut graph = Graph::new();
        let x = graph.input("x", floats(&[1]));
        let factor = folded(&mut graph);
        for result in graph.add_node("", While::new(condition, body), &[factor, x], &[]).unwrap() {
            graph.output("y", result).unwrap();
        }
        assert_eq!(optimize(&graph).unwrap().node(0).inputs.len(), operands);
        assert_eq!(run(&mut session(graph), &[&[1.0]]).unwrap(), expected);
    }
}
