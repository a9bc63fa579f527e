//! Goes through a dynamic plan's segments without running them, to pack their weights and to tell where their layers
//! will run.

use ulna_core::Shape;
use ulna_core::dynamic::Sizes;

use super::{Action, Plan, Segment};
use crate::Error;

/// What is taken for each size that depends on the data.
const GUESS: i64 = 1;

/// A segment with the shapes that it is likely to get.
pub struct Visit<'a> {
    /// The way to the graph that it was cut from: for each level of nesting, a layer and which of its graphs.
    pub within: &'a [usize],
    pub segment: &'a Segment,
    pub shapes: &'a [Shape],
    pub sizes: &'a mut Sizes,
    /// Whether no guess went into the shapes.
    pub certain: bool,
}

type Visitor<'a> = dyn FnMut(Visit<'_>) -> Result<(), Error> + 'a;

/// Visits each segment whose inputs' shapes can be worked out from the plan's and from guesses.
pub fn visit_segments(plan: &Plan, shapes: &[Shape], visit: &mut Visitor<'_>) -> Result<(), Error> {
    visit_within(plan, shapes, &[], visit)
}

fn visit_within(plan: &Plan, shapes: &[Shape], within: &[usize], visit: &mut Visitor<'_>) -> Result<(), Error> {
    let sizes = &mut Sizes::guessing(&plan.dimensions, GUESS);
    if plan.bind(sizes, shapes).is_err() {
        return Ok(());
    }
    let mut certain = within.is_empty();
    for stage in &plan.stages {
        // Any other stage measures a size.
        certain &= matches!(stage.action, Action::Segment(_));
        let shapes: Result<Vec<_>, _> =
            stage.inputs.iter().map(|&slot| sizes.shape(&plan.slots[slot].info().dims())).collect();
        let Ok(shapes) = &shapes else { continue };
        match &stage.action {
            Action::Segment(segment) => {
                let shapes = &shapes[..segment.graph.inputs().len()];
                visit(Visit { within, segment, shapes, sizes, certain })?;
            }
            Action::Control(control) => {
                for (position, inner) in control.parts().into_iter().enumerate() {
                    let Some(inner) = inner else { continue };
                    let arguments = &shapes[shapes.len() - inner.inputs_read.len()..];
                    visit_within(inner, arguments, &[within, &[stage.layer, position]].concat(), visit)?;
                }
            }
            Action::Program(_) | Action::ReadSizes(_) | Action::Update => {}
        }
    }
    Ok(())
}
