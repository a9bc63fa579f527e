use std::mem::{swap, take};
use std::sync::Arc;

use ulna_core::Tensor;
use ulna_core::dynamic::Sizes;

use super::context::Context;
use super::copying::placeholder;
use super::frame::Frame;
use crate::Error;
use crate::compile::{Segment, Specialized};

/// One session's frame for a [`Segment`], at the shapes that it had last.
pub struct SegmentFrame {
    segment: Arc<Segment>,
    current: Option<(Arc<Specialized>, Frame)>,
    /// Where its operands are during a run.
    operands: Vec<Tensor>,
    /// The most bytes that the session's memory budget has counted for it.
    counted_bytes: u64,
}

impl SegmentFrame {
    pub fn new(segment: &Arc<Segment>) -> Self {
        Self { segment: Arc::clone(segment), current: None, operands: Vec::new(), counted_bytes: 0 }
    }

    /// As [`Frame::is_in_place`].
    pub fn is_in_place(&self, output: usize) -> bool {
        self.current.as_ref().is_some_and(|(_, frame)| frame.is_in_place(output))
    }

    /// Runs on some slots of a table, each of which it is given once.
    pub fn run(
        &mut self,
        table: &mut [Tensor],
        slots: &[usize],
        outputs: &mut [Tensor],
        sizes: &mut Sizes,
        context: &mut Context<'_>,
    ) -> Result<(), Error> {
        let mut operands = take(&mut self.operands);
        operands.resize_with(slots.len(), placeholder);
        swap_slots(table, slots, &mut operands);
        let frame = self.frame_for(&operands, sizes, context);
        let outcome = frame.and_then(|frame| frame.run_on(&mut operands, outputs, context));
        swap_slots(table, slots, &mut operands);
        self.operands = operands;
        outcome
    }

    /// The frame for some inputs, which states may follow. For the same shapes as last time, that is a comparison.
    pub fn frame_for(
        &mut self,
        inputs: &[Tensor],
        sizes: &mut Sizes,
        context: &mut Context<'_>,
    ) -> Result<&mut Frame, Error> {
        let shapes = inputs[..self.segment.graph.inputs().len()].iter().map(Tensor::shape);
        let suits =
            self.current.as_ref().is_some_and(|(current, _)| self.segment.suits(current, shapes.clone(), sizes));
        if !suits {
            let specialized = self.segment.specialize(&Vec::from_iter(shapes), sizes, context.backends)?;
            context.memory.admit(&mut self.counted_bytes, specialized.usage, "the tensors of these shapes")?;
            // The old frame's memory goes before the new one's is taken.
            self.current = None;
            let frame = Frame::new(&specialized.plan, context.session)?;
            self.current = Some((specialized, frame));
        }
        Ok(&mut self.current.as_mut().expect("it was just made").1)
    }
}

fn swap_slots(table: &mut [Tensor], slots: &[usize], tensors: &mut [Tensor]) {
    for (&slot, tensor) in slots.iter().zip(tensors) {
        swap(&mut table[slot], tensor);
    }
}
