//! The walk that copies a graph and lets rules replace each layer as it arrives.
//!
//! Rules see the new graph, in which everything before their layer is already rewritten. They never edit it: they add
//! what is better and leave the old layers dead. So whether a value has other readers decides only whether a rule
//! pays, never whether it is right.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use ulna_core::dynamic::{dimensions_mut, dimensions_of};
use ulna_core::layers::Transpose;
use ulna_core::{
    Budget, Dim, Dims, Encoding, Error, Graph, Layer, Node, NodeView, Shape, Size, Tensor, TensorInfo, ValueId,
};

use super::assumptions::Assumptions;
use super::diagonals::KnownRows;
use super::{expansion, invariants, layout, only_if, subgraph_constants};

/// The values that take the place of a layer's results, or `None` if the rule does not apply.
pub(super) type Replacement = Option<Vec<ValueId>>;

pub(super) type Rule = fn(&mut Rewriter, &Node) -> Replacement;

/// What becomes of a branch, or of a loop's condition or body.
pub(super) type SubgraphPass<'a> = &'a dyn Fn(&Graph) -> Result<Graph, Error>;

/// One walk over a graph.
#[derive(Clone, Copy)]
pub(super) struct Pass<'a> {
    pub rules: &'static [Rule],
    /// Whether the rules may make [`Assumptions`].
    pub may_assume: bool,
    /// Whether they may rely on the equalities that earlier layers require.
    pub uses_equalities: bool,
    pub subgraphs: Option<SubgraphPass<'a>>,
    /// The positions, in order, of the composites that are replaced by their [`expansion`].
    pub expanded: &'a [usize],
}

impl Pass<'_> {
    /// A walk that assumes nothing, and leaves subgraphs as they are.
    pub fn of(rules: &'static [Rule]) -> Self {
        Self { rules, may_assume: false, uses_equalities: false, subgraphs: None, expanded: &[] }
    }
}

/// The result of a walk.
pub(crate) struct Rewritten {
    pub graph: Graph,
    /// For each layer but a last `AssumeSizes`, the position of the old layer for which it was added.
    pub origins: Vec<usize>,
    /// By the position of an old layer, why the pattern that ends there was not fused.
    pub missed_fusions: HashMap<usize, &'static str>,
}

/// How deep rules may call rules. It keeps the walk linear, whatever the graph.
const MAX_DEPTH: usize = 12;

/// What the old graph does with the results of the layer that is being copied.
#[derive(Clone, Copy, Default)]
pub(super) struct ResultUses {
    /// One of them is an output or the next value of a state.
    pub outlives_run: bool,
    /// One of them reaches a transpose, by way of layers that a transpose can pass.
    pub reaches_transpose: bool,
}

/// The new graph. Rules read it through `Deref`.
#[derive(Default)]
pub(super) struct Rewriter {
    graph: Graph,
    rules: &'static [Rule],
    depth: usize,
    /// For each value, whether it has several readers.
    shared: Vec<bool>,
    /// For each value, how many readers the results of the old graph have that it stands for.
    readers: Vec<usize>,
    /// The reshapes, transposes and dequantizations made so far, so that none is made twice.
    views: HashMap<View, ValueId>,
    /// Counts the constants that rules make.
    pub budget: Budget,
    pub assumptions: Assumptions,
    pub known_rows: KnownRows,
    pub result_uses: ResultUses,
    /// Whether a layer is being moved before a transpose. It must not be moved straight back.
    pub sinking: bool,
    /// See [`Self::on_failure`].
    failure: Cell<Option<&'static str>>,
}

