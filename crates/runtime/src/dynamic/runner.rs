//! Runs a routine in one session: plans each segment when its shapes are known.

use std::mem::{replace, swap};
use std::sync::Arc;
use std::time::Instant;

use ulna_core::semantics::dynamic::Sizes;
use ulna_core::{Shape, Tensor, TensorInfo};

use super::routine::{Action, Body, Routine, Stage, Stages};
use super::segment::SegmentRunner;
use crate::Error;
use crate::context::Context;
use crate::frame::{holds, placeholder};
use crate::ledger::Usage;
use crate::meter::copy_work;

/// One session's use of a [`Routine`].
pub(crate) struct RoutineRunner {
    routine: Arc<Routine>,
    sizes: Sizes,
    /// The shapes of the inputs that `sizes` has been given.
    bound: Option<Vec<Shape>>,
    body: BodyRunner,
}

enum BodyRunner {
    Whole(Box<SegmentRunner>),
    Staged(StagesRunner),
}

impl RoutineRunner {
    pub fn new(routine: &Arc<Routine>) -> Self {
        let body = match &routine.body {
            Body::Whole(segment) => BodyRunner::Whole(Box::new(SegmentRunner::new(segment))),
            Body::Staged(stages) => BodyRunner::Staged(StagesRunner::new(stages)),
        };
        Self { routine: Arc::clone(routine), sizes: Sizes::new(&routine.dimensions), bound: None, body }
    }

    /// Plans for some inputs and shapes the outputs, unless a shape depends on the data. It tells which.
    pub fn prepare(
        &mut self,
        inputs: &[Tensor],
        outputs: &mut [Tensor],
        context: &mut Context<'_>,
    ) -> Result<bool, Error> {
        self.bind(inputs)?;
        let BodyRunner::Whole(segment) = &mut self.body else { return Ok(false) };
        segment.frame(inputs, &mut self.sizes, context)?.shape_outputs(outputs).map(|()| true)
    }

    /// What each result will be for some inputs; `None` for one whose shape depends on the data.
    pub fn predict_results(&self, inputs: &[Tensor]) -> Result<Vec<Option<TensorInfo>>, Error> {
        // `self.sizes` still has what the last run measured.
        let mut sizes = Sizes::new(&self.routine.dimensions);
        self.routine.bind(&mut sizes, inputs[..self.routine.inputs.len()].iter().map(Tensor::shape))?;
        let declared: Vec<_> = match &self.routine.body {
            Body::Whole(segment) => segment.graph.results().map(|result| segment.graph.info(result)).collect(),
            Body::Staged(stages) => stages.results.iter().map(|&slot| &stages.slots[slot].0).collect(),
        };
        let mut results = Vec::new();
        for info in declared {
            let shape = sizes.shape(&info.shape()).ok();
            results.push(shape.and_then(|shape| info.with_shape(shape).ok()));
        }
        Ok(results)
    }

    /// Runs on the caller's tensors: the inputs and then the states, and outputs of any shapes.
    pub fn run(
        &mut self,
        inputs: &mut [Tensor],
        outputs: &mut [Tensor],
        context: &mut Context<'_>,
    ) -> Result<(), Error> {
        self.bind(inputs)?;
        match &mut self.body {
            BodyRunner::Whole(segment) => run_segment(segment, inputs, outputs, &mut self.sizes, context),
            BodyRunner::Staged(stages) => stages.run(inputs, outputs, &mut self.sizes, context),
        }
    }

    /// Whether the last run has left an output in the input that it is bound to.
    pub fn is_in_place(&self, output: usize) -> bool {
        match &self.body {
            BodyRunner::Whole(segment) => segment.is_in_place(output),
            BodyRunner::Staged(StagesRunner { stages, runners, .. }) => {
                let last = stages.stages.last().zip(runners.last().map(|runner| &runner.action));
                let Some((stage, ActionRunner::Segment(segment))) = last else { return false };
                let position = stage.outputs.iter().position(|&slot| slot == stages.results[output]);
                position.is_some_and(|position| segment.is_in_place(position))
            }
        }
    }

    /// Runs as a branch or a part of a loop, which reads its arguments with its own quantization.
    fn call(
        &mut self,
        arguments: &mut [Tensor],
        results: &mut [Tensor],
        context: &mut Context<'_>,
    ) -> Result<(), Error> {
        for (argument, (_, declared)) in arguments.iter_mut().zip(&self.routine.inputs) {
            relabel(argument, declared)?;
        }
        self.run(arguments, results, context)
    }

