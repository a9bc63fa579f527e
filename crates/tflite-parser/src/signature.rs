//! The ways into a model, and the names and shapes of their inputs.

use std::collections::{HashMap, HashSet};

use flatbuffers::{ForwardsUOffset, Vector};
use ulna_core::TensorInfo;

use crate::budget::ParseBudget;
use crate::error::Result;
use crate::model::{Model, entry, text};
use crate::schema::{Alias, Signature, Subgraph};
use crate::{Error, tensors};

/// One way into a model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SignatureInfo {
    /// Its name; `main` if the file gives none.
    pub name: String,
    /// Its inputs, in the model's order.
    pub inputs: Vec<InputInfo>,
}

/// One input of a model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct InputInfo {
    /// The name that the signature gives it, or else its tensor's.
    pub name: String,
    /// The shape in the file, and the encoding.
    pub info: TensorInfo,
    /// For each dimension, whether it is dynamic.
    pub open: Vec<bool>,
    /// Whether the file gives no rank. The input is then a scalar until it is given another shape, which may be any.
    pub unknown_rank: bool,
}

/// A network's shapes are fixed, so no dimension is dynamic.
impl From<&ulna_core::Signature> for SignatureInfo {
    fn from(signature: &ulna_core::Signature) -> Self {
        let inputs = signature.graph.inputs().iter().map(|input| {
            let info = signature.graph.info(input.value).clone();
            InputInfo { name: input.name.clone(), open: vec![false; info.shape().rank()], unknown_rank: false, info }
        });
        Self { name: signature.name.clone(), inputs: inputs.collect() }
    }
}

pub struct Entry {
    pub info: SignatureInfo,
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
    let (mut inputs, mut taken) = (Vec::new(), HashSet::new());
    for (mut name, index) in input_names.into_iter().zip(subgraph.inputs().unwrap_or_default()) {
        if !taken.insert(name.clone()) {
            name = format!("{name}:{}", inputs.len());
        }
        let tensor = entry("tensor", subgraph.tensors(), index)?;
        let info = tensors::info(tensor).map_err(|reason| reason.within(format_args!("input {name:?}")))?;
        let dynamic = tensor.dynamic_shape().into_iter().flatten().map(|dim| dim < 0).chain(std::iter::repeat(false));
        let unknown_rank = info.shape().is_empty() && !tensor.has_rank();
        inputs.push(InputInfo { name, unknown_rank, open: dynamic.take(info.shape().rank()).collect(), info });
    }
    let name = signature.and_then(|signature| signature.name()).map_or("main".into(), |name| text(Some(name)).into());
    Ok(Entry { info: SignatureInfo { name, inputs }, subgraph: index, output_names })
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
    let name = |(position, index): (usize, i32)| {
        let tensor = entry("tensor", subgraph.tensors(), index)?;
        let name = text(aliases.get(&(index as u32)).copied().flatten().or(tensor.name()));
        budget.description(tensor)?;
        budget.text(name.len())?;
        Ok(if name.is_empty() { format!("{role}{position}") } else { name.into() })
    };
    tensors.into_iter().flatten().enumerate().map(name).collect()
}

/// Gives each shape to the inputs of its name that it suits. There must be one, in some signature.
pub fn reshape_inputs(entries: &mut [Entry], shapes: &[(String, Vec<usize>)]) -> Result<(), Error> {
    let mut inputs: Vec<_> = entries.iter_mut().flat_map(|entry| &mut entry.info.inputs).collect();
    for (name, dims) in shapes {
        let outcomes = inputs.iter_mut().filter(|input| input.name == *name).map(|input| input.reshape(dims));
        let outcome = outcomes.reduce(Result::or).unwrap_or_else(|| {
            let known: Vec<_> = inputs.iter().map(|input| &input.name).collect();
            Err(format!("there is no input {name:?}; the model has {known:?}"))
        });
        outcome.map_err(Error::InputShape)?;
    }
    Ok(())
}

impl InputInfo {
    fn reshape(&mut self, dims: &[usize]) -> Result<(), String> {
        let (name, shape) = (&self.name, self.info.shape());
        let suits = self.unknown_rank
            || dims.len() == shape.rank() && (0..dims.len()).all(|at| self.open[at] || dims[at] == shape[at]);
        let expected: Vec<_> =
            shape.iter().zip(&self.open).map(|(&dim, &dynamic)| if dynamic { -1 } else { dim as i64 }).collect();
        require!(suits, "input {name:?} must have shape {expected:?}, but is given {dims:?}");
        self.info = self.info.with_shape(dims).map_err(|error| format!("input {name:?}: {error}"))?;
        Ok(())
    }
}
