//! What holds whatever a model or its data is like: limits, memory, failed runs, fusions, and unusual numbers.

mod accumulators;
mod cancellation;
mod defaults;
mod failures;
mod fusions;
mod kinds;
mod limits;
mod memory;
mod numbers;
mod objects;
#[path = "../onnx_writer/mod.rs"]
mod onnx_writer;
mod ranks;
mod specializing;
mod trees;

use ulna::{DataType, Graph, Layer, Loader, TensorInfo};

/// The reference alone, and then the fast backend before it.
fn loaders() -> [Loader; 2] {
    [Loader::new().backends(["cpu-ref"]), Loader::new()]
}

fn floats(shape: &[usize]) -> TensorInfo {
    TensorInfo::new(shape, DataType::F32).unwrap()
}

/// A graph of one layer, whose operands are its inputs and whose results are its outputs.
fn single(layer: impl Into<Layer>, operands: &[TensorInfo]) -> Graph {
    let mut graph = Graph::new();
    let inputs: Vec<_> = operands.iter().map(|info| graph.input("x", info.clone())).collect();
    for result in graph.add_node("it", layer, &inputs, &[]).unwrap() {
        graph.output("y", result).unwrap();
    }
    graph
}
