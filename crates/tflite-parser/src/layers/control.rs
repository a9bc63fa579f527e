//! Operators that call subgraphs, and resource variables.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use ulna_core::layers::{If, While};
use ulna_core::{Graph, TensorInfo, ValueId};

use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::operator::Op;
use crate::schema::Operator;

/// The most rounds of a loop that are unrolled.
const MAX_ROUNDS: usize = 2048;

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
        Value::Tensor(_) => Err("operand 0 is not the handle of a variable".into()),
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
fn truth(builder: &Builder<'_>, condition: &Value) -> Option<bool> {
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

pub fn repeat(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::options_as_while_options)?;
    let values = op.values()?;
    let condition = options.condition_subgraph();
    let body = options.body_subgraph();
    if let Some(results) = unroll(op.builder, condition, body, &values)? {
        return op.finish(results);
    }
    let subgraph = op.builder.model().subgraph(body)?;
    let passed_on = subgraph.inputs().into_iter().flatten().zip(subgraph.outputs().into_iter().flatten());
    let unchanged: Vec<_> = passed_on.map(|(input, output)| input == output).collect();
    let mut call = Call::new(op.builder, &values, |position| unchanged.get(position) == Some(&true));
    let [condition, body] = call.graphs(op.builder, [(condition, Gives::Condition), (body, Gives::NextOperands)])?;
    let operands = call.operands(op.builder)?;
    let results = op.add_node(While::new(condition, body), &operands, &[])?;
    let mut carried = call.assign_variables(op.builder, results)?.into_iter().map(Value::from);
    let results =
        call.arguments.into_iter().filter_map(|(value, fixed)| if fixed { Some(value) } else { carried.next() });
    op.finish(results.collect::<Vec<_>>())
}

/// The results of a loop whose condition is constant in every round. Of any other loop, nothing that was tried stays.
fn unroll(builder: &mut Builder<'_>, condition: u32, body: u32, arguments: &[Value]) -> Result<Option<Vec<Value>>> {
    let (before, mut values) = (builder.checkpoint()?, arguments.to_vec());
    for _ in 0..=MAX_ROUNDS {
        match builder.call(condition, &values)?.first().and_then(|condition| truth(builder, condition)) {
            Some(false) => return Ok(Some(values)),
            Some(true) if !builder.budget().is_crowded() => values = builder.call(body, &values)?,
            _ => break,
        }
    }
    builder.restore(before);
    Ok(None)
}

/// Which outputs a graph has that a layer holds.
#[derive(Clone, Copy, PartialEq)]
enum Gives {
    /// The subgraph's own.
    Condition,
    /// The subgraph's own, then the variables.
    Results,
    /// One for each operand of the layer.
    NextOperands,
}

/// What passes between a graph and those that one of its layers holds. They have no states, so the variables that
/// they use become further operands and results.
struct Call {
    /// Each with whether it is fixed: a handle or a constant, which the inner graph knows and need not be given.
    arguments: Vec<(Value, bool)>,
    variables: BTreeMap<String, TensorInfo>,
}

impl Call {
    fn new(outer: &Builder<'_>, arguments: &[Value], never_changes: impl Fn(usize) -> bool) -> Self {
        let is_fixed = |position, value: &Value| match *value {
            Value::Tensor(value) => never_changes(position) && outer.graph.constant_value(value).is_some(),
            Value::Handle(_) => true,
        };
        let arguments =
            arguments.iter().enumerate().map(|(position, value)| (value.clone(), is_fixed(position, value)));
        Self { arguments: arguments.collect(), variables: BTreeMap::new() }
    }

    /// A first translation shows which variables the subgraphs use. If there are any, a second passes them in.
    fn graphs(&mut self, outer: &Builder<'_>, subgraphs: [(u32, Gives); 2]) -> Result<[Arc<Graph>; 2]> {
        loop {
            let graphs = [self.graph(outer, subgraphs[0])?, self.graph(outer, subgraphs[1])?];
            if graphs.iter().all(|graph| graph.states().is_empty()) {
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
        let pass = |(value, fixed): &(Value, bool)| match *value {
            Value::Tensor(value) => match outer.graph.constant_value(value).filter(|_| *fixed) {
                Some(constant) => inner.graph.constant(constant.clone()).into(),
                None => inner.graph.input("", outer.graph.info(value).clone()).into(),
            },
            Value::Handle(_) => value.clone(),
        };
        let arguments: Vec<_> = self.arguments.iter().map(pass).collect();
        inner.assigned =
            self.variables.iter().map(|(name, info)| (name.clone(), inner.graph.input(name, info.clone()))).collect();
        let before = inner.assigned.clone();
        for (position, result) in inner.call(subgraph, &arguments)?.into_iter().enumerate() {
            if gives == Gives::NextOperands && self.arguments.get(position).is_some_and(|argument| argument.1) {
                require!(result == arguments[position], "the loop changes which variable operand {position} is");
            } else {
                inner.graph.output("", result.tensor()?)?;
            }
        }
        if gives == Gives::Condition {
            require!(inner.assigned == before, "the loop's condition assigns to a variable");
        } else {
            self.variables.keys().try_for_each(|name| inner.graph.output(name, inner.assigned[name]))?;
        }
        Ok(inner.graph)
    }

    fn operands(&self, outer: &mut Builder<'_>) -> Result<Vec<ValueId>> {
        let given = self.arguments.iter().filter(|argument| !argument.1).map(|argument| argument.0.tensor());
        given.chain(self.variables.iter().map(|(name, info)| outer.variable(name, info))).collect()
    }

    /// Takes the variables from the end of the layer's results, and gives the rest.
    fn assign_variables(&self, outer: &mut Builder<'_>, mut results: Vec<ValueId>) -> Result<Vec<ValueId>> {
        let values = results.split_off(results.len() - self.variables.len());
        self.variables.keys().zip(values).try_for_each(|(name, value)| outer.assign(name, value))?;
        Ok(results)
    }
}
