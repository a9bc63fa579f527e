//! What a model declares of itself.

use std::collections::HashSet;

use bytes::Bytes;
use ulna_core::{Buffer, DataType, TensorInfo};
use ulna_import::{Cause, Reason, Result, SignatureInfo};

use crate::model::{Model, text};
use crate::schema::Port;
use crate::tensors;
use crate::types::Type;

/// What a model declares of itself.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Description {
    /// The inputs of its graph that have no initializer, in order.
    pub inputs: Vec<DeclaredPort>,
    /// The inputs that have one, and [can be fed](crate::ParserOptions::fed_initializers) in its place.
    pub overridable: Vec<DeclaredPort>,
    /// Its outputs, in order. Their shapes need not be right.
    pub outputs: Vec<DeclaredPort>,
    /// Its own entries, and those of `onnx.producer_name`, `onnx.domain`, `onnx.version`, `onnx.description`,
    /// `onnx.graph_name` and `onnx.graph_description` that it has.
    pub metadata: Vec<(String, Buffer)>,
    /// The bytes of its constants, in the types that it stores them in.
    pub weight_bytes: u64,
}

/// An input or an output.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DeclaredPort {
    /// Its name.
    pub name: String,
    /// The type of its elements. Only an output may go without.
    pub data_type: Option<DataType>,
    /// Its sizes, unless its rank is unknown. A sequence is a vector, and an optional or a map a scalar.
    pub shape: Option<Vec<DeclaredSize>>,
    pub(crate) kind: Option<Type>,
}

impl DeclaredPort {
    /// Its whole type as ONNX spells it, such as `seq(tensor(float))`.
    pub fn type_name(&self) -> Option<String> {
        self.kind.as_ref().map(Type::to_string)
    }
}

/// The size of one axis.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum DeclaredSize {
    /// A number.
    Fixed(usize),
    /// Any size, with its name. That may be empty.
    Dynamic(String),
}

fn weight_bytes(graph: &crate::schema::Graph) -> u64 {
    let attributes = || graph.nodes.iter().flat_map(|node| &node.attributes);
    let tensors = graph.initializers.iter().chain(attributes().filter_map(|attribute| attribute.tensor.as_deref()));
    let sparse = graph.sparse_initializers.iter().flat_map(|sparse| sparse.values.iter().chain(&sparse.indices));
    let nested = attributes().filter_map(|attribute| attribute.graph.as_deref()).map(weight_bytes);
    tensors.chain(sparse).filter_map(|tensor| crate::tensors::stored_bytes(tensor).ok()).chain(nested).sum()
}

impl Description {
    /// The model's one signature. Its dynamic dimensions have size 1.
    pub(crate) fn signature(self) -> Result<SignatureInfo> {
        let mut spare_names = (0..).map(|number| format!("d{number}"));
        let mut inputs = Vec::new();
        for declared in self.inputs {
            let (mut shape, mut dimensions) = (Vec::new(), Vec::new());
            for size in declared.shape.iter().flatten() {
                let (size, name) = match size {
                    DeclaredSize::Fixed(size) => (*size, None),
                    DeclaredSize::Dynamic(name) if name.is_empty() => (1, spare_names.next()),
                    DeclaredSize::Dynamic(name) => (1, Some(name.clone())),
                };
                shape.push(size);
                dimensions.push(name);
            }
            let info = TensorInfo::new(shape, declared.data_type.expect("an input without a type is refused"))?;
            let mut input = ulna_core::Port::new(declared.name, info, dimensions);
            input.unknown_rank = declared.shape.is_none();
            inputs.push(input);
        }
        Ok(SignatureInfo::new("main", inputs))
    }

