//! What `lower` makes of a graph.

use std::ops::Range;

use ulna_core::Tensor;

use crate::operations::Operation;

/// Where a tensor lives.
pub enum Home {
    Input(usize),
    Output(usize),
    Constant(Tensor),
    /// In the arena or, a band at a time, in scratch memory.
    Engine,
}

pub struct Slot {
    pub element_size: usize,
    pub len: usize,
    pub home: Home,
}

impl Slot {
    pub fn bytes(&self) -> usize {
        self.len * self.element_size
    }
}

/// Consecutive elements of a slot. Reshapes and contiguous slices are such views, and cost nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operand {
    pub slot: usize,
    pub start: usize,
    pub len: usize,
}

impl Operand {
    pub fn view(self, elements: Range<usize>) -> Self {
        Self { start: self.start + elements.start, len: elements.len(), ..self }
    }
}

/// The layers for which an operation stands in a profile.
#[derive(Clone, Default)]
pub struct Credit {
    pub layers: Vec<&'static str>,
    pub multiply_adds: u64,
    pub integer: bool,
}

pub struct Instruction {
    pub operation: Box<dyn Operation>,
    pub inputs: Vec<Operand>,
    /// The slot that it fills.
    pub output: usize,
    pub credit: Credit,
}

/// Operations in an order in which they can run, with the tensors between them.
pub struct Listing {
    pub slots: Vec<Slot>,
    pub instructions: Vec<Instruction>,
}

impl Listing {
    pub fn without_dead_instructions(mut self) -> Self {
        let mut live: Vec<_> = self.slots.iter().map(|slot| matches!(slot.home, Home::Output(_))).collect();
        for instruction in self.instructions.iter().rev() {
            if live[instruction.output] {
                instruction.inputs.iter().for_each(|input| live[input.slot] = true);
            }
        }
        self.instructions.retain(|instruction| live[instruction.output]);
        self
    }
}
