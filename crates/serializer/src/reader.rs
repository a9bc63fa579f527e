//! From a description to its network. Time and memory are linear in its size, whatever it holds.

use std::sync::Arc;

use flatbuffers::VerifierOptions;
use ulna_core::dynamic::dimensions_mut;
use ulna_core::{
    Budget, Buffer, Encoding, Graph, Limit, Limits, Meter, Network, QuantParams, Quantization, Size, Tensor,
    TensorInfo, ValueId,
};

use crate::container::{self, ALIGNMENT};
use crate::stored::{self, Record, Value, restore_layer};
use crate::{Error, data_types, dimensions, objects, schema};

/// How many times its size a description may seem to have, when a part counts once for each reference to it. The
/// writer shares only the layouts of tables; a file that shares more could unfold without bound.
const MOST_UNFOLDING: usize = 8;

/// About what an entry of a graph's dimensions takes with the largest normal form.
const BYTES_PER_DIMENSION: u64 = 1024;

pub fn read(description: &[u8], data: Buffer, limits: &Limits) -> Result<Network, Error> {
    let root = verify(description)?;
    let mut reader = Reader {
        data,
        budget: Budget::new(limits),
        meter: Meter::new(limits),
        subgraphs: Vec::new(),
        depth: 0,
        dimensions: Vec::new(),
    };
    for (position, stored) in root.subgraphs().iter().enumerate() {
        reader.depth = 0;
        let graph = reader.graph(stored).map_err(|error| error.within(format_args!("subgraph {position}")))?;
        // Checked here, as even dropping a chain of graphs recurses.
        limits
            .check(Limit::Nesting, reader.depth + 1, format_args!("subgraph {position}"))
            .map_err(Error::from_core)?;
        reader.subgraphs.push((Arc::new(graph), reader.depth + 1));
    }
    let mut network: Option<Network> = None;
    for signature in root.signatures() {
        let name = signature.name();
        let graph =
            reader.graph(signature.graph()).map_err(|error| error.within(format_args!("signature {name:?}")))?;
        match &mut network {
            None => network = Some(Network::new(name, graph)),
            Some(network) => network.add_signature(name, graph).map_err(Error::from_core)?,
        }
    }
    let mut network = network.ok_or_else(|| Error::Invalid("the model has no signature".into()))?;
    for entry in root.metadata().into_iter().flatten() {
        let Some(bytes) = container::range(&reader.data, entry.offset(), entry.length()) else {
            return Err(Error::Invalid(format!("metadata {:?} lies outside the data", entry.name())));
        };
        network.set_metadata(entry.name(), bytes);
    }
    limits.check_network(&network).map_err(Error::from_core)?;
    Ok(network)
}

fn verify(description: &[u8]) -> Result<schema::Network<'_>, Error> {
    let max_apparent_size = description.len().saturating_mul(MOST_UNFOLDING);
    let options = VerifierOptions { max_apparent_size, max_tables: usize::MAX, ..VerifierOptions::default() };
    schema::root_as_network_with_opts(&options, description).map_err(|fault| {
        Error::Damaged(fault.to_string().lines().next().unwrap_or_default().trim_end_matches(['.', ' ']).into())
    })
}

struct Reader {
    data: Buffer,
    budget: Budget,
    meter: Meter,
    /// The subgraphs that have been read, each with its levels of nesting.
    subgraphs: Vec<(Arc<Graph>, u64)>,
    /// The most levels of any subgraph that the present graph holds.
    depth: u64,
    /// The size of each entry of the present graph's dimensions.
    dimensions: Vec<Size>,
}

impl Reader {
    fn graph(&mut self, stored: schema::Graph<'_>) -> Result<Graph, Error> {
        let (mut graph, mut tensors, mut updates) = (Graph::new(), Vec::new(), Vec::new());
        self.dimensions.clear();
        for dimension in stored.dimensions().into_iter().flatten() {
            self.budget.hold(BYTES_PER_DIMENSION, "the graph").map_err(Error::from_core)?;
            let entry = dimensions::restore(dimension, &self.dimensions)?;
            self.dimensions.push(dimensions_mut(&mut graph).push(entry));
        }
        for definition in stored.definitions() {
            let (name, next) = (definition.name(), graph.value_count());
            let place = |error: Error| error.within(format_args!("tensor {next}"));
            if let Some(input) = definition.source_as_input() {
                tensors.push(graph.input(name, info(input.info(), &self.dimensions).map_err(place)?));
            } else if let Some(constant) = definition.source_as_constant() {
                tensors.push(graph.constant(self.constant(constant).map_err(place)?));
            } else if let Some(state) = definition.source_as_state() {
                let initial = self.constant(state.initial()).map_err(place)?;
                let before = graph.state(name, initial).map_err(Error::from_core)?;
                tensors.push(before);
                updates.push((before, state.after()));
            } else if let Some(node) = definition.source_as_node() {
                tensors.extend(self.node(&mut graph, &tensors, name, node)?);
            } else {
                return Err(place(unknown("source", definition.source_type().0)));
            }
        }
        for (before, after) in updates {
            graph.update_state(before, tensor(&tensors, after)?).map_err(Error::from_core)?;
        }
        for output in stored.outputs() {
            graph.output(output.name(), tensor(&tensors, output.tensor())?).map_err(Error::from_core)?;
        }
        Ok(graph)
    }

