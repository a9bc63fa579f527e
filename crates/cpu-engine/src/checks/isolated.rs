//! The engine with nothing shared: no arena, no bands, no common scratch memory.

use std::ops::Range;
use std::sync::Arc;

use ulna_core::{Backend, BackendError, BackendOptions, Executor, Graph, Inputs, NodeView, Program, Tensor};

use super::fence::{Side, fenced};
use crate::listing::{Home, Instruction, Listing};
use crate::lower::lower;
use crate::operations::{Scratch, Source, Target, Task};
use crate::{Kernels, support};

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
        support::check(node)
    }

    fn compile(&self, graph: &Graph, options: &BackendOptions) -> Result<Arc<dyn Program>, BackendError> {
        let tasks = options.threads.unwrap_or(1);
        let walk = |side| Ok(Walk { listing: fenced(side, || lower(self.0, graph, options))?, side, tasks });
        Ok(Arc::new(Walks(Side::BOTH.into_iter().map(walk).collect::<Result<_, BackendError>>()?)))
    }
}

struct Walk {
    listing: Listing,
    side: Side,
    tasks: usize,
}

impl Walk {
    fn run(&self, inputs: Inputs<'_>, outputs: &mut [Tensor]) -> Result<(), BackendError> {
        let Self { listing, side, tasks } = self;
        let given = |home: &Home| match home {
            Home::Input(index) => inputs.get(*index).bytes().to_vec(),
            Home::Constant(tensor) => tensor.bytes().to_vec(),
            Home::Output(_) | Home::Engine => Vec::new(),
        };
        let mut slots: Vec<_> = listing.slots.iter().map(|slot| given(&slot.home)).collect();
        for instruction in &listing.instructions {
            let grain = instruction.operation.plan().grain;
            let slot = &listing.slots[instruction.output];
            let cut = |task: usize| grain.round_up(slot.len * task / tasks);
            for range in (0..*tasks).map(|task| cut(task)..cut(task + 1)).filter(|range| !range.is_empty()) {
                let result = fenced(*side, || self.task(instruction, range, &slots))?;
                slots[instruction.output].extend(result);
            }
            if let Home::Output(index) = slot.home {
                outputs[index].bytes_mut().copy_from_slice(&slots[instruction.output]);
            }
        }
        Ok(())
    }

    /// The bytes of a range of an instruction's result. Fenced bytes are as aligned as their length is.
    fn task(&self, instruction: &Instruction, range: Range<usize>, slots: &[Vec<u8>]) -> Result<Vec<u8>, BackendError> {
        let size = |slot: usize| self.listing.slots[slot].element_size;
        let copies = instruction.inputs.iter().enumerate().map(|(input, operand)| {
            let needed = instruction.operation.needs(input, range.clone()).unwrap_or(0..operand.len);
            let bytes = &slots[operand.slot][(operand.start + needed.start) * size(operand.slot)..];
            (bytes[..needed.len() * size(operand.slot)].to_vec(), needed.start * size(operand.slot))
        });
        let copies = copies.collect::<Vec<_>>();
        let mut result = vec![0xff; range.len() * size(instruction.output)];
        let inputs = |input: usize| Source { bytes: &copies[input].0, start: copies[input].1 };
        let task = Task { range, inputs: &inputs, target: Target::of(&mut result), scratch: Scratch(&mut []) };
        instruction.operation.run(task).map(|()| result)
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
