//! Goes through a routine's segments without running them, to pack its weights and to tell where its layers will run.

use ulna_core::Shape;
use ulna_core::semantics::dynamic::Sizes;

use super::routine::{Action, Body, Routine};
use super::segment::Segment;
use crate::Error;

/// What is taken for each size that depends on the data.
const GUESS: i64 = 1;

/// A segment with the shapes that it is likely to get.
pub(crate) struct Visit<'a> {
    /// The way to the graph that it was cut from: for each level of nesting, a layer and which of its graphs.
    pub within: &'a [usize],
    pub segment: &'a Segment,
    pub shapes: &'a [Shape],
    pub sizes: &'a mut Sizes,
    /// Whether no guess went into those.
    pub certain: bool,
}

type Visitor<'a> = dyn FnMut(Visit<'_>) -> Result<(), Error> + 'a;

/// Visits each segment whose inputs' shapes can be worked out from the routine's and from guesses.
pub(crate) fn rehearse(routine: &Routine, shapes: &[Shape], visit: &mut Visitor<'_>) -> Result<(), Error> {
    rehearse_within(routine, shapes, &[], visit)
}

fn rehearse_within(
    routine: &Routine,
    shapes: &[Shape],
    within: &[usize],
    visit: &mut Visitor<'_>,
) -> Result<(), Error> {
    let sizes = &mut Sizes::guessing(&routine.dimensions, GUESS);
    if routine.bind(sizes, shapes.iter().copied()).is_err() {
        return Ok(());
    }
    let stages = match &routine.body {
        Body::Whole(segment) => return visit(Visit { within, segment, shapes, sizes, certain: within.is_empty() }),
        Body::Staged(stages) => stages,
    };
    for stage in &stages.stages {
        let shapes: Result<Vec<_>, _> =
            stage.inputs.iter().map(|&slot| sizes.shape(&stages.slots[slot].0.shape())).collect();
        let Ok(shapes) = &shapes else { continue };
        match &stage.action {
            Action::Segment(segment) => {
                visit(Visit { within, segment, shapes, sizes, certain: within.is_empty() && stage.layer == 0 })?;
            }
            Action::ReadSizes(_) => {}
            Action::If(routines) | Action::While(routines) => {
                let arguments = &shapes[shapes.len() - routines[0].inputs.len()..];
                for (position, routine) in routines.iter().enumerate() {
                    rehearse_within(routine, arguments, &[within, &[stage.layer, position]].concat(), visit)?;
                }
            }
        }
    }
    Ok(())
}