    fn bind(&mut self, inputs: &[Tensor]) -> Result<(), Error> {
        let shapes = inputs[..self.routine.inputs.len()].iter().map(Tensor::shape);
        if !self.bound.as_ref().is_some_and(|bound| shapes.clone().eq(bound.iter().copied())) {
            self.bound = None;
            self.routine.bind(&mut self.sizes, shapes.clone())?;
            self.bound = Some(shapes.collect());
        }
        Ok(())
    }
}

fn run_segment(
    segment: &mut SegmentRunner,
    inputs: &mut [Tensor],
    outputs: &mut [Tensor],
    sizes: &mut Sizes,
    context: &mut Context<'_>,
) -> Result<(), Error> {
    let frame = segment.frame(inputs, sizes, context)?;
    frame.shape_outputs(outputs)?;
    frame.run_on(inputs, outputs, &mut context.meter, context.profile.as_deref_mut())
}

struct StagesRunner {
    stages: Arc<Stages>,
    table: Vec<Tensor>,
    runners: Vec<StageRunner>,
    /// For the results that are copied.
    counted_bytes: u64,
}

struct StageRunner {
    action: ActionRunner,
    /// The stage's operands and results while it runs.
    arguments: Vec<Tensor>,
    results: Vec<Tensor>,
    counted_bytes: u64,
}

enum ActionRunner {
    Segment(Box<SegmentRunner>),
    ReadSizes(Vec<usize>),
    If(Box<[RoutineRunner; 2]>),
    /// With the result of the condition.
    While(Box<[RoutineRunner; 2]>, [Tensor; 1]),
}

impl StagesRunner {
    fn new(stages: &Arc<Stages>) -> Self {
        let table = stages.slots.iter().map(|(_, constant)| constant.clone().unwrap_or_else(placeholder)).collect();
        Self {
            stages: Arc::clone(stages),
            table,
            runners: stages.stages.iter().map(StageRunner::new).collect(),
            counted_bytes: 0,
        }
    }

    fn run(
        &mut self,
        inputs: &mut [Tensor],
        outputs: &mut [Tensor],
        sizes: &mut Sizes,
        context: &mut Context<'_>,
    ) -> Result<(), Error> {
        self.trade_lent(inputs, outputs);
        let outcome = self.run_stages(sizes, context).and_then(|()| self.copy_results(outputs, context));
        self.trade_lent(inputs, outputs);
        outcome
    }

    fn trade_lent(&mut self, inputs: &mut [Tensor], outputs: &mut [Tensor]) {
        self.table[..inputs.len()].swap_with_slice(inputs);
        let results = outputs.iter_mut().zip(&self.stages.results).zip(&self.stages.direct);
        results.filter(|&(_, &direct)| direct).for_each(|((output, &slot), _)| swap(output, &mut self.table[slot]));
    }

    fn run_stages(&mut self, sizes: &mut Sizes, context: &mut Context<'_>) -> Result<(), Error> {
        for (stage, runner) in self.stages.stages.iter().zip(&mut self.runners) {
            context.meter.check_work(&stage.owner)?;
            let (Action::If(_) | Action::While(_)) = stage.action else {
                runner.run(stage, &mut self.table, sizes, context)?;
                continue;
            };
            // As in a fixed plan, a branch or a loop is one step of a profile.
            let profile = context.profile.take().map(|steps| (steps, Instant::now()));
            runner.run(stage, &mut self.table, sizes, context)?;
            if let Some((steps, start)) = profile {
                steps.push(stage.summary.clone());
                steps.last_mut().expect("it was just pushed").time = start.elapsed();
                context.profile = Some(steps);
            }
            for &slot in &stage.outputs {
                let (declared, result) = (&self.stages.slots[slot].0, &mut self.table[slot]);
                sizes.set_all(&declared.shape(), result.shape().iter().map(|&size| size as i64));
                relabel(result, declared)?;
            }
        }
        Ok(())
    }

    fn copy_results(&mut self, outputs: &mut [Tensor], context: &mut Context<'_>) -> Result<(), Error> {
        let copied = |&position: &usize| !self.stages.direct[position];
        let sources = (0..outputs.len()).filter(copied).map(|position| &self.table[self.stages.results[position]]);
        let targets =
            outputs.iter_mut().zip(&self.stages.direct).filter(|&(_, &direct)| !direct).map(|(output, _)| output);
        assign(sources, targets, &mut self.counted_bytes, context)
    }
}

