//! The ways into a model, and the names and shapes of their inputs.

use flatbuffers::{ForwardsUOffset, Vector};
use ulna_core::TensorInfo;

use crate::error::Result;
use crate::model::{Model, entry};
use crate::schema::{Alias, Signature};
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
    /// For each dimension, whether the file leaves it open.
    pub open: Vec<bool>,
}

/// A network's shapes are fixed, so no dimension is open.
impl From<&ulna_core::Signature> for SignatureInfo {
    fn from(signature: &ulna_core::Signature) -> Self {
        let inputs = signature.graph.inputs().iter().map(|input| {
            let info = signature.graph.info(input.value).clone();
            InputInfo { name: input.name.clone(), open: vec![false; info.shape().rank()], info }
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
pub fn entries(model: &Model<'_>) -> Result<Vec<Entry>> {
    let mut signatures: Vec<_> = model.root.signatures().into_iter().flatten().map(Some).collect();
    let first = signatures.iter().flatten().position(|signature| signature.subgraph() == 0);
    let first = first.and_then(|position| signatures.remove(position));
    [first].into_iter().chain(signatures).map(|signature| read_entry(model, signature)).collect()
}

fn read_entry<'a>(model: &Model<'a>, signature: Option<Signature<'a>>) -> Result<Entry> {
    let index = signature.map_or(0, |signature| signature.subgraph());
    let subgraph = model.subgraph(index)?;
    let name = |role: &str, position: usize, index: i32, aliases: Option<Vector<'a, ForwardsUOffset<Alias<'a>>>>| {
        let alias = aliases.into_iter().flatten().find(|alias| alias.tensor() == index as u32);
        let name = alias.and_then(|alias| alias.name()).or(entry("tensor", subgraph.tensors(), index)?.name());
        Result::<_>::Ok(name.filter(|name| !name.is_empty()).map_or_else(|| format!("{role}{position}"), String::from))
    };
    let mut inputs: Vec<InputInfo> = Vec::new();
    for (position, index) in subgraph.inputs().into_iter().flatten().enumerate() {
        let mut name = name("input", position, index, signature.and_then(|signature| signature.inputs()))?;
        if inputs.iter().any(|input| input.name == name) {
            name = format!("{name}:{position}");
        }
        let tensor = entry("tensor", subgraph.tensors(), index)?;
        let info = tensors::info(tensor).map_err(|reason| reason.within(format_args!("input {name:?}")))?;
        let mut open: Vec<_> = tensor.open_shape().into_iter().flatten().map(|dim| dim < 0).collect();
        open.resize(info.shape().rank(), false);
        inputs.push(InputInfo { name, info, open });
    }
    let output_name = |(position, index)| name("output", position, index, signature.and_then(|of| of.outputs()));
    let output_names = subgraph.outputs().into_iter().flatten().enumerate().map(output_name).collect::<Result<_>>()?;
    let name = signature.and_then(|signature| signature.name()).unwrap_or("main").into();
    Ok(Entry { info: SignatureInfo { name, inputs }, subgraph: index, output_names })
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
        let suits = dims.len() == shape.rank() && (0..dims.len()).all(|at| self.open[at] || dims[at] == shape[at]);
        let expected: Vec<_> =
            shape.iter().zip(&self.open).map(|(&dim, &open)| if open { -1 } else { dim as i64 }).collect();
        require!(suits, "input {name:?} must have shape {expected:?}, but is given {dims:?}");
        self.info = self.info.with_shape(dims).map_err(|error| format!("input {name:?}: {error}"))?;
        Ok(())
    }
}
