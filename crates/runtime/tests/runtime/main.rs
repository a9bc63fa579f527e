//! Tests of the runtime through its public interface.

mod assignment;
mod backend;
mod buffers;
mod caches;
mod composites;
mod control;
mod inspection;
mod integers;
mod masks;
mod memory;
mod passes;
mod rows;
mod sessions;
mod shapes;
mod transformers;

use ulna_core::layers::{BinaryOperation, ElementwiseBinary};
use ulna_core::{BackendRegistry, DataType, Graph, Network, Size, Tensor, TensorInfo, ValueId};
use ulna_cpu_ref::CpuRef;
use ulna_runtime::{Error, Model, Options, Session};

fn compile_with(network: impl Into<Network>, options: &Options) -> Result<Model, Error> {
    Model::compile(&network.into(), BackendRegistry::new().register(CpuRef::new()), options)
}

fn session(network: impl Into<Network>) -> Session {
    compile_with(network, &Options::new(["cpu-ref"])).unwrap().session().unwrap()
}

fn floats(shape: &[usize]) -> TensorInfo {
    TensorInfo::new(shape, DataType::F32).unwrap()
}

fn sized(dims: &[Size]) -> TensorInfo {
    TensorInfo::sized(dims, DataType::F32).unwrap()
}

fn vector(values: &[f32]) -> Tensor {
    Tensor::from_values([values.len()], values).unwrap()
}

fn binary(graph: &mut Graph, operation: BinaryOperation, a: ValueId, b: ValueId) -> ValueId {
    graph.add(ElementwiseBinary::new(operation), &[a, b]).unwrap()
}

/// Runs with float inputs, and gives all outputs.
fn run(session: &mut Session, inputs: &[&[f32]]) -> Result<Vec<Vec<f32>>, Error> {
    for (position, values) in inputs.iter().enumerate() {
        session.input_mut(position)?.set_f32(values)?;
    }
    session.run()?;
    Ok(session.outputs().map(Tensor::to_f32).collect())
}
