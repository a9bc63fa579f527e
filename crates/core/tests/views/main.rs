//! What a graph tells about itself: parameter strings, costs and dot text.

mod cost;
mod dot;
mod parameters;

use ulna_core::{DataType, Encoding, Graph, Layer, TensorInfo};

fn floats(dims: &[usize]) -> TensorInfo {
    TensorInfo::new(dims, DataType::F32).unwrap()
}

fn quantized(dims: &[usize]) -> TensorInfo {
    TensorInfo::new(dims, Encoding::quantized(DataType::I8, 0.5, 0)).unwrap()
}

fn indices(dims: &[usize]) -> TensorInfo {
    TensorInfo::new(dims, DataType::I32).unwrap()
}

/// A graph of one layer, whose operands are its inputs and whose results are its outputs.
fn single(layer: impl Into<Layer>, operands: &[TensorInfo]) -> Graph {
    let mut graph = Graph::new();
    let inputs: Vec<_> = operands.iter().map(|info| graph.input("", info.clone())).collect();
    for result in graph.add_node("", layer, &inputs, &[]).unwrap() {
        graph.output("", result).unwrap();
    }
    graph
}
