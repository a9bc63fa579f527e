//! The counters of random operators, which make every run, and every round of a loop, draw new numbers.
//!
//! In the main graph each operator's counter is a state. A branch or a loop has no states, and is given a random counter.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use ulna_core::layers::{Bitcast, Distribution, Random};
use ulna_core::{DataType, Tensor, TensorInfo};
use ulna_import::Result;

use crate::builder::Builder;
use crate::operator::Op;
use crate::value::Value;

const RANDOM_OPERATORS: [&str; 6] =
    ["Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"];

/// More than one operator counts in one round.
const ROUND_STRIDE: i64 = 1 << 32;

pub fn draw<'b>(op: &Op<'b>, layer: Random, logits: Option<Value<'b>>) -> Result<Value<'b>> {
    let own = op.optional_float("seed")?.map(|seed| u64::from(seed.to_bits()));
    let seed = op.context.seed.or(own).unwrap_or_else(|| RandomState::new().hash_one(0));
    draw_with_seed(op.builder, layer, seed, logits)
}

fn draw_with_seed<'b>(
    builder: &'b Builder<'b>,
    layer: Random,
    seed: u64,
    logits: Option<Value<'b>>,
) -> Result<Value<'b>> {
    supported_if!(
        !builder.is_inner || builder.random_counter.get().is_some(),
        "random numbers are not supported in a graph that a function is given as an attribute"
    );
    let add = |counter, stream: usize| {
        let operands = Vec::from_iter([builder.value(counter)].into_iter().chain(logits));
        builder.add(layer.seed([seed as i64, stream as i64]), &operands, &[])
    };
    if let Some(counter) = builder.random_counter.get() {
        // The operators of one graph share the counter, so each needs a stream of its own.
        let stream = builder.graph().nodes().len();
        return Ok(add(counter, stream)?[0]);
    }
    let stream = builder.graph().states().len();
    let zero = Tensor::zeros(TensorInfo::new([], DataType::I64)?)?;
    let counter = builder.with(|importer| importer.graph.state(format!("generator {stream}"), zero))?;
    let results = add(counter, stream)?;
    builder.with(|importer| importer.graph.update_state(counter, results[1].id))?;
    Ok(results[0])
}

/// The counter for the subgraphs of an operator, if they need one.
pub fn counter_for_subgraphs<'b>(op: &Op<'b>) -> Result<Option<Value<'b>>> {
    if !has_random_subgraph(op)? {
        return Ok(None);
    }
    // With a fixed seed here, the operators' own seeds decide whether two loads draw alike.
    let bits = draw_with_seed(op.builder, Random::new(Distribution::Uniform, vec![2]), 0, None)?;
    bits.apply_as(Bitcast::new(), DataType::I64).map(Some)
}

/// The counter for one round of a loop.
pub fn counter_for_round<'i>(counter: Value<'i>, index: Value<'i>) -> Result<Value<'i>> {
    counter.add(index.mul(ROUND_STRIDE)?)
}

fn has_random_subgraph(op: &Op<'_>) -> Result<bool> {
    let mut pending = Vec::from_iter(op.node.subgraphs().map(|graph| &graph.nodes));
    let mut called = HashSet::new();
    while let Some(nodes) = pending.pop() {
        op.builder.budget.references(nodes.len())?;
        for node in nodes {
            if RANDOM_OPERATORS.contains(&&*node.operator) {
                return Ok(true);
            }
            pending.extend(node.subgraphs().map(|graph| &graph.nodes));
            if let Some(function) = op.context.model.function(node)
                && called.insert(std::ptr::from_ref(function))
            {
                pending.push(&function.nodes);
            }
        }
    }
    Ok(false)
}
