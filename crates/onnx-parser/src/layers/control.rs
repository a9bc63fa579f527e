//! If, and the calling of subgraphs.

use ulna_core::Dim;
use ulna_core::layers::If;
use ulna_import::Result;

use super::{generator, ranks};
use crate::builder::Builder;
use crate::item::{Item, pack_all, unpack_all};
use crate::loops::Subgraph;
use crate::operator::Op;
use crate::schema::Graph;
use crate::scope::Scope;
use crate::types::Type;
use crate::value::Value;

/// The values around an operator that its subgraphs read.
pub fn captured<'b>(op: &Op<'b>) -> Vec<Value<'b>> {
    op.captured.iter().flat_map(|(_, item)| item.values()).copied().collect()
}

/// What is passed to subgraphs that become graphs of their own: the [`captured`] values, and perhaps a random counter.
pub fn shared<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    let mut values = captured(op);
    values.extend(generator::counter_for_subgraphs(op)?);
    Ok(values)
}

/// The [`shared`] values for one round of a loop.
pub fn shared_in_round<'i>(op: &Op<'i>, shared: &[Value<'i>], index: Value<'i>) -> Result<Vec<Value<'i>>> {
    let mut values = shared.to_vec();
    if let Some(counter) = values.get_mut(captured(op).len()) {
        *counter = generator::counter_for_round(*counter, index)?;
    }
    Ok(values)
}

/// Adds the layers of a subgraph to a graph in which `shared` stand for the [`captured`] or the [`shared`] values.
pub fn call<'i>(
    op: &Op<'i>,
    graph: &'i Graph,
    builder: &'i Builder<'i>,
    shared: &[Value<'i>],
    arguments: Vec<Item<'i>>,
) -> Result<Vec<Item<'i>>> {
    let (mut scope, mut shared) = (Scope::new(builder, op.context.deeper()), shared.iter().copied());
    builder.budget.references(op.captured.len() + shared.len())?;
    scope.bind(op.captured.iter().map(|(name, item)| (name.clone(), item.with_values(&mut shared))));
    let outer_counter = builder.random_counter.get();
    builder.random_counter.set(shared.next().map(|counter| counter.id).or(outer_counter));
    let results = scope.call(graph, arguments);
    builder.random_counter.set(outer_counter);
    results
}

pub fn tensors<'b>(items: &[Item<'b>]) -> Result<Vec<Value<'b>>> {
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
        Ok(Branching::Results(results)) => Ok(results),
        Ok(Branching::OnlyIf(flag)) => {
            op.builder.assume_flag(condition, flag, "it takes the branch whose result has the higher rank")?;
            inline(graphs[usize::from(!flag)])
        }
        Err(reason) if reason.is_limit() => Err(reason),
        // A condition that follows from dimensions is a constant once they are fixed. The other branch then need not fit.
        Err(reason) => match condition.integer("") {
            Err(unfixed) if !unfixed.is_not_constant() => Err(unfixed.within(reason.message)),
            _ => Err(reason),
        },
    }
}

/// What becomes of an If.
enum Branching<'b> {
    Results(Vec<Item<'b>>),
    /// The ranks of its branches cannot be made equal, so the graph has room only for this value of the condition.
    OnlyIf(bool),
}

fn add_if<'b>(op: &Op<'b>, condition: Value<'b>, graphs: [&'b Graph; 2]) -> Result<Branching<'b>> {
    let (shared, builders) = (shared(op)?, [op.builder.inner(), op.builder.inner()]);
    let (subgraph, then) = translate_branch(op, graphs[0], &builders[0], &shared)?;
    let (_, otherwise) = translate_branch(op, graphs[1], &builders[1], &shared)?;
    require!(then.len() == otherwise.len(), "its branches give {} and {} values", then.len(), otherwise.len());
    let mut kinds = Vec::new();
    for (position, ((then, kind), (otherwise, other_kind))) in then.into_iter().zip(otherwise).enumerate() {
        kinds.push(kind.join(&other_kind).map_err(|reason| reason.within(format_args!("result {position}")))?);
        let mut pair = [then, otherwise];
        if then.rank() != otherwise.rank() && is_decided_by_data(op, condition)? {
            match with_one_rank(op, position, pair, &subgraph)? {
                Some(alike) => pair = alike,
                None => return Ok(Branching::OnlyIf(then.rank() > otherwise.rank())),
            }
        }
        builders[0].output("", pair[0])?;
        builders[1].output("", pair[1])?;
    }
    let layer = If::new(builders[0].finish().into(), builders[1].finish().into());
    let results = op.builder.add(layer, &[vec![condition], subgraph.operands].concat(), &[])?;
    Ok(Branching::Results(unpack_all(&results, &kinds)))
}

/// A branch and its results. Both branches of an If have the same inputs.
fn translate_branch<'i, 'b: 'i>(
    op: &Op<'b>,
    graph: &'b Graph,
    inner: &'i Builder<'i>,
    shared: &[Value<'b>],
) -> Result<(Subgraph<'i, 'b>, Vec<(Value<'i>, Type)>)> {
    let mut subgraph = Subgraph::new(inner);
    let shared = shared.iter().map(|&value| subgraph.share(value)).collect::<Result<Vec<_>>>()?;
    let results = call(op, graph, inner, &shared, Vec::new())
        .map_err(|reason| subgraph.arguments.outer_reason(&op.builder.graph(), reason))?;
    Ok((subgraph, pack_all(&results)?))
}

/// Whether a condition would still be no constant if the file were read for fixed inputs.
fn is_decided_by_data(op: &Op<'_>, condition: Value<'_>) -> Result<bool> {
    match op.builder.with(|importer| importer.known(condition.id)).as_deref() {
        Some([flag]) => ranks::depends_on_data(op, op.builder.size(flag)?),
        _ => Ok(true),
    }
}

/// What the two branches give as one result, with [equal ranks](ranks) if that is harmless.
fn with_one_rank<'i>(
    op: &Op<'_>,
    position: usize,
    mut pair: [Value<'i>; 2],
    subgraph: &Subgraph<'_, '_>,
) -> Result<Option<[Value<'i>; 2]>> {
    let [low, high] = if pair[0].rank() < pair[1].rank() { [0, 1] } else { [1, 0] };
    if *pair[low].shape() == [0] {
        // It stands for none of the other branch's rows. Their sizes hold here too, if they are those of inputs.
        let mut dims = dims![0];
        for &size in &pair[high].shape()[1..] {
            dims.push(if subgraph.arguments.outer_size(size).is_some() { size.into() } else { Dim::from(0) });
        }
        pair[low] = pair[low].reshape(dims)?;
    } else if !ranks::may_change_leading_axes(op, op.node.outputs.get(position))? {
        return Ok(None);
    } else if pair[high].is_single() && !pair[low].is_single() {
        pair[high] = ranks::with_rank(pair[high], pair[low].rank())?;
    } else {
        pair[low] = ranks::with_rank(pair[low], pair[high].rank())?;
    }
    Ok(Some(pair))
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
