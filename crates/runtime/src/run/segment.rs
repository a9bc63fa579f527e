use std::mem::swap;
use std::sync::Arc;

use ulna_core::dynamic::Sizes;
use ulna_core::{Shape, Tensor};

use super::context::Context;
use super::copying::placeholder;
use super::frame::Frame;
use crate::Error;
use crate::compile::{Plan, Segment, Specialized, Stage};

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

    /// Runs on the stage's slots of a table, for whose shapes it has been [specialized](Self::specialize). It is given
    /// each slot once.
    pub fn run(
        &mut self,
        stage: &Stage,
        table: &mut [Tensor],
        outputs: &mut [Tensor],
        context: &mut Context<'_>,
    ) -> Result<(), Error> {
        let (_, frame) = self.current.as_mut().expect("it has been specialized");
        self.operands.resize_with(stage.inputs.len(), placeholder);
        swap_slots(table, &stage.inputs, &mut self.operands);
        let outcome = frame.run_on(&mut self.operands, outputs, context);
        swap_slots(table, &stage.inputs, &mut self.operands);
        outcome
    }

    /// Gets ready for operands of some shapes, and gives the plan. For the same shapes as last time, that is a comparison.
    pub fn specialize(
        &mut self,
        operands: impl Iterator<Item = Shape> + Clone,
        sizes: &mut Sizes,
        context: &mut Context<'_>,
    ) -> Result<&Plan, Error> {
        // States may follow the inputs.
        let shapes = operands.take(self.segment.graph.inputs().len());
        let suits =
            self.current.as_ref().is_some_and(|(current, _)| self.segment.suits(current, shapes.clone(), sizes));
        if !suits {
            let specialized = self.segment.specialize(&Vec::from_iter(shapes), sizes, context.backends)?;
            context.backends.fallback_warnings.at_new_shapes(&specialized.report.fallbacks);
            // The operands and the results lie in the outer frame, which counts them.
            let own_bytes = specialized.budget.unpooled().saturating_sub(specialized.plan.lent_bytes().sum());
            context.memory.hold_growth(&mut self.counted_bytes, own_bytes, "the tensors of these shapes")?;
            context.memory.hold_pools_of(&specialized.budget, "the tensors of these shapes")?;
            // The old frame's memory goes before the new one's is taken.
            self.current = None;
            let frame = Frame::new(&specialized.plan, context.session)?;
            self.current = Some((specialized, frame));
        }
        Ok(&self.current.as_ref().expect("it was just made").0.plan)
    }
}

fn swap_slots(table: &mut [Tensor], slots: &[usize], tensors: &mut [Tensor]) {
    for (&slot, tensor) in slots.iter().zip(tensors) {
        swap(&mut table[slot], tensor);
    }
}
