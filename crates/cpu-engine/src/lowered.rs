//! The lowered graph: operations in an order in which they can run, and the buffers between them.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use ulna_core::Tensor;

use crate::element::ElementType;
use crate::operations::{Operation, Properties};

/// Where a buffer lies.
#[derive(Clone)]
pub enum Location {
    Input(usize),
    Output(usize),
    Constant(Arc<Tensor>),
    /// In the arena or, a band at a time, in a worker's scratch memory.
    Intermediate,
}

pub struct Buffer {
    pub element_type: ElementType,
    pub len: usize,
    pub location: Location,
}

impl Buffer {
    pub fn bytes(&self) -> usize {
        self.len * self.element_type.size()
    }
}

/// Consecutive elements of a buffer, always within its bounds. Reshapes and contiguous slices are such views.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operand {
    buffer: usize,
    element_type: ElementType,
    start: usize,
    len: usize,
}

impl Operand {
    pub fn buffer(self) -> usize {
        self.buffer
    }

    pub fn element_type(self) -> ElementType {
        self.element_type
    }

    pub fn len(self) -> usize {
        self.len
    }

    /// Its elements within the buffer.
    pub fn range(self) -> Range<usize> {
        self.start..self.start + self.len
    }

    pub fn view(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len, "a view leaves its operand");
        Self { start: self.start + range.start, len: range.len(), ..self }
    }
}

pub type LayerKinds = SmallVec<[&'static str; 2]>;

/// The layers whose time a profile gives to an operation.
#[derive(Clone, Default)]
pub struct Attribution {
    pub layers: LayerKinds,
    pub operator: Option<&'static str>,
    pub multiply_adds: u64,
}

#[derive(Clone)]
pub struct LoweredOp {
    pub operation: Arc<dyn Operation>,
    pub properties: Properties,
    pub inputs: SmallVec<[Operand; 2]>,
    /// The buffer that it fills. No other operation does.
    pub output: usize,
    pub attribution: Attribution,
}

#[derive(Default)]
pub struct LoweredGraph {
    pub buffers: Vec<Buffer>,
    pub ops: Vec<LoweredOp>,
}

impl LoweredGraph {
    pub fn add_buffer(&mut self, element_type: ElementType, len: usize, location: Location) -> Operand {
        self.buffers.push(Buffer { element_type, len, location });
        Operand { buffer: self.buffers.len() - 1, element_type, start: 0, len }
    }

    pub fn output_of(&self, op: usize) -> &Buffer {
        &self.buffers[self.ops[op].output]
    }

    pub fn name_of(&self, op: usize) -> String {
        self.ops[op].operation.name_for(self.output_of(op).len)
    }

    pub fn remove_dead_ops(&mut self) {
        let mut live: Vec<_> =
            self.buffers.iter().map(|buffer| matches!(buffer.location, Location::Output(_))).collect();
        for op in self.ops.iter().rev() {
            if live[op.output] {
                op.inputs.iter().for_each(|input| live[input.buffer] = true);
            }
        }
        self.ops.retain(|op| live[op.output]);
        self.ops.shrink_to_fit();
        self.buffers.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "a view leaves its operand"]
    fn a_view_of_a_view_stays_within_the_first() {
        let whole = LoweredGraph::default().add_buffer(ElementType::F32, 10, Location::Intermediate);
        assert_eq!(whole.view(2..8).view(1..6).range(), 3..8);
        whole.view(2..8).view(1..7);
    }
}
