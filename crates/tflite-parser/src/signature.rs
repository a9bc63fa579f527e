//! The ways into a model, and the names and shapes of their inputs.

use std::collections::{HashMap, HashSet};

use flatbuffers::{ForwardsUOffset, Vector};
use ulna_core::dynamic::{Sizes, dimensions_of, is_dynamic};
use ulna_core::{Shape, TensorInfo};

use crate::model::{Model, entry, text};
use crate::schema::{Alias, Signature, Subgraph};
use crate::{ParseError, tensors};
use ulna_import::ParseBudget;
use ulna_import::Result;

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

/// For the inputs of other formats.
pub fn input_info(name: String, info: TensorInfo, open: Vec<bool>, unknown_rank: bool) -> InputInfo {
    InputInfo { name, info, open, unknown_rank }
}

/// Dynamic dimensions have their default sizes.
impl From<&ulna_core::Signature> for SignatureInfo {
    fn from(signature: &ulna_core::Signature) -> Self {
        let mut sizes = Sizes::new(dimensions_of(&signature.graph));
        let inputs = signature.graph.inputs().iter().map(|input| {
            let info = signature.graph.info(input.value);
            let open = info.shape().iter().map(|&size| is_dynamic(size)).collect();
            InputInfo { name: input.name.clone(), info: sizes.nominal(info), open, unknown_rank: false }
        });
        Self { name: signature.name.clone(), inputs: inputs.collect() }
    }
}

pub struct Entry {
    pub info: SignatureInfo,
    /// Those of the inputs in the file.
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
    let stored_shapes = inputs.iter().map(|input| input.info.shape()).collect();
    Ok(Entry { info: SignatureInfo { name, inputs }, stored_shapes, subgraph: index, output_names })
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
        tensors::count_description(tensor, budget)?;
        budget.text(name.len())?;
        Ok(if name.is_empty() { format!("{role}{position}") } else { name.into() })
    };
    tensors.into_iter().flatten().enumerate().map(name).collect()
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
        let suited: Vec<_> = named.into_iter().filter(|&at| inputs[at].allows(dims)).collect();
        for &at in if suited.is_empty() { std::slice::from_ref(&first) } else { &suited } {
            let info = inputs[at].info.with_shape(dims).map_err(|error| error.to_string());
            let info = info
                .and_then(|info| if info.shape().is_fixed() { Ok(info) } else { Err("a size is too large".into()) });
            inputs[at].info = info.map_err(|reason| ParseError::Options(format!("input {name:?}: {reason}")))?;
        }
    }
    Ok(())
}

impl InputInfo {
    fn allows(&self, dims: &[usize]) -> bool {
        let shape = self.info.shape();
        let fits = |at: usize| self.open.get(at) == Some(&true) || dims[at] == shape[at];
        self.unknown_rank || dims.len() == shape.rank() && (0..dims.len()).all(fits)
    }
}
