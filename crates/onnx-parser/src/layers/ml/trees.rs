//! Tree ensembles that give numbers.

use ulna_core::layers::TreeAggregate;
use ulna_import::Result;

use super::attributes::{check_length, filled, precise_numbers, rows};
use super::coverage::{Coverage, has_votes};
use super::forest::Forest;
use super::transform::Transform;
use super::tree_tables;
use crate::operator::Op;
use crate::value::Value;

/// `None` is the mean.
type Aggregate = Option<TreeAggregate>;

pub fn ensemble<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let aggregate = match op.integer("aggregate_function", 1)? {
        0 => None,
        1 => Some(TreeAggregate::Sum),
        2 => Some(TreeAggregate::Min),
        3 => Some(TreeAggregate::Max),
        other => return Err(format!("attribute \"aggregate_function\" cannot be {other}").into()),
    };
    let (input, forest, transform) = (rows(op)?, tree_tables::by_position(op)?, Transform::numbered(op)?);
    require!(input.data_type().is_float(), "its input must be floats, but is {}", input.info());
    input.in_float(|input| transform.apply(aggregated(&forest, input, aggregate)?))
}

pub fn regressor<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    use TreeAggregate::{Max, Min, Sum};
    let choices = [("SUM", Some(Sum)), ("AVERAGE", None), ("MIN", Some(Min)), ("MAX", Some(Max))];
    let (aggregate, targets) = (op.choice("aggregate_function", &choices)?, op.count("n_targets", None)?);
    let (mut forest, coverage) = tree_tables::by_id(op, "target", targets)?;
    let mut bases = precise_numbers(op, "base_values")?;
    if !bases.is_empty() {
        check_length("base_values", bases.len(), targets)?;
    }
    // Among several targets, one without votes does not get its base.
    let all_get_bases = targets == 1 || coverage.iter().all(|&rows| rows == Coverage::All);
    if aggregate == Some(Sum) && all_get_bases {
        bases.drain(..).enumerate().for_each(|(target, base)| forest.add_base(target, base));
    }
    let input = rows(op)?.to_float()?;
    let mut scores = aggregated(&forest, input, aggregate)?;
    if !bases.is_empty() {
        scores = scores.add(filled(op.builder, &[targets], scores.data_type(), &|all| all.copy_from_slice(&bases))?)?;
        if !all_get_bases {
            scores = scores.keep_if(has_votes(forest, input)?, 0.0)?;
        }
    }
    Transform::named(op)?.apply(scores.to_f32()?)
}

fn aggregated<'b>(forest: &Forest, input: Value<'b>, aggregate: Aggregate) -> Result<Value<'b>> {
    match aggregate {
        Some(aggregate) => forest.scores(input, aggregate),
        None => forest.scores(input, TreeAggregate::Sum)?.div(forest.roots.len() as f64),
    }
}
