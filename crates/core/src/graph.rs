use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::dynamic::{Dimension, Dimensions, all_agree};
use crate::error::RuleError;
use crate::layers::{Operands, ReadSizes};
use crate::{Dim, Encoding, Error, Layer, NodeView, Shape, Size, Tensor, TensorInfo};

/// A tensor of one [`Graph`]: an input, a constant, or a layer's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(usize);

impl ValueId {
    /// A number below [`Graph::value_count`], for tables.
    pub fn index(self) -> usize {
        self.0
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Value {
    Given(TensorInfo),
    Constant(Tensor),
    Result { info: TensorInfo, node: usize },
}

/// A layer with its place in a graph.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Node {
    /// A name for messages; it may be empty and need not be unique.
    pub name: String,
    /// What is computed.
    pub layer: Layer,
    /// The operands, in the order that the layer's descriptor gives.
    pub inputs: Vec<ValueId>,
    /// The results.
    pub outputs: Vec<ValueId>,
    operator: Operator,
    pub(crate) dynamic: bool,
    pub(crate) measures: bool,
    pub(crate) equal_sizes: Vec<[Size; 2]>,
}

impl Node {
    /// The operator of a model's file that it was made for, such as `GatherElements`. A `.ulna` file does not keep that.
    pub fn operator(&self) -> Option<&'static str> {
        self.operator.0
    }
}

/// The name of the file's operator that a layer comes from, for profiles and messages.
#[derive(Clone, Copy, Debug, Default)]
struct Operator(Option<&'static str>);

/// All names compare equal, so that two layers which compute the same are equal wherever they come from.
impl PartialEq for Operator {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// What a layer's shape rule finds.
struct Inference {
    results: Vec<TensorInfo>,
    equal_sizes: Vec<[Size; 2]>,
}

/// A named input or output.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Binding {
    /// The name.
    pub name: String,
    /// The value.
    pub value: ValueId,
}

/// A tensor that a session keeps from one run to the next. Graphs of one network share states of equal name.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct State {
    /// The name.
    pub name: String,
    /// What a new or reset session holds.
    pub initial: Tensor,
    /// The value as a run begins.
    pub before: ValueId,
    /// The value that is kept for the next run.
    pub after: ValueId,
}