    fn constant(&self, stored: schema::Constant<'_>) -> Result<Tensor, Error> {
        let (info, offset) = (info(stored.info(), &[])?, stored.offset());
        if info.data_type().is_object() {
            let rest = usize::try_from(offset).ok().and_then(|start| self.data.get(start..));
            return objects::restore(info, rest.unwrap_or_default(), &self.budget);
        }
        let length = info.fixed_bytes().expect("it was given no dimensions");
        let bytes = match container::range(&self.data, offset, length as u64) {
            Some(bytes) if offset % ALIGNMENT == 0 => bytes,
            _ => {
                let length = self.data.len();
                return Err(Error::Invalid(format!("{info} cannot begin at byte {offset} of the data's {length}")));
            }
        };
        if !bytes.as_ptr().addr().is_multiple_of(info.data_type().size()) {
            let copy = format_args!("an aligned copy of {info}");
            self.budget.hold(bytes.len() as u64, copy).map_err(Error::from_core)?;
        }
        Tensor::from_buffer(info, bytes).map_err(Error::from_core)
    }

    fn node(
        &mut self,
        graph: &mut Graph,
        tensors: &[ValueId],
        name: &str,
        stored: schema::Node<'_>,
    ) -> Result<Vec<ValueId>, Error> {
        self.meter.spend(Limit::Layers, 1, "the model").map_err(Error::from_core)?;
        let index = graph.nodes().len();
        let place = |error: Error| error.within(format_args!("layer {index} {name:?}"));
        let descriptor = self.value(stored.descriptor()).map_err(place)?;
        let layer = restore_layer(stored.kind(), descriptor).map_err(place)?;
        let operands = stored.operands().iter().map(|number| tensor(tensors, number));
        let operands: Vec<_> = operands.collect::<Result<_, _>>().map_err(place)?;
        let results: Vec<_> = stored
            .results()
            .iter()
            .map(|result| info(result, &self.dimensions))
            .collect::<Result<_, _>>()
            .map_err(place)?;
        let encodings: Vec<_> = results.iter().map(|result| result.encoding().clone()).collect();
        let outputs = graph.add_node(name, layer, &operands, &encodings).map_err(Error::from_core)?;
        let node = graph.node(index);
        if results.len() != outputs.len()
            || !node.output_infos().zip(&results).all(|(found, stated)| is_as_stated(found, stated))
        {
            return Err(Error::Invalid(format!("{node}: its results are not those that the file states")));
        }
        Ok(outputs)
    }

    fn value(&mut self, stored: schema::Value<'_>) -> Result<Value, Error> {
        Ok(if let Some(natural) = stored.content_as_natural() {
            Value::Natural(natural.value())
        } else if let Some(symbol) = stored.content_as_symbol() {
            Value::Symbol(dimensions::restore_symbol(symbol.index(), &self.dimensions)?)
        } else if let Some(integer) = stored.content_as_integer() {
            Value::Integer(integer.value())
        } else if let Some(float) = stored.content_as_real() {
            Value::Real(float.value().to_bits())
        } else if let Some(text) = stored.content_as_text() {
            Value::Text(text.value().into())
        } else if let Some(bytes) = stored.content_as_bytes() {
            Value::Bytes(bytes.value().bytes().into())
        } else if let Some(stored) = stored.content_as_info() {
            Value::Info(Box::new(info(stored, &self.dimensions)?))
        } else if let Some(subgraph) = stored.content_as_subgraph() {
            Value::Graph(self.subgraph(subgraph.index())?)
        } else if let Some(list) = stored.content_as_list() {
            Value::List(list.items().iter().map(|item| self.value(item)).collect::<Result<_, _>>()?)
        } else if let Some(record) = stored.content_as_record() {
            let fields = record.fields().iter().map(|field| Ok((field.number(), self.value(field.value())?)));
            Value::Record(Record(fields.collect::<Result<_, Error>>()?))
        } else {
            return Err(unknown("type of value", stored.content_type().0));
        })
    }

    fn subgraph(&mut self, index: u32) -> Result<Arc<Graph>, Error> {
        let (graph, depth) = self.subgraphs.get(index as usize).ok_or_else(|| undefined("subgraph", index))?;
        self.depth = self.depth.max(*depth);
        Ok(Arc::clone(graph))
    }
}

fn tensor(tensors: &[ValueId], number: u32) -> Result<ValueId, Error> {
    tensors.get(number as usize).copied().ok_or_else(|| undefined("tensor", number))
}

/// A later release may know more about a dynamic size, or have another formula for it.
fn is_as_stated(found: &TensorInfo, stated: &TensorInfo) -> bool {
    let (sizes, stated_sizes) = (found.dims(), stated.dims());
    found.encoding() == stated.encoding()
        && sizes.rank() == stated_sizes.rank()
        && sizes.iter().zip(stated_sizes.iter()).all(|(&size, &stated)| size == stated || stated.is_dynamic())
}

/// A description that may refer to some `dimensions` of its graph.
fn info(stored: schema::Info<'_>, dimensions: &[Size]) -> Result<TensorInfo, Error> {
    let data_type = stored.data_type();
    let mut encoding = Encoding::from(data_types::restore(data_type).ok_or_else(|| unknown("data type", data_type.0))?);
    encoding.quantization = stored.quant_params().map(|list| {
        let list = list.iter().map(|params| QuantParams { scale: params.scale(), zero_point: params.zero_point() });
        Quantization::per_channel(stored.axis().into(), list)
    });
    let shape: Result<Vec<_>, _> =
        stored.shape().iter().map(|size| dimensions::restore_size(size, dimensions)).collect();
    TensorInfo::sized(shape?, encoding).map_err(Error::from_core)
}

fn undefined(what: &str, number: u32) -> Error {
    Error::Invalid(format!("{what} {number} is used before it is defined"))
}

fn unknown(what: &str, number: u8) -> Error {
    stored::unknown(what, number.into())
}
