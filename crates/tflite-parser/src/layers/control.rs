//! Operators that call subgraphs, and resource variables.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use ulna_core::layers::If;
use ulna_core::{Graph, Layer, NodeView, Size, Tensor, TensorInfo, ValueId};

use crate::builder::{Builder, Value};
use crate::operator::Op;
use crate::schema::Operator;
use ulna_import::Result;

/// The most layers between a constant and the weights that are made of it.
const LONGEST_RECIPE: usize = 4;

pub fn composite(op: &mut Op<'_, '_>) -> Result<()> {
    let subgraph = op.options(Operator::more_options_as_composite_options)?.decomposition_subgraph();
    let arguments = op.values()?;
    let results = op.builder.call(subgraph, &arguments)?;
    op.finish(results)
}

pub fn variable_handle(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::options_as_variable_options)?;
    let parts: Vec<_> =
        [options.container(), options.name()].into_iter().flatten().filter(|part| !part.is_empty()).collect();
    op.builder.budget().text(parts.iter().map(|part| part.len()).sum())?;
    op.finish([Value::Handle(parts.join("/").into())])
}

fn handle(op: &mut Op<'_, '_>) -> Result<Rc<str>> {
    match op.value(0)? {
        Value::Handle(name) => Ok(name),
        _ => Err("operand 0 is not the handle of a variable".into()),
    }
}

pub fn read_variable(op: &mut Op<'_, '_>) -> Result<()> {
    let (name, info) = (handle(op)?, op.declared_info(0)?);
    let value = op.builder.variable(&name, &info)?;
    op.emit_stored(value)
}

pub fn assign_variable(op: &mut Op<'_, '_>) -> Result<()> {
    let (name, value) = (handle(op)?, op.input(1)?);
    op.builder.assign(&name, value)
}

/// The value of a condition, if it is known before the model runs.
pub fn truth(builder: &Builder<'_>, condition: &Value) -> Option<bool> {
    match builder.graph.constant_value(condition.tensor().ok()?)?.bytes() {
        &[flag] => Some(flag != 0),
        _ => None,
    }
}

pub fn branch(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::options_as_if_options)?;
    let condition = op.value(0)?;
    let values = op.values()?;
    if let Some(truth) = truth(op.builder, &condition) {
        let results =
            op.builder.call(if truth { options.then_subgraph() } else { options.else_subgraph() }, &values[1..])?;
        return op.finish(results);
    }
    let mut call = Call::new(op.builder, &values[1..], |_| true);
    let [then, otherwise] = call
        .graphs(op.builder, [(options.then_subgraph(), Gives::Results), (options.else_subgraph(), Gives::Results)])?;
    let operands = [vec![condition.tensor()?], call.operands(op.builder)?].concat();
    let results = op.add_node(If::new(then, otherwise), &operands, &[])?;
    let results = call.assign_variables(op.builder, results)?;
    op.finish(results)
}

/// Which outputs a graph has that a layer holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Gives {
    /// The subgraph's own.
    Condition,
    /// The subgraph's own, then the variables.
    Results,
    /// One for each operand of the layer.
    NextOperands,
}

/// What passes between a graph and those that one of its layers holds. They have no states, so the variables that
/// they use become further operands and results.
pub struct Call {
    /// Each with whether it is fixed: a handle, or a constant or what is made of one. The inner graph has its own.
    arguments: Vec<(Value, bool)>,
    variables: BTreeMap<String, TensorInfo>,
    /// The operands and axes whose sizes a loop changes.
    changing: BTreeSet<[usize; 2]>,
}

impl Call {
    pub fn new(outer: &Builder<'_>, arguments: &[Value], never_changes: impl Fn(usize) -> bool) -> Self {
        let is_fixed = |position, value: &Value| match *value {
            Value::Tensor(value) => never_changes(position) && Recipe::of(&outer.graph, value).is_some(),
            Value::Slice { .. } => false,
            Value::Handle(_) => true,
        };
        let arguments =
            arguments.iter().enumerate().map(|(position, value)| (value.clone(), is_fixed(position, value)));
        Self { arguments: arguments.collect(), variables: BTreeMap::new(), changing: BTreeSet::new() }
    }

    /// A first translation shows which variables the subgraphs use. If there are any, a second passes them in. Sizes
    /// that a loop turns out to change become dynamic in the same way.
    pub fn graphs(&mut self, outer: &Builder<'_>, subgraphs: [(u32, Gives); 2]) -> Result<[Arc<Graph>; 2]> {
        loop {
            let graphs = [self.graph(outer, subgraphs[0])?, self.graph(outer, subgraphs[1])?];
            let known = self.changing.len();
            if subgraphs[1].1 == Gives::NextOperands {
                self.changing.extend(changed_sizes(&graphs[1]));
            }
            if graphs.iter().all(|graph| graph.states().is_empty()) && self.changing.len() == known {
                return Ok(graphs.map(Arc::new));
            }
            for state in graphs.iter().flat_map(Graph::states) {
                let current = outer.assigned.get(&state.name).map(|&value| outer.graph.info(value));
                self.variables.insert(state.name.clone(), current.unwrap_or(state.initial.info()).clone());
            }
        }
    }

