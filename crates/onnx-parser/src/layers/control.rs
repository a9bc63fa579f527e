//! Branches and loops.

use ulna_core::DataType;
use ulna_core::layers::If;
use ulna_import::Result;

use crate::builder::Builder;
use crate::loops::{Loop, Outcome, Subgraph};
use crate::operator::Op;
use crate::schema::Graph;
use crate::scope::{Item, Scope};
use crate::value::{Value, resolve, stack};

/// The values around an operator that its subgraphs read.
fn captured<'b>(op: &Op<'b>) -> Vec<Value<'b>> {
    op.captured.iter().flat_map(|(_, item)| item.values()).copied().collect()
}

/// Adds the layers of a subgraph to a graph in which `shared` stand for the [`captured`] values.
fn call<'i>(
    op: &Op<'i>,
    graph: &'i Graph,
    builder: &'i Builder<'i>,
    shared: &[Value<'i>],
    arguments: Vec<Item<'i>>,
) -> Result<Vec<Item<'i>>> {
    let (mut scope, mut shared) = (Scope::new(builder, op.context.deeper()), shared.iter().copied());
    builder.budget.references(op.captured.len() + shared.len())?;
    scope.bind(op.captured.iter().map(|(name, item)| (name.clone(), item.with_values(&mut shared))));
    scope.call(graph, arguments)
}

fn tensors<'b>(items: &[Item<'b>]) -> Result<Vec<Value<'b>>> {
    items.iter().map(Item::tensor).collect()
}

pub fn branch<'b>(op: &Op<'b>) -> Result<Vec<Item<'b>>> {
    let (condition, graphs) = (op.input(0)?.scalar()?, [op.graph("then_branch")?, op.graph("else_branch")?]);
    let inline = |graph| call(op, graph, op.builder, &captured(op), Vec::new());
    if let Some(flag) = condition.as_float() {
        return inline(graphs[usize::from(flag == 0.0)]);
    }
    if is_guarded_squeeze(graphs)
        && let Some([flag]) = op.builder.with(|importer| importer.known(condition.id)).as_deref()
    {
        op.builder.assume_equal(&[[flag.clone(), 1.into()]])?;
        return inline(graphs[0]);
    }
    match add_if(op, condition, graphs) {
        Ok(results) => Ok(results.into_iter().map(Item::from).collect()),
        Err(reason) if reason.is_limit() => Err(reason),
        // A condition that follows from dimensions is a constant once they are fixed. The other branch then need not fit.
        Err(reason) => match condition.integer("") {
            Err(unfixed) if !unfixed.is_not_constant() => Err(unfixed.within(reason.message)),
            _ => Err(reason),
        },
    }
}

fn add_if<'b>(op: &Op<'b>, condition: Value<'b>, graphs: [&'b Graph; 2]) -> Result<Vec<Value<'b>>> {
    let (then, operands) = translate_branch(op, graphs[0])?;
    let (otherwise, _) = translate_branch(op, graphs[1])?;
    op.builder.add(If::new(then.into(), otherwise.into()), &[vec![condition], operands].concat(), &[])
}

/// A branch and its operands. Both branches of an If have the same.
fn translate_branch<'b>(op: &Op<'b>, graph: &'b Graph) -> Result<(ulna_core::Graph, Vec<Value<'b>>)> {
    let inner = op.builder.inner();
    let mut subgraph = Subgraph::new(&inner);
    let shared = captured(op).into_iter().map(|value| subgraph.share(value)).collect::<Result<Vec<_>>>()?;
    let results = call(op, graph, &inner, &shared, Vec::new())
        .map_err(|reason| subgraph.arguments.outer_reason(&op.builder.graph(), reason))?;
    for result in tensors(&results)? {
        inner.output("", result)?;
    }
    Ok((inner.finish(), subgraph.operands))
}

/// PyTorch writes `squeeze` of a dynamic axis as a choice between two ranks. A dynamic graph has room for one, and
/// the squeezed one is what the model's author has as a rule meant.
fn is_guarded_squeeze(graphs: [&Graph; 2]) -> bool {
    let squeezed = operand_of_only(graphs[0], "Squeeze");
    squeezed.is_some() && squeezed == operand_of_only(graphs[1], "Identity")
}

/// The first operand of an operator, if a graph has only that operator and constants.
fn operand_of_only<'a>(graph: &'a Graph, operator: &str) -> Option<&'a [u8]> {
    let nodes: Vec<_> = graph.nodes.iter().filter(|node| node.operator != "Constant").collect();
    match nodes[..] {
        [only] if only.operator == operator => Some(only.inputs.first()?),
        _ => None,
    }
}

