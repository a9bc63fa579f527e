use ulna_core::{Limit, Limits, TensorInfo};

/// The units of work in copying a tensor: one for each cache line.
pub fn copy_work(info: &TensorInfo) -> u64 {
    info.bytes().div_ceil(64) as u64
}

/// What one run has spent. All its loops share it, so that nesting them does not multiply the limits.
pub struct Meter<'a> {
    limits: &'a Limits,
    iterations: u64,
    work: u64,
}

impl<'a> Meter<'a> {
    pub fn new(limits: &'a Limits) -> Self {
        Self { limits, iterations: 0, work: 0 }
    }

    pub fn count_work(&mut self, units: u64) {
        self.work = self.work.saturating_add(units);
    }

    /// Refuses a loop before its first round, if its number of rounds is known and will not fit.
    pub fn check_rounds(&self, rounds: usize, work_per_round: u64, layer: &str) -> Result<(), ulna_core::Error> {
        let rounds = rounds as u64;
        self.limits.check(Limit::Iterations, self.iterations.saturating_add(rounds), layer)?;
        self.check_further_work(rounds.saturating_mul(work_per_round), layer)
    }

    /// Refuses work that is still to come, if it will not fit.
    pub fn check_further_work(&self, units: u64, layer: &str) -> Result<(), ulna_core::Error> {
        self.limits.check(Limit::Work, self.work.saturating_add(units), layer)
    }

    pub fn count_round(&mut self, layer: &str) -> Result<(), ulna_core::Error> {
        self.iterations += 1;
        self.limits.check(Limit::Iterations, self.iterations, layer)?;
        self.check_work(layer)
    }

    pub fn check_work(&self, layer: &str) -> Result<(), ulna_core::Error> {
        self.limits.check(Limit::Work, self.work, layer)
    }
}
