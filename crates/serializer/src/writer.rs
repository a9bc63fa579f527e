//! From a network to its description.

use std::collections::HashMap;
use std::sync::Arc;

use flatbuffers::{FLATBUFFERS_MAX_BUFFER_SIZE, FlatBufferBuilder, ForwardsUOffset, UnionWIPOffset, Vector, WIPOffset};
use ulna_core::dynamic::{Dimension, dimensions_of};
use ulna_core::{Graph, Network, NodeView, Tensor, TensorInfo, ValueId};

use crate::container::{Contents, Data};
use crate::schema::{self, Content, Source};
use crate::stored::{Value, store_layer};
use crate::{Error, data_types, dimensions, objects};

type Written<T> = Result<WIPOffset<T>, Error>;

/// Builds a table of the schema from all its fields.
macro_rules! table {
    ($writer:expr, $table:ident, $arguments:ident { $($fields:tt)* }) => {{
        let arguments = schema::$arguments { $($fields)* };
        schema::$table::create($writer.builder(0)?, &arguments)
    }};
}

pub fn describe(network: &Network) -> Result<Contents<'_>, Error> {
    let mut writer = Writer::default();
    // FlatBuffers leaves out a field that equals its default, which would turn -0.0 into 0.0.
    writer.builder.force_defaults(true);
    let signatures = writer.list(network.signatures(), |writer, signature| {
        let name = Some(writer.text(&signature.name)?);
        let graph = Some(writer.graph(&signature.graph)?);
        Ok(table!(writer, Signature, SignatureArgs { name, graph }))
    })?;
    let subgraphs = std::mem::take(&mut writer.subgraphs);
    let subgraphs = writer.vector(&subgraphs)?;
    let metadata = Some(writer.list(network.metadata(), |writer, (name, bytes)| {
        let (name, offset) = (Some(writer.text(name)?), writer.data.place(bytes));
        Ok(table!(writer, Metadata, MetadataArgs { name, offset, length: bytes.len() as u64 }))
    })?);
    let root =
        table!(writer, Network, NetworkArgs { signatures: Some(signatures), subgraphs: Some(subgraphs), metadata });
    writer.builder.finish_minimal(root);
    Ok(Contents { description: writer.builder.finished_data().into(), data: writer.data })
}

#[derive(Default)]
struct Writer<'a> {
    builder: FlatBufferBuilder<'a>,
    data: Data<'a>,
    subgraphs: Vec<WIPOffset<schema::Graph<'a>>>,
    /// The position of each subgraph that has been written.
    positions: HashMap<*const Graph, u32>,
}

