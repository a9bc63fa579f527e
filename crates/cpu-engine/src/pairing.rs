//! Lets two operations that cannot be cut run side by side, as the two directions of a recurrent layer can.

use std::sync::Arc;

use ulna_core::BackendError;

use crate::ElementType;
use crate::lowered::{Location, LoweredGraph, LoweredOp};
use crate::operations::{Grain, Operation, Properties};
use crate::task::{Scratch, Target, Task};

/// Less work gains too little from a second thread: about 10 µs.
const LEAST_CYCLES: f32 = 3e4;
/// How many operations ahead a partner is looked for.
const MOST_SKIPPED: usize = 16;

/// Its result is those of two operations, which are equally long. It takes the inputs of both.
struct Pair {
    operations: [Arc<dyn Operation>; 2],
    /// Where those of each begin among its inputs.
    first_inputs: [usize; 2],
    len: usize,
    element_type: ElementType,
}

impl Operation for Pair {
    fn name(&self) -> String {
        format!("{} beside {}", self.operations[0].name(), self.operations[1].name())
    }

    fn properties(&self) -> Properties {
        let [a, b] = self.operations.each_ref().map(|operation| operation.properties());
        Properties {
            grain: Grain { size: self.len, period: self.len },
            least_band: self.len,
            scratch_bytes: a.scratch_bytes.max(b.scratch_bytes),
            fallible: a.fallible || b.fallible,
            ..a
        }
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let Task { range, inputs, target, scratch } = task;
        let results = target.into_bytes().chunks_exact_mut(self.len * self.element_type.size());
        for (half, result) in (range.start / self.len..).zip(results) {
            self.operations[half].run(Task {
                range: 0..self.len,
                inputs: &|input| inputs(self.first_inputs[half] + input),
                target: Target::new(self.element_type, result),
                scratch: Scratch(&mut *scratch.0),
            })?;
        }
        Ok(())
    }
}

/// Makes one operation of each two long, serial ones of a size, if the first one's result is not needed before the second.
pub fn pair_serial_ops(graph: &mut LoweredGraph) {
    let mut first = 0;
    while first < graph.ops.len() {
        match partner_of(graph, first) {
            Some(second) => join(graph, first, second),
            None => first += 1,
        }
    }
}

fn is_long_and_serial(graph: &LoweredGraph, op: usize) -> bool {
    let (Properties { grain, most_parts, cycles, .. }, result) = (graph.ops[op].properties, graph.output_of(op));
    let is_serial = grain.size >= result.len && most_parts == 1;
    is_serial && cycles * result.len as f32 >= LEAST_CYCLES && matches!(result.location, Location::Intermediate)
}

fn partner_of(graph: &LoweredGraph, first: usize) -> Option<usize> {
    if !is_long_and_serial(graph, first) {
        return None;
    }
    let own = graph.output_of(first);
    for second in (first + 1..graph.ops.len()).take(MOST_SKIPPED) {
        if graph.ops[second].inputs.iter().any(|input| input.buffer() == graph.ops[first].output) {
            return None;
        }
        let other = graph.output_of(second);
        if (other.len, other.element_type) == (own.len, own.element_type) && is_long_and_serial(graph, second) {
            return Some(second);
        }
    }
    None
}

/// The pair takes the place of the second.
fn join(graph: &mut LoweredGraph, first: usize, second: usize) {
    let (a, b) = (graph.ops[first].clone(), graph.ops[second].clone());
    let (len, element_type) = (graph.output_of(first).len, graph.output_of(first).element_type);
    let both = graph.add_buffer(element_type, 2 * len, Location::Intermediate);
    for input in graph.ops[second + 1..].iter_mut().flat_map(|op| &mut op.inputs) {
        if let Some(half) = [a.output, b.output].iter().position(|&buffer| buffer == input.buffer()) {
            *input = both.view(half * len..(half + 1) * len).view(input.range());
        }
    }
    let pair = Pair { operations: [a.operation, b.operation], first_inputs: [0, a.inputs.len()], len, element_type };
    let mut attribution = a.attribution;
    attribution.layers.extend(b.attribution.layers);
    attribution.multiply_adds += b.attribution.multiply_adds;
    graph.ops[second] = LoweredOp {
        properties: pair.properties(),
        operation: Arc::new(pair),
        inputs: a.inputs.into_iter().chain(b.inputs).collect(),
        output: both.buffer(),
        attribution,
    };
    graph.ops.remove(first);
}