/// Layers and the tensors between them, in an order in which they can run.
///
/// Methods that read a [`ValueId`] panic, as indexing does, if it is not of this graph.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    values: Vec<Value>,
    nodes: Vec<Node>,
    inputs: Vec<Binding>,
    outputs: Vec<Binding>,
    states: Vec<State>,
    state_positions: BTreeMap<String, usize>,
    dimensions: Dimensions,
    /// The number of values that there were before the first dynamic input or layer.
    dynamic_from: Option<usize>,
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an input.
    pub fn input(&mut self, name: impl Into<String>, info: TensorInfo) -> ValueId {
        self.note_dynamic(!info.is_fixed());
        let value = self.push(Value::Given(info));
        self.inputs.push(Binding { name: name.into(), value });
        value
    }

    /// Adds a constant.
    pub fn constant(&mut self, tensor: Tensor) -> ValueId {
        self.push(Value::Constant(tensor.into_shared()))
    }

    /// Adds a state, and returns its value as a run begins. It stays as it is unless [`Self::update_state`] is called.
    pub fn state(&mut self, name: impl Into<String>, initial: Tensor) -> Result<ValueId, Error> {
        let name = name.into();
        if self.find_state(&name).is_some() {
            return Err(Error::Binding(format!("there already is a state {name:?}")));
        }
        if initial.data_type().is_object() {
            return Err(Error::Binding(format!("state {name:?} must hold numbers, but is {}", initial.info())));
        }
        let before = self.push(Value::Given(initial.info().clone()));
        self.state_positions.insert(name.clone(), self.states.len());
        self.states.push(State { name, initial: initial.into_shared(), before, after: before });
        Ok(before)
    }

    /// Makes `after` what the next run finds in the state that begins as `before`.
    pub fn update_state(&mut self, before: ValueId, after: ValueId) -> Result<(), Error> {
        let new = self.checked_info(after).map_err(Error::Binding)?.clone();
        let position = self.states.binary_search_by_key(&before, |state| state.before);
        let state =
            &mut self.states[position.map_err(|_| Error::Binding(format!("value {} is no state", before.0)))?];
        let old = state.initial.info();
        if old.data_type() != new.data_type() || !all_agree(&old.dims(), &new.dims()) {
            return Err(Error::Binding(format!("state {:?} is {old}, but is given {new}", state.name)));
        }
        state.after = after;
        Ok(())
    }

    /// Adds a layer that has one result, stored as its operands are.
    pub fn add(&mut self, layer: impl Into<Layer>, inputs: &[ValueId]) -> Result<ValueId, Error> {
        self.add_single(layer.into(), inputs, &[])
    }

    /// Adds a layer whose one result has its own encoding: another quantization or, for a conversion, another type.
    pub fn add_as(
        &mut self,
        layer: impl Into<Layer>,
        inputs: &[ValueId],
        encoding: impl Into<Encoding>,
    ) -> Result<ValueId, Error> {
        self.add_single(layer.into(), inputs, &[encoding.into()])
    }

    /// Adds a named layer with any number of results. `encodings` has one entry for each of them, or none.
    pub fn add_node(
        &mut self,
        name: impl Into<String>,
        layer: impl Into<Layer>,
        inputs: &[ValueId],
        encodings: &[Encoding],
    ) -> Result<Vec<ValueId>, Error> {
        let (name, mut layer) = (name.into(), layer.into());
        let inference =
            self.infer(&mut layer, inputs, encodings).map_err(|reason| self.refusal(&name, &layer, reason))?;
        Ok(self.push_node(name, layer, inputs, inference).to_vec())
    }

    /// [`Self::add_node`] with the name and the [operator](Node::operator) of another layer, which may be of any graph.
    pub fn add_node_like(
        &mut self,
        like: &Node,
        layer: impl Into<Layer>,
        inputs: &[ValueId],
        encodings: &[Encoding],
    ) -> Result<Vec<ValueId>, Error> {
        let results = self.add_node(&like.name, layer, inputs, encodings)?;
        self.set_operator_from(self.nodes.len() - 1, like.operator());
        Ok(results)
    }

    /// Sets the [operator](Node::operator) of the layers from a position on that have none yet.
    pub fn set_operator_from(&mut self, first: usize, operator: Option<&'static str>) {
        for node in self.nodes.iter_mut().skip(first) {
            node.operator = Operator(node.operator().or(operator));
        }
    }

    /// Adds an output. Any value can be one, also more than once.
    pub fn output(&mut self, name: impl Into<String>, value: ValueId) -> Result<(), Error> {
        self.checked_info(value).map_err(Error::Binding)?;
        self.outputs.push(Binding { name: name.into(), value });
        Ok(())
    }

    /// Has the output at a position give another value.
    pub fn replace_output(&mut self, position: usize, value: ValueId) -> Result<(), Error> {
        self.checked_info(value).map_err(Error::Binding)?;
        let output = self.outputs.get_mut(position);
        output.ok_or_else(|| Error::Binding(format!("there is no output {position}")))?.value = value;
        Ok(())
    }

    /// Takes back all that was added since [`Self::value_count`] was `count`. Outputs that were such values go too,
    /// and a state that became one stays as it is again.
    pub fn truncate(&mut self, mut count: usize) {
        if let Some(&Value::Result { node, .. }) = self.values.get(count) {
            count = self.nodes[node].outputs[0].0;
        }
        let gone = |value: &ValueId| value.0 >= count;
        self.values.truncate(count);
        self.dynamic_from = self.dynamic_from.filter(|&first| first < count);
        // A layer without results may stay, so this looks back as far as the last one that has any.
        let settled = self.nodes.iter().rposition(|node| node.outputs.first().is_some_and(|first| !gone(first)));
        let mut recent = self.nodes.split_off(settled.map_or(0, |position| position + 1));
        recent.retain(|node| !node.inputs.iter().chain(&node.outputs).any(gone));
        self.nodes.append(&mut recent);
        while self.inputs.pop_if(|input| gone(&input.value)).is_some() {}
        while let Some(state) = self.states.pop_if(|state| gone(&state.before)) {
            self.state_positions.remove(&state.name);
        }
        self.states.iter_mut().filter(|state| gone(&state.after)).for_each(|state| state.after = state.before);
        self.outputs.retain(|output| !gone(&output.value));
    }

    /// The inputs, in order.
    pub fn inputs(&self) -> &[Binding] {
        &self.inputs
    }

    /// The outputs, in order.
    pub fn outputs(&self) -> &[Binding] {
        &self.outputs
    }

    /// The states.
    pub fn states(&self) -> &[State] {
        &self.states
    }

    /// The state of a name.
    pub fn find_state(&self, name: &str) -> Option<&State> {
        self.state_positions.get(name).map(|&position| &self.states[position])
    }

    /// The layers, each after those whose results it reads.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = NodeView<'_>> + ExactSizeIterator {
        (0..self.nodes.len()).map(|index| self.node(index))
    }

    /// The layer at a position.
    #[inline]
    pub fn node(&self, index: usize) -> NodeView<'_> {
        NodeView { graph: self, node: &self.nodes[index], index }
    }

    /// All values, in the order in which they were added.
    pub fn values(&self) -> impl ExactSizeIterator<Item = ValueId> + use<> {
        (0..self.values.len()).map(ValueId)
    }

    /// The number of values.
    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    /// A value's shape and encoding.
    #[inline]
    pub fn info(&self, value: ValueId) -> &TensorInfo {
        match &self.values[value.0] {
            Value::Given(info) | Value::Result { info, .. } => info,
            Value::Constant(tensor) => tensor.info(),
        }
    }

    /// A value's contents, if it is a constant.
    #[inline]
    pub fn constant_value(&self, value: ValueId) -> Option<&Tensor> {
        match &self.values[value.0] {
            Value::Constant(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// The layer whose result a value is.
    pub fn producer(&self, value: ValueId) -> Option<NodeView<'_>> {
        match self.values[value.0] {
            Value::Result { node, .. } => Some(self.node(node)),
            _ => None,
        }
    }

    /// The values that outlive a run: the outputs, then what each state becomes.
    pub fn results(&self) -> impl Iterator<Item = ValueId> {
        self.outputs.iter().map(|output| output.value).chain(self.states.iter().map(|state| state.after))
    }

    /// For each value, how often it is an operand or one of [`Self::results`].
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.values.len()];
        for value in self.nodes.iter().flat_map(|node| node.inputs.iter().copied()).chain(self.results()) {
            counts[value.0] += 1;
        }
        counts
    }

    fn push(&mut self, value: Value) -> ValueId {
        self.values.push(value);
        ValueId(self.values.len() - 1)
    }

    /// An empty graph that can grow to the size of another without allocating.
    pub(crate) fn with_room_for(other: &Self) -> Self {
        Self {
            values: Vec::with_capacity(other.values.len()),
            nodes: Vec::with_capacity(other.nodes.len()),
            ..Self::default()
        }
    }

    /// Adds a layer with the name of another graph's, and with the encodings of its results.
    pub(crate) fn add_like(
        &mut self,
        like: NodeView<'_>,
        mut layer: Layer,
        inputs: &[ValueId],
    ) -> Result<(), RuleError> {
        let inference = match *like.outputs {
            [_] => self.infer(&mut layer, inputs, std::slice::from_ref(like.output(0).encoding()))?,
            _ => self.infer(&mut layer, inputs, &like.encodings())?,
        };
        self.push_node(like.name.clone(), layer, inputs, inference);
        self.set_operator_from(self.nodes.len() - 1, like.operator());
        Ok(())
    }

    fn push_node(&mut self, name: String, mut layer: Layer, inputs: &[ValueId], inference: Inference) -> &[ValueId] {
        let Inference { results, equal_sizes } = inference;
        let mut dynamic = inputs.iter().map(|&value| self.info(value)).chain(&results).any(|info| !info.is_fixed())
            || matches!(layer, Layer::ReadSizes(_))
            || layer.subgraphs().any(|graph| !graph.is_fixed());
        layer.for_each_size(|size| dynamic |= size.is_dynamic());
        self.note_dynamic(dynamic);
        let measures = dynamic && self.measures(&layer, inputs, &results);
        let node = self.nodes.len();
        let outputs = results.into_iter().map(|info| self.push(Value::Result { info, node })).collect();
        let operator = Operator::default();
        self.nodes.push(Node {
            name,
            layer,
            inputs: inputs.to_vec(),
            outputs,
            operator,
            dynamic,
            measures,
            equal_sizes,
        });
        &self.nodes[node].outputs
    }

    /// See [`NodeView::measures_dimensions`].
    fn measures(&self, layer: &Layer, inputs: &[ValueId], results: &[TensorInfo]) -> bool {
        if layer.subgraphs().next().is_none() {
            return matches!(layer, Layer::ReadSizes(_));
        }
        // A branch that is not taken may not suit the sizes, so each is planned only when it runs.
        if matches!(layer, Layer::If(_)) && layer.subgraphs().any(|branch| !branch.is_fixed()) {
            return true;
        }
        let mut given = BTreeSet::new();
        for &value in inputs {
            given.extend(self.info(value).dims().iter().filter_map(|&size| Dimensions::index_of(size)));
        }
        let is_new = |&size: &Size| Dimensions::index_of(size).is_some_and(|index| !given.contains(&index));
        results.iter().any(|result| result.dims().iter().any(is_new))
            || layer.subgraphs().flat_map(|graph| graph.nodes()).any(NodeView::measures_dimensions)
    }

    fn note_dynamic(&mut self, dynamic: bool) {
        self.dynamic_from = self.dynamic_from.or(dynamic.then_some(self.values.len()));
    }

    fn add_single(&mut self, mut layer: Layer, inputs: &[ValueId], encodings: &[Encoding]) -> Result<ValueId, Error> {
        let inference = self.infer(&mut layer, inputs, encodings).map_err(|reason| self.refusal("", &layer, reason))?;
        let count = inference.results.len();
        if count != 1 {
            return Err(self.refusal("", &layer, format!("it has {count} results; use `add_node`")));
        }
        Ok(self.push_node(String::new(), layer, inputs, inference)[0])
    }

    fn infer(&mut self, layer: &mut Layer, inputs: &[ValueId], encodings: &[Encoding]) -> Result<Inference, RuleError> {
        let dimensions = RefCell::new(std::mem::take(&mut self.dimensions));
        let infos: Result<Vec<_>, _> = inputs.iter().map(|&value| self.checked_info(value)).collect();
        let inference = infos.map_err(RuleError::from).and_then(|inputs| {
            let operands =
                Operands { inputs: &inputs, encodings, dimensions: &dimensions, equal_sizes: RefCell::default() };
            let results = layer.infer(&operands)?;
            Ok(Inference { results, equal_sizes: operands.equal_sizes.into_inner() })
        });
        self.dimensions = dimensions.into_inner();
        inference
    }

    fn refusal(&self, name: &str, layer: &Layer, error: impl Into<RuleError>) -> Error {
        let RuleError { reason, fault } = error.into();
        Error::Layer { index: self.nodes.len(), name: name.into(), kind: layer.kind(), reason, fault }
    }

    fn checked_info(&self, value: ValueId) -> Result<&TensorInfo, String> {
        if value.0 < self.values.len() { Ok(self.info(value)) } else { Err("a value is of another graph".into()) }
    }
}

