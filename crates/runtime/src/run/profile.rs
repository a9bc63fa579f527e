//! Collects the steps of a run.

use std::collections::HashMap;
use std::time::Duration;

use ulna_core::Step;

/// What tells two steps within a branch or a loop apart: the backend, the kernel, the operator and the layers.
type Identity = (String, String, Option<&'static str>, Vec<&'static str>);

/// Within a branch or a loop, steps that are alike are added up, so that a profile does not grow with the rounds.
#[derive(Default)]
pub struct Profile {
    pub steps: Vec<Step>,
    /// The time of all steps.
    total: Duration,
    /// How many branches and loops are running.
    depth: usize,
    /// The positions of the steps within the outermost of those.
    positions: HashMap<Identity, usize>,
}

impl Profile {
    pub fn add(&mut self, step: Step) {
        self.total += step.time;
        if self.depth == 0 {
            self.steps.push(step);
            return;
        }
        let identity = (step.backend.clone(), step.kernel.clone(), step.operator, step.layers.clone());
        let position = *self.positions.entry(identity).or_insert(self.steps.len());
        match self.steps.get_mut(position) {
            Some(sum) => {
                sum.time += step.time;
                sum.multiply_adds = sum.multiply_adds.saturating_add(step.multiply_adds);
                sum.bytes = sum.bytes.saturating_add(step.bytes);
            }
            None => self.steps.push(step),
        }
    }

    /// Begins a branch or a loop. What it gives is for [`Self::leave`].
    pub fn enter(&mut self) -> Duration {
        self.depth += 1;
        self.total
    }

    /// Ends one. Its own step keeps only the time that the steps within it have not taken.
    pub fn leave(&mut self, mut own: Step, total_before: Duration) {
        self.depth -= 1;
        if self.depth == 0 {
            self.positions.clear();
        }
        own.time = own.time.saturating_sub(self.total - total_before);
        self.add(own);
    }
}
