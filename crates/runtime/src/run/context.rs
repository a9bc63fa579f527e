use std::time::Instant;

use ulna_core::{Budget, Cancellation, Meter, Shared};

use super::Profile;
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
    pub profile: Option<&'a mut Profile>,
}

impl Context<'_> {
    /// Does the work of a stage that the runtime runs itself, and gives it a step in the profile.
    pub fn profiled(&mut self, stage: &Stage, work: impl FnOnce(&mut Self) -> Result<(), Error>) -> Result<(), Error> {
        let Some(profile) = &mut self.profile else { return work(self) };
        let (total_before, start) = (profile.enter(), Instant::now());
        work(self)?;
        if let Some(profile) = &mut self.profile {
            profile.leave(stage.step(start.elapsed()), total_before);
        }
        Ok(())
    }
}
