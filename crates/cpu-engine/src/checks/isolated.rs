//! The engine with nothing shared: no arena, no bands, no common scratch memory.

use std::ops::Range;
use std::sync::Arc;

use ulna_core::{Backend, BackendError, BackendOptions, Executor, Graph, Inputs, NodeView, Program, Tensor};

use super::guard_pages::{Side, guarded};
use crate::Kernels;
use crate::element::Elements;
use crate::lower::{Lowering, supports};
use crate::lowered::{Location, LoweredGraph, LoweredOp};
use crate::task::{Scratch, Source, Target, Task};
use crate::weights::WeightCache;

/// A backend that gives each task exactly what it says it needs, every buffer against a guard page: operands, result,
/// packed weights, tables and each piece of scratch memory. It cuts each operation into one task for each thread.
pub struct Isolated(pub &'static dyn Kernels);

impl Backend for Isolated {
    fn id(&self) -> &str {
        "isolated"
    }

    fn availability(&self) -> Result<String, String> {
        Ok(self.0.name().into())
    }

    fn supports(&self, node: NodeView<'_>) -> Result<(), String> {
        supports(node)
    }

    fn compile(&self, graph: &Graph, options: &BackendOptions) -> Result<Arc<dyn Program>, BackendError> {
        let tasks = options.threads.unwrap_or(1);
        let walk = |side| {
            let mut lowering = Lowering::new(self.0, graph, options, false)?;
            let lowered = guarded(side, || lowering.lower(graph, options, &mut WeightCache::default()))?;
            Ok(Walk { lowered, side, tasks })
        };
        Ok(Arc::new(Walks(Side::BOTH.into_iter().map(walk).collect::<Result<_, BackendError>>()?)))
    }
}

struct Walk {
    lowered: LoweredGraph,
    side: Side,
    tasks: usize,
}

impl Walk {
    fn run(&self, inputs: Inputs<'_>, outputs: &mut [Tensor]) -> Result<(), BackendError> {
        let Self { lowered, side, tasks } = self;
        let given = |location: &Location| match location {
            Location::Input(index) => inputs.get(*index).bytes().to_vec(),
            Location::Constant(tensor) => tensor.bytes().to_vec(),
            Location::Output(_) | Location::Intermediate => Vec::new(),
        };
        let mut buffers: Vec<_> = lowered.buffers.iter().map(|buffer| given(&buffer.location)).collect();
        for op in &lowered.ops {
            let grain = op.properties.grain;
            let buffer = &lowered.buffers[op.output];
            let cut = |task: usize| grain.round_up(buffer.len * task / tasks);
            for range in (0..*tasks).map(|task| cut(task)..cut(task + 1)).filter(|range| !range.is_empty()) {
                let result = guarded(*side, || self.task(op, range, &buffers))?;
                buffers[op.output].extend(result);
            }
            if let Location::Output(index) = buffer.location {
                outputs[index].bytes_mut().copy_from_slice(&buffers[op.output]);
            }
        }
        Ok(())
    }

    /// The bytes of a range of an operation's result. Guarded bytes are as aligned as their length is.
    fn task(&self, op: &LoweredOp, range: Range<usize>, buffers: &[Vec<u8>]) -> Result<Vec<u8>, BackendError> {
        let copies = op.inputs.iter().enumerate().map(|(input, &operand)| {
            let needed = op.operation.needs(input, range.clone()).unwrap_or(0..operand.len());
            let Range { start, end } = operand.view(needed.clone()).range();
            let size = operand.element_type().size();
            (buffers[operand.buffer()][start * size..end * size].to_vec(), needed.start)
        });
        let copies = copies.collect::<Vec<_>>();
        let element_type = self.lowered.buffers[op.output].element_type;
        let mut result = vec![0xff; range.len() * element_type.size()];
        let inputs = |input: usize| {
            Source::new(Elements::new(op.inputs[input].element_type(), &copies[input].0), copies[input].1)
        };
        let task =
            Task { range, inputs: &inputs, target: Target::new(element_type, &mut result), scratch: Scratch(&mut []) };
        op.operation.run(task).map(|()| result)
    }
}

/// One for each side.
struct Walks(Vec<Walk>);

impl Program for Walks {
    fn executor(self: Arc<Self>) -> Result<Box<dyn Executor>, BackendError> {
        Ok(Box::new(Session(self)))
    }
}

struct Session(Arc<Walks>);

impl Executor for Session {
    fn run(&mut self, inputs: Inputs<'_>, outputs: &mut [Tensor]) -> Result<(), BackendError> {
        self.0.0.iter().try_for_each(|walk| walk.run(inputs, outputs))
    }
}
