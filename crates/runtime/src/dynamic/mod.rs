//! Graphs with dynamic dimensions.
//!
//! Backends only ever see fixed shapes. A graph is cut after each layer that measures dimensions, and each
//! [segment](segment::Segment) is given real sizes and compiled when those are known. Its backends find their weights
//! packed already, in the model's cache.

mod rehearsal;
mod routine;
mod runner;
mod segment;

pub(crate) use self::rehearsal::{Visit, rehearse};
pub(crate) use self::routine::{Routine, learn_sizes};
pub(crate) use self::runner::RoutineRunner;
