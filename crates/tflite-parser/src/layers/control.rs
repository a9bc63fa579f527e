//! Operators that call subgraphs, and resource variables.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use ulna_core::layers::If;
use ulna_core::{Graph, TensorInfo, ValueId};
use ulna_import::{Arguments, ChangingAxes, DerivedConstant, Result};

use crate::builder::{Builder, Value};
use crate::operator::Op;
use crate::schema::Operator;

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

pub fn handle(op: &mut Op<'_, '_>) -> Result<Rc<str>> {
    match op.value(0)? {
        Value::Handle(name) => Ok(name),
        _ => Err("operand 0 is not the handle of a variable or a table".into()),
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
    let branches = [options.then_subgraph(), options.else_subgraph()].map(|subgraph| (subgraph, Role::Branch));
    let [then, otherwise] = call.graphs(op.builder, branches)?;
    let operands = [vec![condition.tensor()?], call.operands(op.builder)?].concat();
    let results = op.add_node(If::new(then, otherwise), &operands, &[])?;
    let results = call.assign_variables(op.builder, results)?;
    op.finish(results)
}

/// What a subgraph is to the layer that holds it. That decides its outputs.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It gives one bool.
    Condition,
    /// It gives its own outputs, then the variables.
    Branch,
    /// It gives the next value of each operand.
    Body,
}

struct Argument {
    value: Value,
    /// A variable's handle is no operand of the layer, and neither is a constant that the subgraphs get a copy of.
    is_operand: bool,
}

/// What passes between a graph and the subgraphs of one of its layers. Subgraphs have no states, so the variables that
/// they use become further operands and results.
pub struct Call {
    arguments: Vec<Argument>,
    variables: BTreeMap<String, TensorInfo>,
    pub changing: ChangingAxes,
}

impl Call {
    pub fn new(outer: &Builder<'_>, values: &[Value], never_changes: impl Fn(usize) -> bool) -> Self {
        let mut arguments = Vec::new();
        for (position, value) in values.iter().enumerate() {
            let is_operand = match *value {
                Value::Tensor(value) => !never_changes(position) || DerivedConstant::of(&outer.graph, value).is_none(),
                Value::Slice { .. } => true,
                Value::Handle(_) => false,
            };
            arguments.push(Argument { value: value.clone(), is_operand });
        }
        Self { arguments, variables: BTreeMap::new(), changing: ChangingAxes::default() }
    }

    /// Translates the subgraphs, and again for as long as that shows variables to pass in or sizes that a round changes.
    pub fn graphs(&mut self, outer: &Builder<'_>, subgraphs: [(u32, Role); 2]) -> Result<[Arc<Graph>; 2]> {
        loop {
            let graphs = [self.graph(outer, subgraphs[0])?, self.graph(outer, subgraphs[1])?];
            let mut is_done = true;
            if let (_, Role::Body) = subgraphs[1] {
                let body = &graphs[1];
                for (operand, (input, output)) in body.inputs().iter().zip(body.outputs()).enumerate() {
                    if self.changing.compare(operand, body.info(input.value).dims(), body.info(output.value).dims())? {
                        is_done = false;
                    }
                }
            }
            for state in graphs.iter().flat_map(Graph::states) {
                let current = outer.assigned.get(&state.name).map(|&value| outer.graph.info(value));
                self.variables.insert(state.name.clone(), current.unwrap_or(state.initial.info()).clone());
                is_done = false;
            }
            if is_done {
                return Ok(graphs.map(Arc::new));
            }
        }
    }

    fn graph(&self, outer: &Builder<'_>, (subgraph, role): (u32, Role)) -> Result<Graph> {
        outer.budget().references(self.arguments.len())?;
        outer.budget().text(self.variables.keys().map(String::len).sum())?;
        let mut inner = outer.sibling();
        let mut inputs = Arguments::default();
        let mut values = Vec::new();
        for argument in &self.arguments {
            if let Value::Handle(_) = argument.value {
                values.push(argument.value.clone());
                continue;
            }
            let value = argument.value.tensor()?;
            values.push(Value::from(match DerivedConstant::of(&outer.graph, value) {
                Some(constant) if !argument.is_operand => constant.copy_to(&mut inner)?,
                _ => inputs.add_input(&outer.graph, outer.graph.info(value), &mut inner, &self.changing)?,
            }));
        }
        for (name, info) in &self.variables {
            let value = inputs.add_input(&outer.graph, info, &mut inner, &self.changing)?;
            inner.assigned.insert(name.clone(), value);
        }

        let assigned_before = inner.assigned.clone();
        let results = inner.call(subgraph, &values).map_err(|reason| inputs.outer_reason(&outer.graph, reason))?;
        for (position, result) in results.into_iter().enumerate() {
            if role == Role::Body && self.arguments.get(position).is_some_and(|argument| !argument.is_operand) {
                supported_if!(result == values[position], "the loop changes which variable operand {position} is");
            } else {
                inner.graph.output("", result.tensor()?)?;
            }
        }
        if role == Role::Condition {
            supported_if!(inner.assigned == assigned_before, "the loop's condition assigns to a variable");
        } else {
            for name in self.variables.keys() {
                let value = inner.assigned[name];
                inner.graph.output(name, value)?;
            }
        }
        Ok(inner.into_graph())
    }

    pub fn operands(&self, outer: &mut Builder<'_>) -> Result<Vec<ValueId>> {
        let mut operands = Vec::new();
        for argument in self.arguments.iter().filter(|argument| argument.is_operand) {
            operands.push(argument.value.tensor()?);
        }
        for (name, info) in &self.variables {
            operands.push(outer.variable(name, info)?);
        }
        Ok(operands)
    }

    /// Takes the variables from the end of the layer's results, and gives the rest.
    pub fn assign_variables(&self, outer: &mut Builder<'_>, mut results: Vec<ValueId>) -> Result<Vec<ValueId>> {
        let values = results.split_off(results.len() - self.variables.len());
        self.variables.keys().zip(values).try_for_each(|(name, value)| outer.assign(name, value))?;
        Ok(results)
    }

    /// The results of a WHILE: the loop-carried values, with the arguments that are no operands between them.
    pub fn loop_results(self, carried: Vec<ValueId>) -> Vec<Value> {
        let mut carried = carried.into_iter();
        let mut results = Vec::new();
        for argument in self.arguments {
            if argument.is_operand {
                results.extend(carried.next().map(Value::from));
            } else {
                results.push(argument.value);
            }
        }
        results
    }
}