    fn graph(&self, outer: &Builder<'_>, (subgraph, gives): (u32, Gives)) -> Result<Graph> {
        outer.budget().values(self.arguments.len() + self.variables.len())?;
        outer.budget().text(self.variables.keys().map(String::len).sum())?;
        let mut inner = outer.sibling();
        let mut dimensions = HashMap::new();
        let mut add_input = |inner: &mut Builder<'_>, name: &str, info: &TensorInfo| -> Result<ValueId> {
            let operand = inner.graph.inputs().len();
            let size = |(axis, &size): (usize, &Size)| match self.changing.contains(&[operand, axis]) {
                true => inner.inner_dimension(&outer.graph, None),
                false if size.is_dynamic() => {
                    *dimensions.entry(size).or_insert_with(|| inner.inner_dimension(&outer.graph, Some(size)))
                }
                false => size,
            };
            let dims: Vec<_> = info.dims().iter().enumerate().map(size).collect();
            Ok(inner.graph.input(name, info.with_dims(dims)?))
        };
        let pass = |(value, fixed): &(Value, bool)| -> Result<Value> {
            if let Value::Handle(_) = value {
                return Ok(value.clone());
            }
            let value = value.tensor()?;
            let recipe = if *fixed { Recipe::of(&outer.graph, value) } else { None };
            Ok(match recipe {
                Some(recipe) => recipe.add_to(&mut inner)?.into(),
                None => add_input(&mut inner, "", outer.graph.info(value))?.into(),
            })
        };
        let arguments = self.arguments.iter().map(pass).collect::<Result<Vec<_>>>()?;
        for (name, info) in &self.variables {
            let value = add_input(&mut inner, name, info)?;
            inner.assigned.insert(name.clone(), value);
        }
        let before = inner.assigned.clone();
        for (position, result) in inner.call(subgraph, &arguments)?.into_iter().enumerate() {
            if gives == Gives::NextOperands && self.arguments.get(position).is_some_and(|argument| argument.1) {
                supported_if!(result == arguments[position], "the loop changes which variable operand {position} is");
            } else {
                inner.graph.output("", result.tensor()?)?;
            }
        }
        if gives == Gives::Condition {
            supported_if!(inner.assigned == before, "the loop's condition assigns to a variable");
        } else {
            for name in self.variables.keys() {
                let value = inner.assigned[name];
                inner.graph.output(name, value)?;
            }
        }
        Ok(inner.into_graph())
    }

    pub fn operands(&self, outer: &mut Builder<'_>) -> Result<Vec<ValueId>> {
        let given = self.arguments.iter().filter(|argument| !argument.1).map(|argument| argument.0.tensor());
        given.chain(self.variables.iter().map(|(name, info)| outer.variable(name, info))).collect()
    }

    /// Takes the variables from the end of the layer's results, and gives the rest.
    pub fn assign_variables(&self, outer: &mut Builder<'_>, mut results: Vec<ValueId>) -> Result<Vec<ValueId>> {
        let values = results.split_off(results.len() - self.variables.len());
        self.variables.keys().zip(values).try_for_each(|(name, value)| outer.assign(name, value))?;
        Ok(results)
    }

    /// All results of a loop: those that it carries, with the fixed arguments between them.
    pub fn with_fixed(self, carried: Vec<ValueId>) -> Vec<Value> {
        let mut carried = carried.into_iter().map(Value::from);
        self.arguments
            .into_iter()
            .filter_map(|(value, fixed)| if fixed { Some(value) } else { carried.next() })
            .collect()
    }
}

/// The inputs and axes of a loop's body whose sizes are not those of its outputs.
pub fn changed_sizes(body: &Graph) -> impl Iterator<Item = [usize; 2]> {
    body.inputs().iter().zip(body.outputs()).enumerate().flat_map(|(operand, (input, output))| {
        let [before, after] = [input, output].map(|binding| body.info(binding.value).dims());
        (0..before.rank().min(after.rank()))
            .filter(move |&axis| before[axis] != after[axis])
            .map(move |axis| [operand, axis])
    })
}

/// A constant, and the layers that dequantize or rearrange it. Passes fold those, but only within one graph.
struct Recipe<'a> {
    constant: &'a Tensor,
    /// The last comes first.
    layers: Vec<NodeView<'a>>,
}

impl<'a> Recipe<'a> {
    fn of(graph: &'a Graph, mut value: ValueId) -> Option<Self> {
        let mut layers = Vec::new();
        while let Some(node) = graph.producer(value) {
            let is_step = node.inputs.len() == 1 && node.outputs.len() == 1 && layers.len() < LONGEST_RECIPE;
            if !is_step
                || !node.is_fixed()
                || matches!(node.layer(), Layer::If(_) | Layer::StandIn(_) | Layer::While(_))
            {
                return None;
            }
            layers.push(node);
            value = node.inputs[0];
        }
        Some(Self { constant: graph.constant_value(value)?, layers })
    }

    fn add_to(self, builder: &mut Builder<'_>) -> Result<ValueId> {
        builder.budget().layers(self.layers.len())?;
        let constant = builder.graph.constant(self.constant.clone());
        self.layers.into_iter().rev().try_fold(constant, |value, node| {
            Ok(builder.add(&node.name, node.layer().clone(), &[value], &node.encodings())?[0])
        })
    }
}
