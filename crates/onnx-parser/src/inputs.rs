//! Chooses the shapes of a model's inputs and which of their dimensions are dynamic, and translates it for those.

use ulna_core::{DataType, Graph, MAX_RANK, Shape, Size, TensorInfo};
use ulna_import::{Axis, Cause, InputAxes, ParseBudget, Reason, Result};

use crate::builder::Builder;
use crate::item::Item;
use crate::model::Model;
use crate::scope::{Context, Scope};
use crate::types::Type;
use crate::value::Value;
use crate::{DeclaredPort, DeclaredSize, Description, DynamicDimensions, ParserOptions};

/// The sizes that are tried for a dimension that must be fixed and is not given one.
const GUESSES: [usize; 3] = [1, 64, 256];

pub fn translate(
    model: &Model,
    description: &Description,
    options: &ParserOptions,
    budget: &ParseBudget,
) -> Result<Graph> {
    let known: Vec<_> = description.inputs.iter().map(|input| &input.name).collect();
    if let Some((name, _)) = options.input_shapes.iter().find(|(name, _)| !known.contains(&name)) {
        let message = format!("there is no input {name:?}; the model has {known:?}");
        return Err(Reason { message, cause: Cause::Options });
    }
    let has_ranks =
        description.inputs.iter().all(|input| input.shape.is_some() || given_shape(input, options).is_some());
    let highest_rank = if has_ranks { 0 } else { MAX_RANK };
    first_success(0..=highest_rank, |rank| {
        input_axes(description, options, rank).translate(budget, |axes| {
            let guesses = if axes.needs_guess() { &GUESSES[..] } else { &GUESSES[..1] };
            first_success(guesses.iter().copied(), |guess| {
                let graph = translate_with(model, description, axes, guess, options.seed, budget)?;
                // A pool whose window is larger than the guess gives nothing.
                let gives_nothing = graph.results().any(|result| graph.info(result).dims().has_empty_axis());
                require!(!gives_nothing || guesses.last() == Some(&guess), "an output is empty at a size of {guess}");
                Ok(graph)
            })
        })
    })
}

fn given_shape<'a>(input: &DeclaredPort, options: &'a ParserOptions) -> Option<&'a [usize]> {
    let (_, shape) = options.input_shapes.iter().rfind(|(name, _)| *name == input.name)?;
    Some(shape)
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

/// An input whose rank neither the file nor the caller gives has `default_rank`.
fn input_axes(description: &Description, options: &ParserOptions, default_rank: usize) -> InputAxes {
    let mut names = (0..).map(|number| format!("d{number}"));
    let mut inputs = Vec::new();
    for input in &description.inputs {
        let given = given_shape(input, options);
        let rank = given.map(<[usize]>::len).or(input.shape.as_ref().map(Vec::len)).unwrap_or(default_rank);
        let declared = input.shape.as_ref().filter(|declared| declared.len() == rank);
        let mut axes = Vec::new();
        for position in 0..rank {
            let size = given.map(|given| given[position]);
            let mut axis = match declared.map(|declared| &declared[position]) {
                Some(&DeclaredSize::Fixed(own)) => Axis { size: size.or(Some(own)), name: None },
                Some(DeclaredSize::Dynamic(name)) if !name.is_empty() => Axis { size, name: Some(name.clone()) },
                _ => Axis { size, name: names.next() },
            };
            if options.dynamic == DynamicDimensions::None {
                axis.name = None;
            }
            axes.push(axis);
        }
        inputs.push(axes);
    }
    InputAxes(inputs)
}

fn input_info(input: &DeclaredPort, axes: &[Axis], dims: &[Size], budget: &ParseBudget) -> Result<TensorInfo> {
    budget.description(input.name.len(), 0)?;
    // The default sizes, too, must make a shape.
    Shape::new(Vec::from_iter(axes.iter().map(|axis| axis.size.unwrap_or(1).min(u32::MAX as usize))))?;
    Ok(TensorInfo::sized(dims, input.data_type.ok_or("it has no type")?)?)
}

/// Each dynamic axis gets a dimension of its own: exporters give one name to sizes that differ.
fn translate_with(
    model: &Model,
    description: &Description,
    axes: &InputAxes,
    guess: usize,
    seed: Option<u64>,
    budget: &ParseBudget,
) -> Result<Graph> {
    let builder = Builder::new(budget);
    let dims = builder.with(|importer| axes.declare(&mut importer.graph, guess));
    let mut inputs = Vec::new();
    for (position, input) in description.inputs.iter().enumerate() {
        let info = input_info(input, &axes.0[position], &dims[position], budget)
            .map_err(|reason| reason.within(format_args!("input {:?}", input.name)))?;
        let kind = input.kind.as_ref().ok_or("it has no type")?;
        inputs.push(Item::unpacked(builder.input(&input.name, info), kind).widened()?);
    }
    let context = Context::of_model(model, seed, !builder.graph().is_fixed())?;
    let results = Scope::new(&builder, context).call(&model.graph, inputs)?;
    for (output, result) in description.outputs.iter().zip(results) {
        let value =
            output_value(output, result).map_err(|reason| reason.within(format_args!("output {:?}", output.name)))?;
        builder.output(&output.name, value)?;
    }
    Ok(builder.finish())
}

fn output_value<'b>(output: &DeclaredPort, result: Item<'b>) -> Result<Value<'b>> {
    let (value, found) = result.packed()?;
    match &output.kind {
        Some(Type::Tensor(DataType::BF16, _)) if value.data_type() == DataType::F32 => value.cast(DataType::BF16),
        Some(declared) if declared.join(&found).is_err() => {
            Err(format!("it must be {declared}, but is {found}").into())
        }
        _ => Ok(value),
    }
}
