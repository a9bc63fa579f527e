//! A decoded file.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;
use prost::Message;
use ulna_core::Buffer;
use ulna_core::foreign_file;
use ulna_import::{ModelData, ParseBudget, Result};

use crate::external::ExternalData;
use crate::schema::{self, Function, Graph, Node, Opset};
use crate::{ParseError, census, layers, order};

/// The opsets of the standard domain whose meaning is known.
const OPSETS: std::ops::RangeInclusive<i64> = 7..=29;

pub struct Model {
    pub root: schema::Model,
    pub graph: Graph,
    /// By domain, name and overload.
    functions: HashMap<[String; 3], Function>,
    file: Buffer,
    pub external: ExternalData,
}

/// Lends a file to the decoder.
struct Lent(Buffer);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Model {
    pub fn decode(data: ModelData, budget: &ParseBudget) -> Result<Self, ParseError> {
        let file = data.bytes.clone();
        if let Some(kind) = foreign_file(&file) {
            return Err(ParseError::Damaged(format!("not an ONNX model: it is {kind}")));
        }
        census::count(&file, budget)?;
        let decoded = schema::Model::decode(Bytes::from_owner(Lent(file.clone())));
        let mut root = decoded.map_err(|error| damaged(&error.to_string()))?;
        let graph = root.graph.take().ok_or_else(|| damaged("it has no graph"))?;
        if root.opsets.is_empty() {
            return Err(damaged("it names no opset"));
        }
        let keyed = |function: Function| {
            ([function.domain.clone(), function.name.clone(), function.overload.clone()], function)
        };
        let functions = std::mem::take(&mut root.functions).into_iter().map(keyed).collect();
        Ok(Self { root, graph, functions, file, external: ExternalData(data) })
    }

    /// Before version 4 of the format, each initializer had to be an input too.
    pub fn lists_all_initializers(&self) -> bool {
        (1..4).contains(&self.root.format_version)
    }

    /// Drops what no output needs, and puts the rest in order.
    pub fn simplify(&mut self) {
        self.graph.inputs = self.inputs().cloned().collect();
        order::prune_graph(&mut self.graph);
        for function in self.functions.values_mut() {
            order::prune(&mut function.nodes, function.outputs.iter().cloned());
        }
    }

    /// Refuses a model with the whole list of its unknown operators.
    pub fn check_operators(&self) -> Result<(), ParseError> {
        let (mut pending, mut called, mut unknown) = (vec![&self.graph.nodes], BTreeSet::new(), BTreeSet::new());
        while let Some(nodes) = pending.pop() {
            for node in nodes {
                pending.extend(node.subgraphs().map(|graph| &graph.nodes));
                match self.function(node) {
                    Some(function) if called.insert(std::ptr::from_ref(function)) => pending.push(&function.nodes),
                    None if !layers::is_known(node.domain(), &node.operator) => _ = unknown.insert(node.kind()),
                    _ => {}
                }
            }
        }
        if unknown.is_empty() { Ok(()) } else { Err(ParseError::UnknownOperators(Vec::from_iter(unknown))) }
    }

    /// Opens all files that hold its tensors. Other shapes may need a branch that these do not, and by then a file
    /// may have changed.
    pub fn open_external_data(&self) {
        self.external.open_graph(&self.graph);
        for function in self.functions.values() {
            let attributes = function.nodes.iter().flat_map(|node| &node.attributes);
            attributes.chain(&function.defaults).for_each(|attribute| self.external.open_attribute(attribute));
        }
    }

    /// The local function that a node calls.
    pub fn function(&self, node: &Node) -> Option<&Function> {
        if self.functions.is_empty() || node.domain().is_empty() && layers::is_known("", &node.operator) {
            return None;
        }
        self.functions.get(&[node.domain.clone(), node.operator.clone(), node.overload.clone()])
    }

    /// A field of the file as a part of its buffer.
    pub fn share(&self, field: &Bytes) -> Buffer {
        let start = field.as_ptr().addr().wrapping_sub(self.file.as_ptr().addr());
        self.file.slice(start..start.saturating_add(field.len())).unwrap_or_else(|| field.to_vec().into())
    }
}

fn damaged(reason: &str) -> ParseError {
    ParseError::Damaged(format!("the ONNX model is damaged or cut off: {reason}"))
}

/// The version of the standard domain among some opsets.
pub fn standard_version(opsets: &[Opset]) -> Result<Option<i64>> {
    let found = opsets.iter().rfind(|opset| matches!(&*opset.domain, "" | "ai.onnx")).map(|opset| opset.version);
    if let Some(version) = found {
        let (oldest, newest) = OPSETS.into_inner();
        supported_if!(OPSETS.contains(&version), "it has opset {version}, but Ulna reads opsets {oldest} to {newest}");
    }
    Ok(found)
}

impl Node {
    /// Empty for the standard domain, by either of its names.
    pub fn domain(&self) -> &str {
        if self.domain == "ai.onnx" { "" } else { &self.domain }
    }

    /// How a message names its operator.
    pub fn kind(&self) -> String {
        let dot = if self.domain().is_empty() { "" } else { "." };
        format!("{}{dot}{}", self.domain(), self.operator).escape_debug().to_string()
    }

    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.iter().filter_map(|attribute| attribute.graph.as_deref())
    }
}

pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}