/// Dynamic dimensions.
impl Graph {
    /// Declares a dimension whose size may change from run to run. The result stands for it in the shapes of this graph's
    /// inputs and in its descriptors. Arithmetic on it gives a [`Dim`], of which [`Self::size`] makes another size.
    ///
    /// ```
    /// use ulna_core::layers::Reshape;
    /// use ulna_core::{DataType, Graph, TensorInfo};
    ///
    /// let mut graph = Graph::new();
    /// let length = graph.dimension("length", 16);
    /// let tokens = graph.input("tokens", TensorInfo::sized([1.into(), length, 384.into()], DataType::F32)?);
    /// let heads = graph.size(length * 12)?;
    /// let split = graph.add(Reshape::sized(vec![heads, 32.into()]), &[tokens])?;
    /// assert_eq!(graph.describe(graph.info(split)), "float32[length*12,32]");
    /// # Ok::<(), ulna_core::Error>(())
    /// ```
    pub fn dimension(&mut self, name: impl Into<String>, default: usize) -> Size {
        self.dimensions.push(Dimension::Free { name: name.into(), default })
    }

    /// A number as a size for this graph's descriptors. Formulas with the same normal form give the same size.
    pub fn size(&mut self, dim: impl Into<Dim>) -> Result<Size, Error> {
        self.dimensions.size(dim).map_err(Error::Tensor)
    }

