//! Chooses the shapes of a model's inputs and which of their dimensions are dynamic, and translates it for those.

use ulna_core::{Graph, MAX_RANK, TensorInfo};
use ulna_import::{Cause, ParseBudget, Reason, Result};

use crate::builder::Builder;
use crate::model::Model;
use crate::scope::{Context, Item, Scope};
use crate::{DeclaredPort, DeclaredSize, Description, DynamicDimensions, ParserOptions};

/// How often a model is translated with fewer dynamic dimensions, before all are fixed.
const MOST_RETRIES: usize = 3;
/// The sizes that are tried for a dimension that must be fixed and is not given one.
const GUESSES: [usize; 3] = [1, 64, 256];

/// One axis of an input.
#[derive(Clone)]
struct Axis {
    /// `None` if neither the file nor the options give one.
    size: Option<usize>,
    /// The name of its dimension, if that is dynamic.
    name: Option<String>,
}

pub fn translate(
    model: &Model,
    description: &Description,
    options: &ParserOptions,
    budget: &ParseBudget,
) -> Result<Graph> {
    for (name, _) in &options.input_shapes {
        let known: Vec<_> = description.inputs.iter().map(|input| &input.name).collect();
        if !known.contains(&name) {
            let message = format!("there is no input {name:?}; the model has {known:?}");
            return Err(Reason { message, cause: Cause::Options });
        }
    }
    let given =
        |input: &DeclaredPort| options.input_shapes.iter().rfind(|(name, _)| *name == input.name).map(|pair| &*pair.1);
    let has_ranks = description.inputs.iter().all(|input| input.shape.is_some() || given(input).is_some());
    first_success(0..=if has_ranks { 0 } else { MAX_RANK }, |rank| {
        let mut numbers = 0..;
        let axes = description.inputs.iter().map(|input| axes_of(input, given(input), rank, &mut numbers));
        let mut axes: Vec<_> = axes.collect();
        if options.dynamic == DynamicDimensions::None {
            fix(&mut axes, |_| true);
        }
        with_fewest_fixed(axes, |axes, guess| attempt(model, description, axes, guess, options.seed, budget))
    })
}

/// Gives the first failure if there is no success. A limit ends the search.
fn first_success(
    choices: impl IntoIterator<Item = usize>,
    mut attempt: impl FnMut(usize) -> Result<Graph>,
) -> Result<Graph> {
    let mut first = None;
    for choice in choices {
        match attempt(choice) {
            Err(reason) if !reason.is_limit() => _ = first.get_or_insert(reason),
            Err(reason) => return Err(first.unwrap_or(reason)),
            success => return success,
        }
    }
    Err(first.expect("there is a choice"))
}

fn axes_of(
    input: &DeclaredPort,
    given: Option<&[usize]>,
    rank: usize,
    numbers: &mut impl Iterator<Item = usize>,
) -> Vec<Axis> {
    let rank = given.map(<[usize]>::len).or(input.shape.as_ref().map(Vec::len)).unwrap_or(rank);
    let declared = input.shape.as_ref().filter(|declared| declared.len() == rank);
    let axis = |axis: usize| {
        let size = given.map(|given| given[axis]);
        match declared.map(|declared| &declared[axis]) {
            Some(&DeclaredSize::Fixed(own)) => Axis { size: size.or(Some(own)), name: None },
            Some(DeclaredSize::Dynamic(name)) if !name.is_empty() => Axis { size, name: Some(name.clone()) },
            _ => Axis { size, name: numbers.next().map(|number| format!("d{number}")) },
        }
    };
    (0..rank).map(axis).collect()
}

/// Fixes the dimensions whose names pass a test, and tells whether there were any.
fn fix(axes: &mut [Vec<Axis>], test: impl Fn(&String) -> bool) -> bool {
    axes.iter_mut().flatten().filter_map(|axis| axis.name.take_if(|name| test(name))).count() > 0
}

fn with_fewest_fixed(
    mut axes: Vec<Vec<Axis>>,
    attempt: impl Fn(&[Vec<Axis>], usize) -> Result<Graph>,
) -> Result<Graph> {
    let mut retries = 0;
    loop {
        let needs_guess = axes.iter().flatten().any(|axis| axis.size.is_none() && axis.name.is_none());
        let guesses = GUESSES.into_iter().take(if needs_guess { GUESSES.len() } else { 1 });
        let reason = match first_success(guesses, |guess| attempt(&axes, guess)) {
            Err(reason) => reason,
            success => return success,
        };
        let Cause::NotFixed(names) = &reason.cause else { return Err(reason) };
        // Fix only the dimensions that the operator names, for a few attempts. Then fix them all.
        let mut has_changed = false;
        if retries < MOST_RETRIES {
            retries += 1;
            has_changed = fix(&mut axes, |name| names.contains(name));
        }
        if !has_changed {
            has_changed = fix(&mut axes, |_| true);
        }
        if !has_changed {
            return Err(reason);
        }
    }
}

/// Each dynamic axis gets a dimension of its own: exporters give one name to sizes that differ.
fn attempt(
    model: &Model,
    description: &Description,
    axes: &[Vec<Axis>],
    guess: usize,
    seed: Option<u64>,
    budget: &ParseBudget,
) -> Result<Graph> {
    let builder = Builder::new(budget);
    let add_input = |(input, axes): (&DeclaredPort, &Vec<Axis>)| -> Result<Item<'_>> {
        budget.description(input.name.len(), 0)?;
        let size = |(position, axis): (usize, &Axis)| match &axis.name {
            Some(name) => builder.with(|importer| importer.graph.dimension(name, axis.size.unwrap_or(1))),
            // The first of several axes is as a rule the batch.
            None => axis.size.unwrap_or(if position == 0 && axes.len() > 1 { 1 } else { guess }).into(),
        };
        ulna_core::Shape::new(Vec::from_iter(axes.iter().map(|axis| axis.size.unwrap_or(1).min(u32::MAX as usize))))?;
        let info = TensorInfo::sized(
            Vec::from_iter(axes.iter().enumerate().map(size)),
            input.data_type.ok_or("it has no type")?,
        )?;
        Ok(builder.input(&input.name, info).into())
    };
    let named = |pair: (&DeclaredPort, _)| {
        add_input(pair).map_err(|reason| reason.within(format_args!("input {:?}", pair.0.name)))
    };
    let inputs = description.inputs.iter().zip(axes).map(named).collect::<Result<Vec<_>>>()?;
    let context = Context::of_model(model, seed, !builder.graph().is_fixed())?;
    let results = Scope::new(&builder, context).call(&model.graph, inputs)?;
    for (output, result) in description.outputs.iter().zip(results) {
        let value = result.tensor().map_err(|reason| reason.within(format_args!("output {:?}", output.name)))?;
        if let Some(declared) = output.data_type {
            require!(
                declared == value.data_type(),
                "output {:?} must be {declared}, but is {}",
                output.name,
                value.info()
            );
        }
        builder.output(&output.name, value)?;
    }
    Ok(builder.finish())
}