impl StageRunner {
    fn new(stage: &Stage) -> Self {
        let runners = |routines: &[Arc<Routine>; 2]| Box::new(routines.each_ref().map(RoutineRunner::new));
        let action = match &stage.action {
            Action::Segment(segment) => ActionRunner::Segment(Box::new(SegmentRunner::new(segment))),
            Action::ReadSizes(symbols) => ActionRunner::ReadSizes(symbols.clone()),
            Action::If(branches) => ActionRunner::If(runners(branches)),
            Action::While(routines) => ActionRunner::While(runners(routines), [placeholder()]),
        };
        let (arguments, results) = (vec![placeholder(); stage.inputs.len()], vec![placeholder(); stage.outputs.len()]);
        Self { action, arguments, results, counted_bytes: 0 }
    }

    fn run(
        &mut self,
        stage: &Stage,
        table: &mut [Tensor],
        sizes: &mut Sizes,
        context: &mut Context<'_>,
    ) -> Result<(), Error> {
        let Self { action, arguments, results, counted_bytes } = self;
        // A segment reads each tensor once, and can borrow it. A branch or a loop may be given one twice.
        if !matches!(action, ActionRunner::Segment(_)) {
            assign(stage.inputs.iter().map(|&slot| &table[slot]), arguments.iter_mut(), counted_bytes, context)?;
        }
        match action {
            ActionRunner::Segment(segment) => {
                trade(table, &stage.inputs, arguments);
                trade(table, &stage.outputs, results);
                let outcome = run_segment(segment, arguments, results, sizes, context);
                trade(table, &stage.inputs, arguments);
                trade(table, &stage.outputs, results);
                outcome
            }
            ActionRunner::ReadSizes(symbols) => {
                sizes.set_all(symbols, integers(&arguments[0]));
                deliver(arguments, table, &stage.outputs)
            }
            ActionRunner::If(branches) => {
                let branch = &mut branches[usize::from(!truth(&arguments[0], stage)?)];
                branch.call(&mut arguments[1..], results, context)?;
                deliver(results, table, &stage.outputs)
            }
            ActionRunner::While(routines, goes_on) => {
                let [condition, body] = &mut **routines;
                loop {
                    condition.call(arguments, goes_on, context)?;
                    if !truth(&goes_on[0], stage)? {
                        return deliver(arguments, table, &stage.outputs);
                    }
                    context.meter.count_round(&stage.owner)?;
                    body.call(arguments, results, context)?;
                    swap(arguments, results);
                }
            }
        }
    }
}

/// The value of a condition, whose size may have been dynamic.
fn truth(condition: &Tensor, stage: &Stage) -> Result<bool, Error> {
    let refusal =
        || ulna_core::Error::Binding(format!("{}: its condition is {}, not one bool", stage.owner, condition.info()));
    Ok((condition.info().elements() == 1).then(|| holds(condition)).ok_or_else(refusal)?)
}

/// Gives a tensor the quantization of another.
fn relabel(tensor: &mut Tensor, like: &TensorInfo) -> Result<(), Error> {
    if tensor.info().encoding() != like.encoding() {
        let info = like.with_shape(tensor.shape())?;
        *tensor = replace(tensor, placeholder()).reinterpret(info)?;
    }
    Ok(())
}

fn trade(table: &mut [Tensor], slots: &[usize], tensors: &mut [Tensor]) {
    slots.iter().zip(tensors).for_each(|(&slot, tensor)| swap(&mut table[slot], tensor));
}

/// Copies tensors into the table, whose slots may be the caller's.
fn deliver(sources: &[Tensor], table: &mut [Tensor], slots: &[usize]) -> Result<(), Error> {
    sources.iter().zip(slots).try_for_each(|(source, &slot)| overwrite(&mut table[slot], source))
}

/// Makes some tensors copies of others, within the limits.
fn assign<'a>(
    sources: impl Iterator<Item = &'a Tensor> + Clone,
    targets: impl Iterator<Item = &'a mut Tensor>,
    counted_bytes: &mut u64,
    context: &mut Context<'_>,
) -> Result<(), Error> {
    // The results are copied as well.
    let own = sources.clone().map(|source| 2 * source.info().bytes() as u64).sum();
    context.ledger.admit(counted_bytes, Usage { own, pooled: 0 }, "the operands of a branch or a loop")?;
    sources.zip(targets).try_for_each(|(source, target)| {
        context.meter.count_work(copy_work(source.info()));
        overwrite(target, source)
    })
}

fn overwrite(target: &mut Tensor, source: &Tensor) -> Result<(), Error> {
    target.recycle(source.info())?;
    target.bytes_mut().copy_from_slice(source.bytes());
    Ok(())
}

fn integers(tensor: &Tensor) -> impl Iterator<Item = i64> {
    (0..tensor.info().elements()).map(|position| crate::update::integer(tensor, position))
}