    /// The elements of a short integer tensor as sizes for later layers, whose shapes then depend on the data.
    pub fn read_sizes(&mut self, value: ValueId) -> Result<Vec<Size>, Error> {
        self.add(ReadSizes::new(), &[value])?;
        let Some(Node { layer: Layer::ReadSizes(added), .. }) = self.nodes.last() else {
            unreachable!("it was just added")
        };
        Ok(added.sizes.clone())
    }

    /// Whether no input and no layer has a dynamic dimension, here or in a graph that a layer holds.
    pub fn is_fixed(&self) -> bool {
        self.dynamic_from.is_none()
    }

    /// A size as text: its number, its name, a short formula, or else `?`.
    pub fn dimension_name(&self, size: Size) -> String {
        self.dimensions.name(size)
    }

    /// A tensor's type and shape as text, with its dynamic dimensions by name.
    pub fn describe(&self, info: &TensorInfo) -> String {
        let names: Vec<_> = info.dims().iter().map(|&size| self.dimension_name(size)).collect();
        format!("{}[{}]", info.data_type(), names.join(","))
    }
}

/// Changes that keep the graph valid only together. See [`Resolver`](crate::dynamic::Resolver).
impl Graph {
    /// `None` if the value's encoding does not allow the shape.
    pub(crate) fn set_shape(&mut self, value: ValueId, shape: Shape) -> Option<()> {
        let (Value::Given(info) | Value::Result { info, .. }) = &mut self.values[value.0] else { return None };
        info.set_shape(shape).ok()
    }

