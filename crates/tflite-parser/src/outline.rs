//! A file's subgraphs and tensors as it numbers them, for interfaces that show those numbers.

#![allow(missing_docs, reason = "the fields are those of the format")]

use ulna_core::Buffer;
use ulna_import::Result;

use crate::builder::state_name;
use crate::model::{Model, entry, text};
use crate::schema::{self, Alias, Element};
use crate::{ParseError, tensors};

/// All of a file but its operators.
#[derive(Clone, Debug)]
pub struct Outline {
    /// At least one.
    pub subgraphs: Vec<StoredSubgraph>,
    /// Those that the file declares, which may be none.
    pub signatures: Vec<StoredSignature>,
}

/// Its inputs and outputs are positions among its tensors.
#[derive(Clone, Debug)]
pub struct StoredSubgraph {
    pub tensors: Vec<StoredTensor>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
}

/// Its inputs and outputs are positions among its subgraph's tensors, in the order of their names.
#[derive(Clone, Debug)]
pub struct StoredSignature {
    pub name: String,
    pub subgraph: usize,
    pub inputs: Vec<(String, usize)>,
    pub outputs: Vec<(String, usize)>,
}

#[derive(Clone, Debug)]
pub struct StoredTensor {
    pub name: String,
    pub element: Element,
    pub shape: Vec<i32>,
    /// With -1 for each dynamic dimension; empty if there is none.
    pub dynamic_shape: Vec<i32>,
    pub scales: Vec<f32>,
    pub zero_points: Vec<i32>,
    pub axis: i32,
    /// The bytes of a dense constant.
    pub data: Option<Buffer>,
    /// The name of the state that a variable tensor is.
    pub state: Option<String>,
}

/// Reads the outline of a file.
pub fn outline(bytes: &Buffer) -> Result<Outline, ParseError> {
    let model = Model::new(bytes, &[])?;
    let count = model.root.subgraphs().unwrap_or_default().len().max(1) as u32;
    let subgraphs = (0..count).map(|index| subgraph(&model, index)).collect::<Result<_>>()?;
    let signatures = model.root.signatures().into_iter().flatten().map(|stored| signature(&model, stored));
    Ok(Outline { subgraphs, signatures: signatures.collect::<Result<_>>()? })
}

fn subgraph(model: &Model<'_>, index: u32) -> Result<StoredSubgraph> {
    let subgraph = model.subgraph(index)?;
    let [inputs, outputs] = [subgraph.inputs(), subgraph.outputs()]
        .map(|list| list.into_iter().flatten().map(|tensor| position(subgraph, tensor)).collect::<Result<_>>());
    let mut tensors = Vec::new();
    for (tensor, position) in subgraph.tensors().into_iter().flatten().zip(0..) {
        let quantization = tensor.quantization().filter(|stored| stored.scales().is_some_and(|all| !all.is_empty()));
        let zero_points = quantization.and_then(|stored| stored.zero_points()).into_iter().flatten();
        tensors.push(StoredTensor {
            name: text(tensor.name()).into(),
            element: tensor.element(),
            shape: tensor.shape().into_iter().flatten().collect(),
            dynamic_shape: tensor.dynamic_shape().into_iter().flatten().collect(),
            scales: quantization.and_then(|stored| stored.scales()).into_iter().flatten().collect(),
            zero_points: zero_points.map(|zero_point| tensors::long(zero_point) as i32).collect(),
            axis: quantization.map_or(0, |stored| stored.axis()),
            data: if tensor.sparsity().is_some() { None } else { model.blob(tensor).ok().flatten() },
            state: tensor.is_variable().then(|| state_name(index, position)),
        });
    }
    Ok(StoredSubgraph { tensors, inputs: inputs?, outputs: outputs? })
}

fn signature<'a>(model: &Model<'a>, signature: schema::Signature<'a>) -> Result<StoredSignature> {
    let subgraph = model.subgraph(signature.subgraph())?;
    Ok(StoredSignature {
        name: text(signature.name()).into(),
        subgraph: signature.subgraph() as usize,
        inputs: sorted_aliases(subgraph, signature.inputs().into_iter().flatten())?,
        outputs: sorted_aliases(subgraph, signature.outputs().into_iter().flatten())?,
    })
}

fn sorted_aliases<'a>(
    subgraph: schema::Subgraph<'a>,
    aliases: impl Iterator<Item = Alias<'a>>,
) -> Result<Vec<(String, usize)>> {
    let mut named = Vec::new();
    for alias in aliases {
        named.push((text(alias.name()).into(), position(subgraph, alias.tensor())?));
    }
    named.sort();
    Ok(named)
}

fn position(subgraph: schema::Subgraph<'_>, tensor: impl Into<i64>) -> Result<usize> {
    let tensor = tensor.into();
    entry("tensor", subgraph.tensors(), tensor).map(|_| tensor as usize)
}
