//! Feeds an LSTM one sample at a time; the session carries its state from run to run. A model from a file streams in
//! the same way: `cargo run -p ulna --example stream`

use anyhow::Result;
use ulna::layers::Lstm;
use ulna::{DataType, Graph, Loader, Tensor, TensorInfo};

fn main() -> Result<()> {
    let mut session = Loader::new().compile(echo()?)?.session()?;
    for recording in [[1.0, 0.0, 0.0, 0.0], [0.0, 0.0, 1.0, 0.0]] {
        // Without this, the second recording would begin with the echo of the first.
        session.reset();
        let mut levels = Vec::new();
        for sample in recording {
            session.input_mut("sample")?.set_f32(&[sample])?;
            session.run()?;
            levels.push(session.output("level")?.values::<f32>()?[0]);
        }
        println!("{recording:?} gives {levels:.2?}");
    }
    Ok(())
}

/// One cell, which keeps half of what it holds at each timestep.
fn echo() -> Result<Graph> {
    let mut graph = Graph::new();
    let number = |value: f32| Tensor::from_values([1, 1], &[value]);
    let sample = graph.input("sample", TensorInfo::new([1, 1], DataType::F32)?);
    let states = [graph.state("output", number(0.0)?)?, graph.state("cell", number(0.0)?)?];
    let mut operands = vec![sample, states[0], states[1]];
    // The input weight, recurrent weight and bias of the input, forget, cell and output gates.
    for value in [[0.0, 0.0, 9.0], [0.0, 0.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 9.0]].concat() {
        operands.push(graph.constant(number(value)?));
    }
    let results = graph.add_node("echo", Lstm::new(), &operands, &[])?;
    graph.output("level", results[0])?;
    graph.update_state(states[0], results[1])?;
    graph.update_state(states[1], results[2])?;
    Ok(graph)
}
