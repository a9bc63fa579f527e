use std::sync::Arc;

use ulna_core::layers::*;
use ulna_core::{Bound, DataType, Graph, Rates, Tensor, TensorInfo};

use crate::{floats, indices, quantized, single};

#[test]
fn costs_follow_from_the_dimensions() {
    let table = [
        (single(Convolution2d::new(), &[floats(&[1, 5, 5, 2]), floats(&[4, 3, 3, 2])]), (36 * 18, false, 4 * 158)),
        (single(DepthwiseConvolution2d::new(), &[quantized(&[1, 3, 3, 2]), quantized(&[1, 3, 3, 2])]), (18, true, 38)),
        (single(FullyConnected::new(), &[floats(&[2, 8]), quantized(&[3, 8])]), (48, true, 64 + 24 + 24)),
        (single(Gather::new(), &[floats(&[1000, 8]), indices(&[2])]), (0, false, 64 + 8 + 64)),
        (single(Activation::relu(), &[quantized(&[10])]), (0, false, 20)),
        (single(Reshape::new(vec![6]), &[floats(&[2, 3])]), (0, false, 0)),
    ];
    for (graph, expected) in table {
        let cost = graph.node(0).cost();
        assert_eq!((cost.multiply_adds, cost.integer, cost.bytes), expected, "{graph}");
    }
}

#[test]
fn the_slower_rate_decides() {
    let cost = |info: fn(&[usize]) -> TensorInfo| {
        single(FullyConnected::new(), &[info(&[10, 10]), info(&[10, 10])]).node(0).cost()
    };
    for (cost, bytes_per_second, expected) in [
        (cost(floats), 1200.0, (10.0, Bound::Compute)),
        (cost(floats), 60.0, (20.0, Bound::Memory)),
        (cost(quantized), 1200.0, (2.0, Bound::Compute)),
    ] {
        let prediction = Rates::new(100.0, 500.0, bytes_per_second).predict(cost);
        assert_eq!((prediction.seconds, prediction.bound), expected);
    }
}

#[test]
fn shared_weights_count_once() {
    let weights = Tensor::zeros(floats(&[25])).unwrap().into_shared();
    let mut branch = Graph::new();
    for tensor in [weights.clone(), Tensor::zeros(floats(&[2])).unwrap()] {
        let constant = branch.constant(tensor);
        branch.output("", constant).unwrap();
    }
    let (mut graph, branch) = (Graph::new(), Arc::new(branch));
    let condition = graph.input("", TensorInfo::new([], DataType::Bool).unwrap());
    graph.add_node("", If::new(branch.clone(), branch), &[condition], &[]).unwrap();
    let constant = graph.constant(weights);
    graph.add(Activation::relu(), &[constant]).unwrap();
    assert_eq!(graph.weight_bytes(), 108);
}
