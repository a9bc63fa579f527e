//! Which axes of a model's inputs are dynamic in its graph.
//!
//! Nearly all operators take dynamic sizes. The exceptions are sizes that decide a rank, a number of layers, or the shape
//! of a state or of weights. Such an operator fails with [`Cause::NotFixed`], and the model is translated again with the
//! dimensions that it blames fixed.

use std::collections::HashSet;

use ulna_core::{Graph, Size};

use crate::{Cause, ParseBudget, Reason, Result};

/// One axis of an input.
#[derive(Clone, Debug)]
pub struct Axis {
    /// Its size, or its default size if it is dynamic. `None` if neither the file nor the caller gives one.
    pub size: Option<usize>,
    /// The name of its dimension, if it is dynamic. The name may be empty.
    pub name: Option<String>,
}

/// The axes of each input.
#[derive(Clone, Debug)]
pub struct InputAxes(pub Vec<Vec<Axis>>);

impl InputAxes {
    /// Calls `translate` until it succeeds, and fixes axes between the calls. Each call makes a new graph, whose first
    /// dimensions are those of [`Self::declare`].
    pub fn translate(
        &mut self,
        budget: &ParseBudget,
        mut translate: impl FnMut(&Self) -> Result<Graph>,
    ) -> Result<Graph> {
        let mut reports = Vec::new();
        loop {
            let reason = match translate(self) {
                Ok(graph) => {
                    reports.iter().for_each(|report| tracing::warn!("{report}"));
                    return Ok(graph);
                }
                Err(reason) => reason,
            };
            let fixed = self.fix_for(&reason);
            if fixed.is_empty() {
                return Err(reason);
            }
            // There can be as many attempts as there are axes, and each adds all inputs.
            budget.layers(self.0.len())?;
            reports.push(format!("{} cannot be dynamic: {}", fixed.join(", "), reason.message));
        }
    }

    /// Declares the dynamic dimensions in a new graph, and gives the dimensions of each input. A fixed axis without a size
    /// gets `guess`, or 1 if it is the first of several and so, as a rule, the batch.
    pub fn declare(&self, graph: &mut Graph, guess: usize) -> Vec<Vec<Size>> {
        let mut inputs = Vec::new();
        for axes in &self.0 {
            let mut dims = Vec::new();
            for (position, axis) in axes.iter().enumerate() {
                dims.push(match (&axis.name, axis.size) {
                    (Some(name), size) => graph.dimension(name, size.unwrap_or(1)),
                    (None, Some(size)) => size.into(),
                    (None, None) if position == 0 && axes.len() > 1 => 1.into(),
                    (None, None) => guess.into(),
                });
            }
            inputs.push(dims);
        }
        inputs
    }

    /// Whether no axis is dynamic.
    pub fn are_all_fixed(&self) -> bool {
        self.0.iter().flatten().all(|axis| axis.name.is_none())
    }

    /// Whether a fixed axis has no size.
    pub fn needs_guess(&self) -> bool {
        self.0.iter().flatten().any(|axis| axis.name.is_none() && axis.size.is_none())
    }

    /// Fixes the axes that may have caused a failure, and describes them.
    fn fix_for(&mut self, reason: &Reason) -> Vec<String> {
        let dynamic: Vec<_> = self.0.iter().flatten().filter_map(|axis| axis.name.clone()).collect();
        let has_all_sizes = self.0.iter().flatten().all(|axis| axis.size.is_some());
        match &reason.cause {
            Cause::NotFixed(roots) if roots.first().is_some_and(|&root| root < dynamic.len()) => {
                // Axes of one name have the same size as a rule, so an operator would soon blame the others too.
                let names: HashSet<_> = roots.iter().filter_map(|&root| dynamic.get(root)).collect();
                self.fix(|dimension, name| roots.contains(&dimension) || !name.is_empty() && names.contains(name))
            }
            // The size is computed by layers. Fixed inputs may make those constant, but it is not known which.
            Cause::NotFixed(_) => self.fix(|_, _| true),
            // With fixed inputs, the failing operator may lie in a branch that is dropped. That needs the inputs' sizes.
            Cause::NotConstant | Cause::Unsupported | Cause::Damaged if has_all_sizes => self.fix(|_, _| true),
            _ => Vec::new(),
        }
    }

    /// Fixes the dynamic axes that pass a test of their dimension's position and name, and describes them.
    fn fix(&mut self, test: impl Fn(usize, &String) -> bool) -> Vec<String> {
        let mut fixed = Vec::new();
        let mut dimension = 0;
        for (input, axes) in self.0.iter_mut().enumerate() {
            for (position, axis) in axes.iter_mut().enumerate() {
                let Some(name) = &axis.name else { continue };
                if test(dimension, name) {
                    axis.name = None;
                    fixed.push(format!("axis {position} of input {input}"));
                }
                dimension += 1;
            }
        }
        fixed
    }
}

#[cfg(test)]
mod tests {
    use ulna_core::{DataType, Limits, TensorInfo};

    use super::*;
    use crate::Importer;

    /// Which axes stay dynamic, of two inputs `[batch, ""]`, under an operator that may fail.
    fn dynamic_axes(size: Option<usize>, operator: fn(&Importer<'_>, &[Vec<Size>]) -> Result<()>) -> Result<Vec<bool>> {
        let budget = ParseBudget::new(Limits::default());
        let input = ["batch", ""].map(|name| Axis { size, name: Some(name.into()) });
        let graph = InputAxes(vec![input.to_vec(); 2]).translate(&budget, |axes| {
            let mut importer = Importer::new(&budget);
            let inputs = axes.declare(&mut importer.graph, 1);
            for dims in &inputs {
                importer.graph.input("", TensorInfo::sized(dims, DataType::F32)?);
            }
            operator(&importer, &inputs)?;
            Ok(importer.graph)
        })?;
        let sizes = graph.inputs().iter().flat_map(|input| graph.info(input.value).dims().to_vec());
        Ok(sizes.map(Size::is_dynamic).collect())
    }

    #[test]
    fn only_the_blamed_dimension_and_its_namesakes_are_fixed() -> Result<()> {
        let unnamed = dynamic_axes(None, |importer, inputs| importer.require_fixed(&[inputs[1][1]]).map(drop))?;
        assert_eq!(unnamed, [true, true, true, false]);
        let batch = dynamic_axes(None, |importer, inputs| importer.require_fixed(&[inputs[1][0]]).map(drop))?;
        assert_eq!(batch, [false, true, false, true]);
        Ok(())
    }

    #[test]
    fn a_failure_without_blame_fixes_all_axes_if_their_sizes_are_known() -> Result<()> {
        fn needs_constant(importer: &Importer<'_>, _: &[Vec<Size>]) -> Result<()> {
            if importer.graph.is_fixed() { Ok(()) } else { Err(Reason::not_constant("an axis")) }
        }
        assert_eq!(dynamic_axes(Some(3), needs_constant)?, [false; 4]);
        assert!(dynamic_axes(None, needs_constant).is_err_and(|reason| reason.is_not_constant()));
        Ok(())
    }
}
