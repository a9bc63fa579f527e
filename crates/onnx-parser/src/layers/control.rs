//! Branches and loops.

use ulna_core::DataType;
use ulna_core::layers::If;
use ulna_import::Result;

use crate::builder::Builder;
use crate::loops::{Loop, Outcome, Passage};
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
    let translate = |graph| -> Result<_> {
        let inner = op.builder.inner();
        let mut passage = Passage::new(&inner);
        let shared = captured(op).into_iter().map(|value| passage.share(value)).collect::<Result<Vec<_>>>()?;
        tensors(&call(op, graph, &inner, &shared, Vec::new())?)?
            .into_iter()
            .try_for_each(|value| inner.output("", value))?;
        Ok((inner.finish(), passage.operands))
    };
    let add = || {
        let ((then, operands), (otherwise, _)) = (translate(graphs[0])?, translate(graphs[1])?);
        op.builder.add(If::new(then.into(), otherwise.into()), &[vec![condition], operands].concat(), &[])
    };
    // A condition that follows from dimensions is a constant once they are fixed, and then one branch need not fit.
    let results = add().map_err(|reason| match condition.integer("") {
        Err(unfixed) if !reason.is_limit() && !unfixed.is_not_constant() => unfixed.within(reason.message),
        _ => reason,
    });
    Ok(results?.into_iter().map(Item::from).collect())
}

/// PyTorch writes `squeeze` of a dynamic axis as a choice between two ranks. A dynamic graph has room for one, and
/// the squeezed one is what the model's author has as a rule meant.
fn is_guarded_squeeze(graphs: [&Graph; 2]) -> bool {
    let operand = |graph: &Graph, operator: &str| {
        let mut nodes = graph.nodes.iter().filter(|node| node.operator != "Constant");
        let only = nodes.next().filter(|node| node.operator == operator && nodes.next().is_none());
        only?.inputs.first().cloned()
    };
    operand(graphs[0], "Squeeze").is_some_and(|squeezed| Some(squeezed) == operand(graphs[1], "Identity"))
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
    let (inputs, entry) = (op.count("num_scan_inputs", None)?, |name, at: usize| -> Result<i64> {
        Ok(op.integers(name)?.and_then(|list| list.get(at).copied()).unwrap_or(0))
    });
    op.ignore(&["scan_output_axes", "scan_output_directions"]);
    let states = carried.len().checked_sub(inputs).ok_or("it has too few operands")?;
    let ordered = |x: Value<'b>, direction| if direction == 0 { Ok(x) } else { x.reverse(0) };
    let prepare = |(at, x): (usize, Value<'b>)| {
        ordered(x.move_axis(x.axis(entry("scan_input_axes", at)?)?, 0)?, entry("scan_input_directions", at)?)
    };
    let sequences = carried.split_off(states).into_iter().enumerate().map(prepare).collect::<Result<Vec<_>>>()?;
    let rounds = sequences[0].size(0)?;
    let shared =
        sequences.iter().map(|x| x.split_axis(0, vec![rounds.clone()])).chain(captured(op).into_iter().map(Ok));
    let mut results =
        Loop::counted(rounds.clone(), carried, shared.collect::<Result<_>>()?, op.builder)?.add(|round| {
            let slices = round.shared[..inputs].iter().map(|x| x.gather(0, round.index));
            let arguments = round.carried.iter().copied().map(Ok).chain(slices).map(|value| value.map(Item::from));
            let results =
                call(op, body, round.index.builder, &round.shared[inputs..], arguments.collect::<Result<_>>()?)?;
            let (carried, scanned) = results.split_at_checked(states).ok_or("its body gives too few values")?;
            Ok(Outcome { condition: None, carried: tensors(carried)?, scanned: tensors(scanned)? })
        })?;
    for (at, x) in results[states..].iter_mut().enumerate() {
        let axis = resolve(entry("scan_output_axes", at)?, x.rank())?;
        *x = ordered(*x, entry("scan_output_directions", at)?)?.move_axis(0, axis)?;
    }
    Ok(results)
}
