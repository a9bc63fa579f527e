//! Goes through a dynamic plan's segments without running them.

#![warn(clippy::disallowed_methods)]

use ulna_core::Shape;
use ulna_core::dynamic::Sizes;

use super::{Action, Plan, Segment};
use crate::Error;

/// A segment with the shapes that it gets first.
pub struct Visit<'a> {
    /// The way to the graph that it was cut from: for each level of nesting, a layer and which of its graphs.
    pub within: &'a [usize],
    pub segment: &'a Segment,
    pub shapes: &'a [Shape],
    pub sizes: &'a mut Sizes,
    /// Whether it comes before any branch, loop or measured size.
    pub is_sure_to_run: bool,
}

type Visitor<'a> = dyn FnMut(Visit<'_>) -> Result<(), Error> + 'a;

/// Visits each segment whose inputs' shapes can be worked out from the plan's. A size that depends on the data is
/// taken to be `measured`, if that is given.
pub fn visit_segments(
    plan: &Plan,
    shapes: &[Shape],
    measured: Option<i64>,
    visit: &mut Visitor<'_>,
) -> Result<(), Error> {
    visit_within(plan, shapes, measured, &[], visit)
}

fn visit_within(
    plan: &Plan,
    shapes: &[Shape],
    measured: Option<i64>,
    within: &[usize],
    visit: &mut Visitor<'_>,
) -> Result<(), Error> {
    let sizes = &mut match measured {
        Some(guess) => Sizes::guessing(&plan.dimensions, guess),
        None => Sizes::new(&plan.dimensions),
    };
    if plan.bind(sizes, shapes).is_err() {
        return Ok(());
    }
    for cache in &plan.caches {
        let Ok(length) = sizes.size(cache.length) else { return Ok(()) };
        sizes.set_all(&[cache.buffer[cache.axis]], [cache.capacity_for(length) as i64]);
    }
    let mut is_sure_to_run = within.is_empty();
    for stage in &plan.stages {
        is_sure_to_run &= matches!(stage.action, Action::Segment(_));
        let shapes: Result<Vec<_>, _> = stage.inputs.iter().map(|&slot| sizes.shape(&plan.dims_of(slot))).collect();
        let Ok(shapes) = &shapes else { continue };
        match &stage.action {
            Action::Segment(segment) => {
                let shapes = &shapes[..segment.graph.inputs().len()];
                visit(Visit { within, segment, shapes, sizes, is_sure_to_run })?;
            }
            Action::Control(control) => {
                for (position, inner) in control.parts().into_iter().enumerate() {
                    let Some(inner) = inner else { continue };
                    let arguments = &shapes[shapes.len() - inner.inputs_read.len()..];
                    visit_within(inner, arguments, measured, &[within, &[stage.layer, position]].concat(), visit)?;
                }
            }
            Action::Program(_) | Action::ReadSizes(_) | Action::Update(_) => {}
        }
    }
    Ok(())
}
