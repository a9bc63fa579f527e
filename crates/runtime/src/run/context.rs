use std::time::Instant;

use ulna_core::{Budget, Cancellation, Meter, Shared, Step};

use crate::Error;
use crate::compile::{Backends, Stage};

/// What all parts of one run have in common.
pub struct Context<'a> {
    pub backends: &'a Backends,
    /// What the session's executors share: the arena and the workers.
    pub session: &'a Shared,
    pub cancellation: &'a Cancellation,
    /// What the model and this signature of the session take. Each tensor counts at its largest so far.
    pub memory: &'a Budget,
    /// What the run has spent. All its loops share it, so that nesting them does not multiply the limits.
    pub meter: Meter,
    pub profile: Option<&'a mut Vec<Step>>,
}

impl Context<'_> {
    /// Does a stage's work. A profile shows all of it as one step.
    pub fn as_one_step(
        &mut self,
        stage: &Stage,
        work: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Some(steps) = self.profile.take() else { return work(self) };
        let start = Instant::now();
        let outcome = work(self);
        steps.push(stage.step(start.elapsed()));
        self.profile = Some(steps);
        outcome
    }
}
