//! Branches and loops, whether or not the shapes of their values change.

use std::collections::HashSet;
use std::sync::Arc;

use ulna_core::{Inputs, Limit, Meter, Shared, Tensor};

use super::context::Context;
use super::copying::total_bytes;
use super::frame::Frame;
use crate::Error;
use crate::compile::{Condition, Control, Plan, Stage};

/// One session's frames for a branch or a loop.
pub struct ControlFrames {
    frames: Control<Frame>,
    /// The most bytes that the session's memory budget has counted for copies of the operands.
    counted_bytes: u64,
    /// For each argument of a branch, whether it is lent and not copied.
    lendable: Vec<bool>,
}

impl ControlFrames {
    pub fn new(control: &Control<Arc<Plan>>, stage: &Stage, outer: &Plan, session: &Shared) -> Result<Self, Error> {
        let mut lendable = Vec::new();
        let frames = match control {
            Control::If { then, otherwise } => {
                lendable = lendable_arguments(stage, outer, [then, otherwise]);
                Control::If { then: Frame::new(then, session)?, otherwise: Frame::new(otherwise, session)? }
            }
            Control::While { condition, body } => {
                let condition = match condition {
                    Condition::Graph(plan) => Condition::Graph(Frame::new(plan, session)?),
                    Condition::Rounds(rounds) => Condition::Rounds(*rounds),
                };
                Control::While { condition, body: Frame::new(body, session)? }
            }
        };
        Ok(Self { frames, counted_bytes: 0, lendable })
    }

    /// Runs on the stage's slots of a table. `deliver` is given the results, which lie in one of the frames.
    pub fn run(
        &mut self,
        stage: &Stage,
        table: &mut [Tensor],
        context: &mut Context<'_>,
        deliver: impl FnOnce(Inputs<'_>, &mut Meter) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (Control::If { then: frame, .. } | Control::While { body: frame, .. }) = &self.frames;
        // A fixed plan's tensors were counted as it was compiled. Here the results are likely as large as the operands.
        if frame.plan.is_dynamic {
            let bytes = 2 * total_bytes(Inputs::chosen(table, &stage.inputs).iter());
            context.memory.hold_growth(&mut self.counted_bytes, bytes, "the operands of a branch or a loop")?;
        }
        match &mut self.frames {
            Control::If { then, otherwise } => {
                let branch = if is_true(&table[stage.inputs[0]], stage)? { then } else { otherwise };
                let arguments = &stage.inputs[1..];
                branch.copy_arguments(table, arguments, &self.lendable, &mut context.meter)?;
                branch.swap_arguments(table, arguments, &self.lendable);
                let outcome = branch.run(context).and_then(|()| deliver(branch.outputs(), &mut context.meter));
                branch.swap_arguments(table, arguments, &self.lendable);
                outcome
            }
            Control::While { condition, body } => {
                for (input, &slot) in stage.inputs.iter().enumerate() {
                    body.set_input(input, &table[slot], &mut context.meter)?;
                }
                run_loop(condition, body, stage, context)?;
                deliver(body.inputs().into(), &mut context.meter)
            }
        }
    }
}

/// A branch can borrow an argument that it is given only once, and with the encoding that it declares.
fn lendable_arguments(stage: &Stage, outer: &Plan, branches: [&Plan; 2]) -> Vec<bool> {
    let mut seen = HashSet::new();
    let mut lendable = Vec::new();
    for (input, &slot) in stage.inputs[1..].iter().enumerate() {
        let encoding = outer.slots[slot].info().encoding();
        lendable
            .push(seen.insert(slot) && branches.iter().all(|branch| branch.slots[input].info().encoding() == encoding));
    }
    lendable
}

/// The loop-carried values lie in the inputs of the body.
fn run_loop(
    condition: &mut Condition<Frame>,
    body: &mut Frame,
    stage: &Stage,
    context: &mut Context<'_>,
) -> Result<(), Error> {
    // A loop that is known not to fit is refused before its first round.
    if let Condition::Rounds(rounds) = *condition {
        context.meter.check(Limit::Iterations, rounds as u64, &stage.owner)?;
        context.meter.check(Limit::Work, body.plan.work.saturating_mul(rounds as u64), &stage.owner)?;
    }
    for round in 0.. {
        let goes_on = match condition {
            Condition::Graph(frame) => run_condition(frame, body, stage, context)?,
            Condition::Rounds(rounds) => round < *rounds,
        };
        if !goes_on {
            break;
        }
        context.cancellation.check()?;
        context.meter.spend(Limit::Iterations, 1, &stage.owner)?;
        context.meter.check(Limit::Work, 0, &stage.owner)?;
        body.run(context)?;
        body.carry(&mut context.meter)?;
    }
    // The last values, too, must have the sizes that the body fixes.
    body.bind_inputs()
}

/// The condition borrows the inputs of the body.
fn run_condition(
    condition: &mut Frame,
    body: &mut Frame,
    stage: &Stage,
    context: &mut Context<'_>,
) -> Result<bool, Error> {
    for input in 0..body.inputs().len() {
        if condition.plan.inputs_read[input] {
            condition.take_input(input, body)?;
        }
    }
    let outcome = condition.run(context).and_then(|()| is_true(condition.outputs().get(0), stage));
    for input in 0..body.inputs().len() {
        if condition.plan.inputs_read[input] {
            body.take_input(input, condition)?;
        }
    }
    outcome
}

/// The value of a condition, whose size may have been dynamic.
fn is_true(condition: &Tensor, stage: &Stage) -> Result<bool, Error> {
    match condition.bytes() {
        [flag] => Ok(*flag != 0),
        _ => {
            let message = format!("{}: its condition is {}, not one bool", stage.owner, condition.info());
            Err(ulna_core::Error::Binding(message).into())
        }
    }
}
