//! `If` and `While`, as programs whose parts are whole plans.

use std::sync::Arc;

use ulna_core::{BackendError, Executor, Inputs, Program, Tensor};

use crate::Error;
use crate::plan::{Frame, Plan, copy};

/// Control flow over plans, which is a [`Program`], or over their frames, which is its [`Executor`].
pub(crate) enum Control<Part> {
    If { then: Part, otherwise: Part },
    While { condition: Part, body: Part, limit: u64 },
}

impl Program for Control<Arc<Plan>> {
    fn executor(self: Arc<Self>) -> Result<Box<dyn Executor>, BackendError> {
        let frame = |plan| Frame::new(plan).map_err(nested);
        Ok(Box::new(match &*self {
            Self::If { then, otherwise } => Control::If { then: frame(then)?, otherwise: frame(otherwise)? },
            Self::While { condition, body, limit } => {
                Control::While { condition: frame(condition)?, body: frame(body)?, limit: *limit }
            }
        }))
    }
}

impl Executor for Control<Frame> {
    fn run(&mut self, inputs: Inputs<'_>, outputs: &mut [Tensor]) -> Result<(), BackendError> {
        match self {
            Self::If { then, otherwise } => {
                let branch = if holds(inputs.get(0)) { then } else { otherwise };
                branch.call(inputs.iter().skip(1)).map_err(nested)?;
                copy(branch.outputs(), outputs);
                Ok(())
            }
            Self::While { condition, body, limit } => {
                copy(inputs.iter(), outputs);
                for _ in 0..=*limit {
                    condition.call(&*outputs).map_err(nested)?;
                    if !holds(condition.output(0)) {
                        return Ok(());
                    }
                    body.call(&*outputs).map_err(nested)?;
                    copy(body.outputs(), outputs);
                }
                Err(BackendError::new(format!("the loop did not end within the limit of {limit} iterations")))
            }
        }
    }
}

fn holds(condition: &Tensor) -> bool {
    condition.bytes()[0] != 0
}

fn nested(error: Error) -> BackendError {
    BackendError::new(error.to_string())
}