    pub(crate) fn of(model: &Model) -> Result<Self> {
        let (root, graph) = (&model.root, &model.graph);
        let inputs = model.inputs().map(|port| declared("input", port)).collect::<Result<Vec<_>>>()?;
        if let Some(input) = inputs.iter().find(|input| input.data_type.is_none()) {
            return Err(format!("input {:?} has no type", input.name).into());
        }
        let version = Bytes::from(if root.version == 0 { String::new() } else { root.version.to_string() });
        let standard = [
            ("producer_name", &root.producer_name),
            ("domain", &root.domain),
            ("version", &version),
            ("description", &root.description),
            ("graph_name", &graph.name),
            ("graph_description", &graph.description),
        ];
        let standard = standard.into_iter().filter(|(_, value)| !value.is_empty());
        let own = root.metadata.iter().map(|entry| (text(&entry.key).into(), &entry.value));
        let metadata = standard.map(|(name, value)| (format!("onnx.{name}"), value)).chain(own);
        Ok(Self {
            inputs,
            // As a constant, an initializer may have a type that no input can have.
            overridable: model.overridable().filter_map(|port| declared("input", port).ok()).collect(),
            weight_bytes: weight_bytes(graph),
            outputs: graph.outputs.iter().map(|port| declared("output", port)).collect::<Result<_>>()?,
            metadata: metadata.map(|(name, value)| (name, model.share(value))).collect(),
        })
    }
}

impl Model {
    /// An input that has an initializer is a constant.
    pub fn inputs(&self) -> impl Iterator<Item = &Port> {
        let constants: HashSet<_> = self.graph.initializer_names().collect();
        self.graph.inputs.iter().filter(move |port| !constants.contains(&port.name))
    }

    /// The inputs that have an initializer, unless the format's version demands that of every constant.
    fn overridable(&self) -> impl Iterator<Item = &Port> {
        let mut constants = HashSet::new();
        if !self.lists_all_initializers() {
            constants.extend(self.graph.initializer_names());
        }
        self.graph.inputs.iter().filter(move |port| constants.contains(&port.name))
    }

    /// Drops some initializers, and moves their inputs to the end.
    pub fn feed_initializers(&mut self, names: &[String]) -> Result<()> {
        for name in names {
            let Some(port) = self.overridable().find(|port| port.name == name).cloned() else {
                let message = format!("there is no initializer {name:?} that can be fed");
                return Err(Reason { message, cause: Cause::Options });
            };
            let graph = &mut self.graph;
            graph.initializers.retain(|tensor| tensor.name != name);
            graph.sparse_initializers.retain(|sparse| sparse.values.as_ref().is_none_or(|values| values.name != name));
            graph.inputs.retain(|input| input.name != name);
            graph.inputs.push(port);
        }
        Ok(())
    }
}

pub fn declared(role: &str, port: &Port) -> Result<DeclaredPort> {
    let name = text(&port.name).into_owned();
    let mut declared = DeclaredPort { name, data_type: None, shape: None, kind: None };
    read_type(port, &mut declared).map_err(|reason| reason.within(format_args!("{role} {:?}", declared.name)))?;
    Ok(declared)
}

/// Fills in the type and the shape, as far as the port has them.
fn read_type(port: &Port, declared: &mut DeclaredPort) -> Result<()> {
    let Some(given) = &port.declared else { return Ok(()) };
    declared.kind = Type::read(given)?;
    declared.data_type = declared.kind.as_ref().map(Type::data_type);
    declared.shape = match declared.kind {
        Some(Type::Sequence(_)) => Some(vec![DeclaredSize::Dynamic(String::new())]),
        Some(Type::Optional(_) | Type::Map(..)) => Some(Vec::new()),
        Some(Type::Tensor(..)) | None => None,
    };
    if let Some(shape) = given.tensor.as_ref().and_then(|tensor| tensor.shape.as_ref()) {
        let mut sizes = Vec::new();
        for dimension in &shape.dimensions {
            sizes.push(match dimension.size {
                Some(size @ 0..) => DeclaredSize::Fixed(tensors::size(size)?),
                _ => DeclaredSize::Dynamic(text(&dimension.name).into()),
            });
        }
        declared.shape = Some(sizes);
    }
    Ok(())
}
