//! Where an operation's operands and its result lie. A run of small operations would otherwise spend its time on finding out.

use std::ops::Range;

use smallvec::SmallVec;

use crate::element::ElementType;
use crate::lowered::{Buffer, Location, LoweredGraph, LoweredOp};

/// Some elements of a buffer.
pub struct Place {
    pub buffer: usize,
    pub element_type: ElementType,
    pub location: Location,
    /// Within the tensor or the arena. They mean nothing for a buffer that is only held a band at a time.
    pub bytes: Range<usize>,
}

pub struct Route {
    pub inputs: SmallVec<[Place; 2]>,
    pub output: Place,
}

impl Route {
    /// `offsets` has each buffer's place in the arena, or 0.
    pub fn new(graph: &LoweredGraph, op: &LoweredOp, offsets: &[usize]) -> Self {
        let place = |buffer: usize, elements: Range<usize>| {
            let Buffer { element_type, ref location, .. } = graph.buffers[buffer];
            let [start, end] = [elements.start, elements.end].map(|at| offsets[buffer] + at * element_type.size());
            Place { buffer, element_type, location: location.clone(), bytes: start..end }
        };
        Self {
            inputs: op.inputs.iter().map(|input| place(input.buffer(), input.range())).collect(),
            output: place(op.output, 0..graph.buffers[op.output].len),
        }
    }
}
