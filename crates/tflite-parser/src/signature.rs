//! The ways into a model, and the names and shapes of their inputs.

#![expect(clippy::disallowed_methods, reason = "the shapes that a file stores are fixed")]

use std::collections::{HashMap, HashSet};

use flatbuffers::{ForwardsUOffset, Vector};
use ulna_core::{Port, Shape};
use ulna_import::{ParseBudget, Result, SignatureInfo};

use crate::model::{Model, entry, text};
use crate::schema::{Alias, Signature, Subgraph};
use crate::{ParseError, tensors};

pub struct Entry {
    pub info: SignatureInfo,
    /// The inputs' shapes in the file, before the options change them.
    pub stored_shapes: Vec<Shape>,
    pub subgraph: u32,
    pub output_names: Vec<String>,
}

/// All ways into a model. The first leads to subgraph 0, which is what LiteRT runs by default.
pub fn entries(model: &Model<'_>, budget: &ParseBudget) -> Result<Vec<Entry>> {
    let mut signatures: Vec<_> = model.root.signatures().into_iter().flatten().map(Some).collect();
    let first = signatures.iter().flatten().position(|signature| signature.subgraph() == 0);
    let first = first.and_then(|position| signatures.remove(position));
    [first].into_iter().chain(signatures).map(|signature| read_entry(model, signature, budget)).collect()
}

fn read_entry<'a>(model: &Model<'a>, signature: Option<Signature<'a>>, budget: &ParseBudget) -> Result<Entry> {
    let index = signature.map_or(0, |signature| signature.subgraph());
    let subgraph = model.subgraph(index)?;
    let input_names =
        names("input", subgraph, subgraph.inputs(), signature.and_then(|signature| signature.inputs()), budget)?;
    let output_names =
        names("output", subgraph, subgraph.outputs(), signature.and_then(|signature| signature.outputs()), budget)?;
    let mut dimension_names = (0..).map(|number| format!("d{number}"));
    let (mut inputs, mut taken) = (Vec::new(), HashSet::new());
    for (mut name, index) in input_names.into_iter().zip(subgraph.inputs().unwrap_or_default()) {
        if !taken.insert(name.clone()) {
            name = format!("{name}:{}", inputs.len());
        }
        let tensor = entry("tensor", subgraph.tensors(), index)?;
        let info = tensors::info(tensor).map_err(|reason| reason.within(format_args!("input {name:?}")))?;
        let mut dimensions = vec![None; info.rank()];
        for (dimension, size) in dimensions.iter_mut().zip(tensor.dynamic_shape().unwrap_or_default()) {
            if size < 0 {
                *dimension = dimension_names.next();
            }
        }
        let mut input = Port::new(name, info, dimensions);
        input.unknown_rank = input.dimensions.is_empty() && !tensor.has_rank();
        inputs.push(input);
    }
    let name = signature.and_then(|signature| signature.name()).map_or("main".into(), |name| text(Some(name)));
    let stored_shapes = inputs.iter().map(|input| input.info.shape()).collect();
    Ok(Entry { info: SignatureInfo::new(name, inputs), stored_shapes, subgraph: index, output_names })
}

/// For each of some tensors: the signature's name for it, or else its own, or else its role and position.
fn names<'a>(
    role: &str,
    subgraph: Subgraph<'a>,
    tensors: Option<Vector<'a, i32>>,
    aliases: Option<Vector<'a, ForwardsUOffset<Alias<'a>>>>,
    budget: &ParseBudget,
) -> Result<Vec<String>> {
    let aliases: HashMap<_, _> =
        aliases.into_iter().flatten().rev().map(|alias| (alias.tensor(), alias.name())).collect();
    let mut names = Vec::new();
    for (position, index) in tensors.into_iter().flatten().enumerate() {
        let tensor = entry("tensor", subgraph.tensors(), index)?;
        let name = text(aliases.get(&(index as u32)).copied().flatten().or(tensor.name()));
        tensors::count_description(tensor, budget)?;
        budget.text(name.len())?;
        names.push(if name.is_empty() { format!("{role}{position}") } else { name.into() });
    }
    Ok(names)
}

/// Gives each shape to the inputs of its name whose dynamic dimensions allow it, or else to the first of that name.
pub fn reshape_inputs(entries: &mut [Entry], shapes: &[(String, Vec<usize>)]) -> Result<(), ParseError> {
    let mut inputs: Vec<_> = entries.iter_mut().flat_map(|entry| &mut entry.info.inputs).collect();
    for (name, dims) in shapes {
        let named: Vec<_> = (0..inputs.len()).filter(|&at| inputs[at].name == *name).collect();
        let Some(&first) = named.first() else {
            let known: Vec<_> = inputs.iter().map(|input| &input.name).collect();
            return Err(ParseError::Options(format!("there is no input {name:?}; the model has {known:?}")));
        };
        let suited: Vec<_> = named.into_iter().filter(|&at| inputs[at].accepts(dims)).collect();
        for &at in if suited.is_empty() { std::slice::from_ref(&first) } else { &suited } {
            let info = inputs[at].info.with_shape(dims);
            inputs[at].info = info.map_err(|reason| ParseError::Options(format!("input {name:?}: {reason}")))?;
        }
    }
    Ok(())
}
