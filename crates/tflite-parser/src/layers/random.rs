//! Random operators. Each keeps its generator's counter in a state, so that every run draws new numbers.

use std::hash::{BuildHasher, RandomState};

use ulna_core::layers::{Distribution, Random};
use ulna_core::{DataType, Tensor, TensorInfo};
use ulna_import::Result;

use crate::model::entry;
use crate::operator::Op;

/// The operand is the result's shape; for `Categorical`, the operands are the logits and the number of samples.
pub fn random(op: &mut Op<'_, '_>, distribution: Distribution) -> Result<()> {
    let (shape, logits) = match distribution {
        Distribution::Categorical => (vec![op.dims::<2>(0)?[0], op.array::<1>(1)?[0]], Some(op.input(0)?)),
        _ => (op.sizes(0)?, None),
    };
    let result = entry("result", op.table.outputs(), 0)?;
    let stored = op.table.options_as_random_options().map(|options| [options.seed(), options.second_seed()]);
    // LiteRT keeps only the low 32 bits of each.
    let stored = stored.unwrap_or_default().map(|seed| i64::from(seed as i32));
    // Operators that share a seed each get a stream of their own.
    let stream = i64::from(op.frame.index) << 32 | i64::from(result);
    let seed = match (op.builder.seed(), stored) {
        (Some(seed), _) => [seed as i64, stream],
        (None, [0, 0]) => [RandomState::new().hash_one(stream) as i64, stream],
        (None, stored) => stored,
    };

    let (name, zero) = (format!("{} generator", op.frame.state_name(result)), TensorInfo::new([], DataType::I64)?);
    // What CALL_ONCE draws is worked out while the model loads, so it must be constant.
    let counter = if op.builder.evaluates_all && !op.builder.assigned.contains_key(&name) {
        op.builder.graph.constant(Tensor::zeros(zero)?)
    } else {
        op.builder.variable(&name, &zero)?
    };
    let operands: Vec<_> = [counter].into_iter().chain(logits).collect();
    let encodings = [op.encoding(0)?, DataType::I64.into()];
    let results = op.add_node(Random::sized(distribution, shape).seed(seed), &operands, &encodings)?;
    op.builder.assign(&name, results[1])?;
    op.finish([results[0]])
}
