//! `If` and `While`, whose parts are whole plans, and what a run may spend on them.

use std::sync::Arc;

use ulna_core::{Inputs, Limit, Limits, Tensor};

use crate::Error;
use crate::plan::{Frame, Plan, copy};

/// Control flow over plans, in a model, or over their frames, in a session.
pub(crate) enum Control<Part> {
    If { then: Part, otherwise: Part },
    While { condition: Part, body: Part },
}

impl Control<Arc<Plan>> {
    pub fn frames(&self) -> Result<Control<Frame>, Error> {
        Ok(match self {
            Self::If { then, otherwise } => Control::If { then: Frame::new(then)?, otherwise: Frame::new(otherwise)? },
            Self::While { condition, body } => {
                Control::While { condition: Frame::new(condition)?, body: Frame::new(body)? }
            }
        })
    }
}

impl Control<Frame> {
    /// `layer` is whom errors name.
    pub fn run(
        &mut self,
        layer: &str,
        inputs: Inputs<'_>,
        outputs: &mut [Tensor],
        meter: &mut Meter<'_>,
    ) -> Result<(), Error> {
        match self {
            Self::If { then, otherwise } => {
                let branch = if holds(inputs.get(0)) { then } else { otherwise };
                branch.call(inputs.iter().skip(1), meter)?;
                copy(branch.outputs(), outputs);
            }
            Self::While { condition, body } => {
                copy(inputs.iter(), outputs);
                while condition.call(&*outputs, meter).map(|()| holds(condition.output(0)))? {
                    meter.count_round(layer)?;
                    body.call(&*outputs, meter)?;
                    copy(body.outputs(), outputs);
                }
            }
        }
        Ok(())
    }
}

fn holds(condition: &Tensor) -> bool {
    condition.bytes()[0] != 0
}

/// What one run has spent. All its loops share it, so that nesting them does not multiply the limits.
pub(crate) struct Meter<'a> {
    limits: &'a Limits,
    iterations: u64,
    work: u64,
}

impl<'a> Meter<'a> {
    pub fn new(limits: &'a Limits) -> Self {
        Self { limits, iterations: 0, work: 0 }
    }

    pub fn count_work(&mut self, steps: u64) {
        self.work = self.work.saturating_add(steps);
    }

    fn count_round(&mut self, layer: &str) -> Result<(), ulna_core::Error> {
        self.iterations += 1;
        self.limits.check(Limit::Iterations, self.iterations, layer)?;
        self.limits.check(Limit::Work, self.work, layer)
    }
}