/// An operand, a kind of layer, and its parameters.
type View = (ValueId, &'static str, Dims);

const WIDE_TWIN: &str = "f32";

impl Deref for Rewriter {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

impl Rewriter {
    pub fn constant(&mut self, tensor: Tensor) -> ValueId {
        self.graph.constant(tensor)
    }

    pub fn size(&mut self, number: Dim) -> Option<Size> {
        self.graph.size(number).ok()
    }

    /// The same for a number that may be negative.
    pub fn any_number(&mut self, number: Dim) -> Size {
        dimensions_mut(&mut self.graph).store(&number)
    }

    /// Adds a layer, with the name of `like` and the encodings of its results.
    pub fn add_like(&mut self, like: &Node, layer: impl Into<Layer>, inputs: &[ValueId]) -> Replacement {
        let encodings: Vec<_> = like.outputs.iter().map(|&value| self.info(value).encoding().clone()).collect();
        self.add_as(like, layer, inputs, &encodings)
    }

    /// The same with other encodings.
    pub fn add_as(
        &mut self,
        like: &Node,
        layer: impl Into<Layer>,
        inputs: &[ValueId],
        encodings: &[Encoding],
    ) -> Replacement {
        self.add_node(like, layer.into(), inputs, encodings).ok()
    }

    /// Adds a layer with the name of `like` and one result, stored as its operands are.
    pub fn add(&mut self, like: &Node, layer: impl Into<Layer>, inputs: &[ValueId]) -> Option<ValueId> {
        self.add_node(like, layer.into(), inputs, &[]).ok()?.pop()
    }

    /// Gives a node another layer, which no rule will see.
    pub fn replace_finally(&mut self, node: &Node, layer: Layer) -> Replacement {
        self.graph.add_node_like(node, layer, &node.inputs, &[]).ok()
    }

    /// The layer that makes a value, if nothing else reads that value.
    pub fn sole_producer(&self, value: ValueId) -> Option<NodeView<'_>> {
        if self.is_shared(value) { None } else { self.producer(value) }
    }

    /// Of a binary layer with a constant operand on either side: the other operand, and the constant.
    pub fn with_constant(&self, node: &Node) -> Option<(ValueId, &Tensor)> {
        (0..2).find_map(|side| Some((node.inputs[side], self.constant_value(node.inputs[1 - side])?)))
    }

    /// Notes what to tell the user if the rule gives up from here on. A fusion calls it before each group of checks, once
    /// it has found enough of its pattern to be meant.
    pub fn on_failure(&self, reason: &'static str) {
        // What a rule adds meets the rules too, but the user knows only the old graph's layers.
        if self.depth == 1 {
            self.failure.set(Some(reason));
        }
    }

    /// How often a value is read, if it stands for a layer's result in the old graph; else 0.
    pub fn readers(&self, value: ValueId) -> usize {
        self.readers.get(value.index()).copied().unwrap_or(0)
    }

    pub fn is_shared(&self, value: ValueId) -> bool {
        self.shared.get(value.index()) == Some(&true)
    }

    /// Whether a layer's first result is stored as its first operand is.
    pub fn keeps_encoding(&self, node: &Node) -> bool {
        self.info(node.inputs[0]).encoding() == self.info(node.outputs[0]).encoding()
    }

    /// Whether the graph already has this transpose of a value.
    pub fn has_transpose(&self, value: ValueId, transpose: &Transpose) -> bool {
        view(&transpose.clone().into(), &[value]).is_some_and(|view| self.views.contains_key(&view))
    }

    /// The results of a constant layer, unless it fails or they do not fit the budget.
    pub fn evaluate(&self, node: NodeView<'_>, operands: &[&Tensor]) -> Option<Vec<Tensor>> {
        only_if(ulna_cpu_ref::is_foldable(node))?;
        ulna_cpu_ref::reserve(node, &self.budget).ok()?;
        ulna_cpu_ref::evaluate(node, operands).ok()
    }

    /// The `f32` value that may be read in the place of an `f16` one.
    pub fn wide_twin(&self, narrow: ValueId) -> Option<ValueId> {
        self.views.get(&(narrow, WIDE_TWIN, Dims::default())).copied()
    }

    pub fn note_wide_twin(&mut self, narrow: ValueId, wide: ValueId) {
        self.views.insert((narrow, WIDE_TWIN, Dims::default()), wide);
    }

    /// The constant that a dequantization of a constant gives. It is worked out once.
    pub fn widened(&mut self, value: ValueId) -> Option<ValueId> {
        let key = (value, "Dequantize", Dims::default());
        if !self.views.contains_key(&key) {
            let node = self.graph.producer(value)?;
            let narrow = node.constant(0)?;
            let wide = self.evaluate(node, &[narrow])?.pop()?;
            narrow.release();
            self.views.insert(key, self.graph.constant(wide));
        }
        Some(self.views[&key])
    }

    fn add_node(
        &mut self,
        like: &Node,
        layer: Layer,
        inputs: &[ValueId],
        encodings: &[Encoding],
    ) -> Result<Vec<ValueId>, Error> {
        let view = view(&layer, inputs);
        if let Some(&twin) = view.and_then(|view| self.views.get(&view))
            && self.info(twin).encoding() == encodings.first().unwrap_or(self.info(inputs[0]).encoding())
        {
            self.share(twin);
            return Ok(vec![twin]);
        }
        let mut results = self.graph.add_node_like(like, layer, inputs, encodings)?;
        if !self.rules.is_empty() && self.depth < MAX_DEPTH {
            self.depth += 1;
            results = self.apply_rules().unwrap_or(results);
            self.depth -= 1;
        }
        self.views.extend(view.map(|view| (view, results[0])));
        Ok(results)
    }

    /// Offers the newest layer to each rule. A replacement counts only if its results stand for the layer's.
    fn apply_rules(&mut self) -> Replacement {
        let node = Node::clone(&*self.nodes().next_back()?);
        for rule in self.rules {
            let assumed = self.assumptions.count();
            if let Some(results) = rule(self, &node)
                && results.len() == node.outputs.len()
                && results.iter().zip(&node.outputs).all(|(&new, &old)| self.stands_for(self.info(new), self.info(old)))
            {
                if self.depth == 1 {
                    self.failure.set(None);
                }
                return Some(results);
            }
            self.assumptions.truncate(assumed);
        }
        None
    }

    fn stands_for(&self, new: &TensorInfo, old: &TensorInfo) -> bool {
        new.encoding() == old.encoding() && new.is_fixed() == old.is_fixed() && self.equal(&new.dims(), &old.dims())
    }

    /// Adds the layer that has the runtime check what the rules have assumed so far.
    fn state_assumptions(&mut self) -> Result<(), Error> {
        if let Some(layer) = self.assumptions.take_layer() {
            self.graph.add_node("", layer, &[], &[])?;
        }
        Ok(())
    }

    /// Notes that a value has several readers. Rules look through views, so the same goes for what it is a view of.
    fn share(&mut self, mut value: ValueId) {
        self.shared.resize(self.graph.value_count(), false);
        while !std::mem::replace(&mut self.shared[value.index()], true) {
            match self.producer(value) {
                Some(node) if matches!(node.layer(), Layer::Transpose(_) | Layer::Reshape(_)) => value = node.inputs[0],
                _ => break,
            }
        }
    }

    /// The new value for one of the old graph. Constants are copied when they are first read.
    fn copy_of(&mut self, old: &Graph, copies: &mut [Option<ValueId>], value: ValueId) -> ValueId {
        *copies[value.index()].get_or_insert_with(|| {
            self.constant(old.constant_value(value).expect("all other values are made before they are read").clone())
        })
    }
}

/// Whether a layer must stay, given [`live_use_counts`].
pub(super) fn is_live(node: NodeView<'_>, uses: &[usize]) -> bool {
    node.measures_dimensions()
        || matches!(node.layer(), Layer::AssumeSizes(_))
        || node.outputs.iter().any(|value| uses[value.index()] > 0)
}

fn view(layer: &Layer, inputs: &[ValueId]) -> Option<View> {
    let parameters = match layer {
        Layer::Reshape(reshape) => Dims::new(&reshape.shape),
        Layer::Transpose(transpose) => Shape::new(&transpose.sources).map(Dims::from),
        _ => return None,
    };
    Some((inputs[0], layer.kind(), parameters.ok()?))
}

/// Like [`Graph::use_counts`], but without the layers on which no result depends.
pub(super) fn live_use_counts(graph: &Graph) -> Vec<usize> {
    let mut uses = vec![0; graph.value_count()];
    graph.results().for_each(|value| uses[value.index()] += 1);
    for node in graph.nodes().rev() {
        if is_live(node, &uses) {
            node.inputs.iter().for_each(|value| uses[value.index()] += 1);
        }
    }
    uses
}

/// Copies the live layers of a graph through the rules of a pass.
pub(super) fn rewrite(old: &Graph, pass: Pass<'_>, budget: &Budget) -> Result<Rewritten, Error> {
    let uses = live_use_counts(old);
    let reaches_transpose = layout::values_that_reach_a_transpose(old);
    let mut outlives_run = vec![false; uses.len()];
    old.results().for_each(|value| outlives_run[value.index()] = true);

    let assumptions = Assumptions::new(pass.may_assume);
    let mut new = Rewriter { rules: pass.rules, assumptions, budget: budget.clone(), ..Rewriter::default() };
    *dimensions_mut(&mut new.graph) = dimensions_of(old).clone();
    let mut copies = vec![None; uses.len()];
    for input in old.inputs() {
        copies[input.value.index()] = Some(new.graph.input(&input.name, old.info(input.value).clone()));
    }
    for state in old.states() {
        copies[state.before.index()] = Some(new.graph.state(&state.name, state.initial.clone())?);
    }
    let mut missed_fusions = HashMap::new();
    let mut origins = Vec::with_capacity(old.nodes().len());
    for node in old.nodes().filter(|&node| is_live(node, &uses)) {
        new.result_uses = ResultUses {
            outlives_run: node.outputs.iter().any(|value| outlives_run[value.index()]),
            reaches_transpose: node.outputs.iter().any(|value| reaches_transpose[value.index()]),
        };
        let mut inputs: Vec<_> = node.inputs.iter().map(|&value| new.copy_of(old, &mut copies, value)).collect();
        let mut layer = node.layer().clone();
        let mut lost_results = Vec::new();
        if let Some(subgraph_pass) = pass.subgraphs {
            lost_results = subgraph_constants::move_constants_inside(&new, &mut layer, &mut inputs)?;
            rewrite_subgraphs(&mut layer, subgraph_pass)?;
            // No rule could do this: a loop that measures dimensions stays in the graph once it is added.
            if let Layer::While(layer) = &mut layer {
                invariants::hoist(&mut new, layer, &mut inputs)?;
            }
        }
        // The layers so far will have run before any later one is planned.
        if node.measures_dimensions() {
            new.state_assumptions()?;
        }
        if pass.uses_equalities {
            new.assumptions.required.extend(node.equal_sizes());
        }
        let mut results = if pass.expanded.binary_search(&node.index()).is_ok()
            && let Some(results) = expansion::expand(&mut new, node, &inputs)
        {
            results
        } else {
            let has_same_results = lost_results.is_empty() && inputs.len() == node.inputs.len();
            let encodings = if has_same_results { node.encodings() } else { Vec::new() };
            new.add_node(&node, layer, &inputs, &encodings)?
        };
        for (position, value) in lost_results {
            results.insert(position, value);
        }
        origins.resize(new.nodes().len(), node.index());
        if let Some(reason) = new.failure.take() {
            missed_fusions.insert(node.index(), reason);
        }
        new.readers.resize(new.value_count(), 0);
        for (value, result) in node.outputs.iter().zip(results) {
            copies[value.index()] = Some(result);
            new.readers[result.index()] += uses[value.index()];
            if uses[value.index()] > 1 {
                new.share(result);
            }
        }
    }
    new.state_assumptions()?;
    for output in old.outputs() {
        let value = new.copy_of(old, &mut copies, output.value);
        new.graph.output(&output.name, value)?;
    }
    for state in old.states() {
        let [before, after] = [state.before, state.after].map(|value| new.copy_of(old, &mut copies, value));
        new.graph.update_state(before, after)?;
    }
    if let Some(layer) = new.assumptions.lost_checks(&new.graph) {
        new.graph.add_node("", layer, &[], &[])?;
    }
    Ok(Rewritten { graph: new.graph, origins, missed_fusions })
}

fn rewrite_subgraphs(layer: &mut Layer, pass: SubgraphPass<'_>) -> Result<(), Error> {
    let graphs = match layer {
        Layer::If(layer) => [&mut layer.then_branch, &mut layer.else_branch],
        Layer::While(layer) => [&mut layer.condition, &mut layer.body],
        _ => return Ok(()),
    };
    for graph in graphs {
        *graph = Arc::new(pass(graph)?);
    }
    Ok(())
}