    pub(crate) fn set_constant(&mut self, value: ValueId, tensor: Tensor) {
        self.values[value.0] = Value::Constant(tensor.into_shared());
    }

    /// Overwrites the [sizes](crate::dynamic::sizes_of) in a layer's descriptor.
    pub(crate) fn set_sizes(&mut self, layer: usize, numbers: &[usize]) {
        let mut numbers = numbers.iter();
        self.nodes[layer].layer.for_each_size(|size| *size = (*numbers.next().expect("there is one for each")).into());
    }

    /// Whether a layer takes its operands, and gives the results that the graph has for it.
    pub(crate) fn follows_shape_rule(&mut self, layer: usize) -> bool {
        let node = self.node(layer);
        let (mut descriptor, inputs, encodings) = (node.layer().clone(), node.inputs.clone(), node.encodings());
        let results = self.infer(&mut descriptor, &inputs, &encodings);
        results.is_ok_and(|inferred| inferred.results.iter().eq(self.node(layer).output_infos()))
    }
}

/// The entries behind a graph's dynamic sizes.
pub fn dimensions_of(graph: &Graph) -> &Dimensions {
    &graph.dimensions
}

/// The same, to add to or, in an empty graph, to replace.
pub fn dimensions_mut(graph: &mut Graph) -> &mut Dimensions {
    &mut graph.dimensions
}

/// One line for each input, layer, state and output. Constants appear where they are used, after a `#`.
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let used = |&value: &ValueId| match self.constant_value(value) {
            Some(tensor) => format!("#{}", tensor.info()),
            None => format!("%{}", value.0),
        };
        let made = |&value: &ValueId| format!("%{}: {}", value.0, self.describe(self.info(value)));
        for input in &self.inputs {
            writeln!(f, "{} = input {:?}", made(&input.value), input.name)?;
        }
        for node in &self.nodes {
            let (outputs, inputs): (Vec<_>, Vec<_>) =
                (node.outputs.iter().map(made).collect(), node.inputs.iter().map(used).collect());
            writeln!(f, "{} = {}({})", outputs.join(", "), node.layer.kind(), inputs.join(", "))?;
        }
        for state in &self.states {
            writeln!(f, "state {:?}: {} becomes {}", state.name, used(&state.before), used(&state.after))?;
        }
        self.outputs.iter().try_for_each(|output| writeln!(f, "output {:?} = {}", output.name, used(&output.value)))
    }
}