impl<'a> Writer<'a> {
    /// The builder, if it has room for some bytes and a table. It would panic if it had none.
    fn builder(&mut self, bytes: usize) -> Result<&mut FlatBufferBuilder<'a>, Error> {
        let size = self.builder.unfinished_data().len().saturating_add(bytes).saturating_add(1024);
        if size < FLATBUFFERS_MAX_BUFFER_SIZE { Ok(&mut self.builder) } else { Err(Error::TooLarge) }
    }

    fn text(&mut self, text: &str) -> Written<&'a str> {
        Ok(self.builder(text.len())?.create_string(text))
    }

    fn vector<T: flatbuffers::Push>(&mut self, items: &[T]) -> Written<Vector<'a, T::Output>> {
        Ok(self.builder(size_of_val(items))?.create_vector(items))
    }

    fn list<Item, T>(
        &mut self,
        items: impl IntoIterator<Item = Item>,
        mut write: impl FnMut(&mut Self, Item) -> Written<T>,
    ) -> Written<Vector<'a, ForwardsUOffset<T>>> {
        let tables = items.into_iter().map(|item| write(self, item)).collect::<Result<Vec<_>, _>>()?;
        self.vector(&tables)
    }

    fn graph(&mut self, graph: &'a Graph) -> Written<schema::Graph<'a>> {
        for subgraph in graph.nodes().flat_map(|node| node.layer().subgraphs()) {
            if !self.positions.contains_key(&Arc::as_ptr(subgraph)) {
                let written = self.graph(subgraph)?;
                self.positions.insert(Arc::as_ptr(subgraph), self.subgraphs.len() as u32);
                self.subgraphs.push(written);
            }
        }
        let definitions = Some(self.list(definitions(graph), Self::definition)?);
        let outputs = Some(self.list(graph.outputs(), |writer, output| {
            let name = Some(writer.text(&output.name)?);
            Ok(table!(writer, Output, OutputArgs { name, tensor: number(output.value) }))
        })?);
        let dimensions = Some(self.list(dimensions_of(graph).entries(), Self::dimension)?);
        Ok(table!(self, Graph, GraphArgs { definitions, outputs, dimensions }))
    }

    fn dimension(&mut self, dimension: &Dimension) -> Written<schema::Dimension<'a>> {
        let name = if let Dimension::Free { name, .. } = dimension { Some(self.text(name)?) } else { None };
        Ok(table!(self, Dimension, DimensionArgs { name, ..dimensions::store(dimension) }))
    }

    fn definition(&mut self, definition: Definition<'a>) -> Written<schema::Definition<'a>> {
        let (name, source_type, source) = match definition {
            Definition::Input(name, info) => {
                let info = Some(self.info(info)?);
                (name, Source::Input, table!(self, Input, InputArgs { info }).as_union_value())
            }
            Definition::Constant(tensor) => ("", Source::Constant, self.constant(tensor)?.as_union_value()),
            Definition::State(state) => {
                let initial = Some(self.constant(&state.initial)?);
                let after = number(state.after);
                (&*state.name, Source::State, table!(self, State, StateArgs { initial, after }).as_union_value())
            }
            Definition::Node(ref node) => (&*node.name, Source::Node, self.node(*node)?.as_union_value()),
        };
        let name = Some(self.text(name)?);
        Ok(table!(self, Definition, DefinitionArgs { name, source_type, source: Some(source) }))
    }

    fn constant(&mut self, tensor: &'a Tensor) -> Written<schema::Constant<'a>> {
        let info = Some(self.info(tensor.info())?);
        let offset = if tensor.data_type().is_object() {
            self.data.append(objects::store(tensor)?.into())
        } else {
            self.data.place(tensor.bytes())
        };
        Ok(table!(self, Constant, ConstantArgs { info, offset }))
    }

    fn node(&mut self, node: NodeView<'a>) -> Written<schema::Node<'a>> {
        let (kind, descriptor) = store_layer(node.layer());
        let descriptor = Some(self.value(&descriptor)?);
        let operands = Some(self.vector(&node.inputs.iter().copied().map(number).collect::<Vec<_>>())?);
        let results = Some(self.list(node.output_infos(), Self::info)?);
        Ok(table!(self, Node, NodeArgs { kind, descriptor, operands, results }))
    }

    fn info(&mut self, info: &TensorInfo) -> Written<schema::Info<'a>> {
        let data_type = data_types::store(info.data_type()).expect("every data type has a stored number");
        let shape =
            Some(self.vector(&info.dims().iter().map(|&size| dimensions::store_size(size)).collect::<Vec<_>>())?);
        let (mut quant_params, mut axis) = (None, 0);
        if let Some(quantization) = info.quantization() {
            let stored =
                quantization.params().iter().map(|params| schema::QuantParams::new(params.scale, params.zero_point));
            quant_params = Some(self.vector(&stored.collect::<Vec<_>>())?);
            axis = quantization.axis().unwrap_or(0) as u8;
        }
        Ok(table!(self, Info, InfoArgs { data_type, shape, quant_params, axis }))
    }

    fn value(&mut self, value: &Value) -> Written<schema::Value<'a>> {
        let (content_type, content) = self.content(value)?;
        Ok(table!(self, Value, ValueArgs { content_type, content: Some(content) }))
    }

    fn content(&mut self, value: &Value) -> Result<(Content, WIPOffset<UnionWIPOffset>), Error> {
        macro_rules! content {
            ($table:ident, $($arguments:tt)*) => {
                (Content::$table, table!(self, $table, $($arguments)*).as_union_value())
            };
        }
        Ok(match value {
            &Value::Natural(value) => content!(Natural, NaturalArgs { value }),
            &Value::Symbol(size) => content!(Symbol, SymbolArgs { index: dimensions::store_symbol(size) }),
            &Value::Integer(value) => content!(Integer, IntegerArgs { value }),
            &Value::Real(bits) => content!(Real, RealArgs { value: f32::from_bits(bits) }),
            Value::Text(text) => content!(Text, TextArgs { value: Some(self.text(text)?) }),
            Value::Bytes(bytes) => content!(Bytes, BytesArgs { value: Some(self.vector(bytes)?) }),
            Value::Info(info) => (Content::Info, self.info(info)?.as_union_value()),
            Value::Graph(graph) => content!(Subgraph, SubgraphArgs { index: self.positions[&Arc::as_ptr(graph)] }),
            Value::List(items) => content!(List, ListArgs { items: Some(self.list(items, Self::value)?) }),
            Value::Record(record) => {
                let fields = self.list(&record.0, |writer, (number, value)| {
                    Ok(table!(writer, Field, FieldArgs { number: *number, value: Some(writer.value(value)?) }))
                })?;
                content!(Record, RecordArgs { fields: Some(fields) })
            }
        })
    }
}

/// A graph of 2³² values would be past the limit of the description long before this is cut.
fn number(value: ValueId) -> u32 {
    value.index() as u32
}

enum Definition<'a> {
    Input(&'a str, &'a TensorInfo),
    Constant(&'a Tensor),
    State(&'a ulna_core::State),
    Node(NodeView<'a>),
}

/// The calls that build a graph again, with each value and each layer in its place.
fn definitions(graph: &Graph) -> Vec<Definition<'_>> {
    let mut inputs = graph.inputs().iter().peekable();
    let mut states = graph.states().iter().peekable();
    let mut nodes = graph.nodes().peekable();
    let mut definitions = Vec::new();
    for value in graph.values() {
        if let Some(input) = inputs.next_if(|input| input.value == value) {
            definitions.push(Definition::Input(&input.name, graph.info(value)));
        } else if let Some(state) = states.next_if(|state| state.before == value) {
            definitions.push(Definition::State(state));
        } else if let Some(tensor) = graph.constant_value(value) {
            definitions.push(Definition::Constant(tensor));
        } else if let Some(producer) = graph.producer(value) {
            // Layers without results come just before the next that has some.
            let due = std::iter::from_fn(|| nodes.next_if(|node| node.index() <= producer.index()));
            definitions.extend(due.map(Definition::Node));
        }
    }
    definitions.extend(nodes.map(Definition::Node));
    definitions
}