pub fn repeat<'b>(op: &Op<'b>) -> Result<Vec<Item<'b>>> {
    let body = op.graph("body")?;
    let count = op.optional(0)?.map(Value::scalar).transpose()?;
    let condition = op.optional(1)?.map(Value::scalar).transpose()?.and_then(unless_true);
    let first = (2..op.input_count()).map(|position| op.item(position).cloned()).collect::<Result<Vec<_>>>()?;
    let Ok(carried) = tensors(&first) else { return unroll(op, body, count, condition, first) };
    let is_endless = count.is_none() && condition.is_none();
    let count = count.map_or_else(|| op.builder.number(i64::MAX, DataType::I64), Ok)?;
    let results = Loop { count, condition, carried, shared: captured(op) }.add(|round| {
        let carried = round.carried.iter().map(|&value| value.into()).collect();
        let (condition, carried, scanned) = call_round(op, body, round.index, &round.shared, carried)?;
        supported_if!(condition.is_some() || !is_endless, "it never ends");
        Ok(Outcome { condition, carried: tensors(&carried)?, scanned })
    })?;
    Ok(results.into_iter().map(Item::from).collect())
}

fn unless_true(condition: Value<'_>) -> Option<Value<'_>> {
    (condition.as_float() != Some(1.0)).then_some(condition)
}

/// One round of a Loop: whether another may follow, what it carries on, and what it adds to the results.
fn call_round<'i>(
    op: &Op<'i>,
    body: &'i Graph,
    index: Value<'i>,
    shared: &[Value<'i>],
    carried: Vec<Item<'i>>,
) -> Result<(Option<Value<'i>>, Vec<Item<'i>>, Vec<Value<'i>>)> {
    let (count, goes_on) = (carried.len(), index.builder.number(1, DataType::Bool)?);
    let results = call(op, body, index.builder, shared, [vec![index.into(), goes_on.into()], carried].concat())?;
    require!(results.len() > count, "its body gives too few values");
    Ok((unless_true(results[0].tensor()?.scalar()?), results[1..=count].to_vec(), tensors(&results[count + 1..])?))
}

/// A sequence has a length of its own in each round.
fn unroll<'b>(
    op: &Op<'b>,
    body: &'b Graph,
    count: Option<Value<'b>>,
    mut condition: Option<Value<'b>>,
    mut carried: Vec<Item<'b>>,
) -> Result<Vec<Item<'b>>> {
    const WHAT: &str = "the end of a loop that carries a sequence";
    let mut rounds = Vec::new();
    for index in 0..count.map_or(Ok(i64::MAX), |count| count.integer(WHAT))? {
        if condition.map_or(Ok(1), |flag| flag.cast(DataType::I64)?.integer(WHAT))? == 0 {
            break;
        }
        let scanned;
        (condition, carried, scanned) =
            call_round(op, body, op.builder.number(index, DataType::I64)?, &captured(op), carried)?;
        rounds.push(scanned);
    }
    let stacked = |at: usize| stack(&Vec::from_iter(rounds.iter().map(|scanned| scanned[at])), 0).map(Item::from);
    carried.into_iter().map(Ok).chain((0..rounds.first().map_or(0, Vec::len)).map(stacked)).collect()
}

pub fn scan<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    supported_if!(op.since(9), "it is supported from opset 9");
    let (body, mut carried) = (op.graph("body")?, op.inputs_from(0)?);
    let inputs = op.count("num_scan_inputs", None)?;
    op.ignore(&["scan_output_axes", "scan_output_directions"]);
    let states = carried.len().checked_sub(inputs).ok_or("it has too few operands")?;
    let mut sequences = carried.split_off(states);
    for (at, x) in sequences.iter_mut().enumerate() {
        *x = x.move_axis(x.axis(listed(op, "scan_input_axes", at)?)?, 0)?;
        if listed(op, "scan_input_directions", at)? != 0 {
            *x = x.reverse(0)?;
        }
    }
    let rounds = sequences[0].size(0)?;
    let mut shared = sequences.iter().map(|x| x.split_axis(0, vec![rounds.clone()])).collect::<Result<Vec<_>>>()?;
    shared.extend(captured(op));
    let mut results = Loop::counted(rounds, carried, shared, op.builder)?.add(|round| {
        let (sequences, captured) = round.shared.split_at(inputs);
        let mut arguments: Vec<_> = round.carried.iter().copied().map(Item::from).collect();
        for sequence in sequences {
            arguments.push(sequence.gather(0, round.index)?.into());
        }
        let results = call(op, body, round.index.builder, captured, arguments)?;
        let (carried, scanned) = results.split_at_checked(states).ok_or("its body gives too few values")?;
        Ok(Outcome { condition: None, carried: tensors(carried)?, scanned: tensors(scanned)? })
    })?;
    for (at, x) in results[states..].iter_mut().enumerate() {
        let axis = resolve(listed(op, "scan_output_axes", at)?, x.rank())?;
        if listed(op, "scan_output_directions", at)? != 0 {
            *x = x.reverse(0)?;
        }
        *x = x.move_axis(0, axis)?;
    }
    Ok(results)
}

/// An entry of an attribute that lists a number for each scanned value, or else 0.
fn listed(op: &Op<'_>, name: &'static str, position: usize) -> Result<i64> {
    Ok(op.integers(name)?.and_then(|list| list.get(position).copied()).unwrap_or(0))
}
