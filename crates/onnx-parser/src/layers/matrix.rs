//! Products of matrices.

use ulna_import::Result;

use super::elementwise;
use crate::operator::{Op, missing};
use crate::value::Value;

/// NumPy's `matmul`: a list on the left is a row, and one on the right is a column.
pub fn product<'b>(left: Value<'b>, right: Value<'b>) -> Result<Value<'b>> {
    match (left.rank(), right.rank()) {
        (_, 1) => product(left, right.unsqueeze(1)?).and_then(|result| result.squeeze(result.axis(-1)?)),
        (1, _) => product(left.unsqueeze(0)?, right).and_then(|result| result.squeeze(result.axis(-2)?)),
        _ => left.matmul(right, false),
    }
}

pub fn gemm<'b>(op: &Op<'b>, left: Value<'b>, right: Value<'b>, term: Option<Value<'b>>) -> Result<Value<'b>> {
    let (alpha, beta, is_transposed) = (op.float("alpha", 1.0)?, op.float("beta", 1.0)?, op.flag("transB", false)?);
    let is_turned = op.flag("transA", false)? && left.rank() > 1;
    let left = if is_turned { left.move_axis(left.axis(-1)?, left.axis(-2)?)? } else { left };
    let columns = right.sizes::<2>()?[usize::from(!is_transposed)];
    let term = match term {
        Some(term) if beta != 0.0 => Some(term.scale(beta)?),
        _ => None,
    };
    let is_bias = term.is_some_and(|term| term.data_type().is_float() && *term.shape() == [columns]);
    if is_bias && alpha == 1.0 && !right.shape().has_empty_axis() {
        return left.dense(right, is_transposed, term);
    }
    left.matmul(right, is_transposed)?.scale(alpha)?.plus(term)
}

pub fn fused_gemm<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let name = op.text("activation")?.ok_or_else(|| missing("activation"))?;
    let second = op.optional_float(if name == "Selu" { "activation_gamma" } else { "activation_beta" })?;
    let result = gemm(op, op.input(0)?, op.input(1)?, op.optional(2)?)?;
    elementwise::named(result, &name, [op.optional_float("activation_alpha")?, second])
}

pub fn fused_product<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let operand = |position, [batch, matrix]: [&str; 2]| {
        let mut x = op.input(position)?;
        if op.flag(batch, false)? {
            x = x.move_axis(0, x.axis(-2)?)?;
        }
        if op.flag(matrix, false)? && x.rank() > 1 { x.move_axis(x.axis(-1)?, x.axis(-2)?) } else { Ok(x) }
    };
    product(operand(0, ["transBatchA", "transA"])?, operand(1, ["transBatchB", "transB"])?)?
        .scale(op.float("alpha", 1.0)?)
}

/// Multiplies each row by the matrices that it selects.
pub fn grouped<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let [rows, matrices, selected] = op.inputs()?;
    let ([count, k], _, _) = (rows.sizes()?, matrices.sizes::<3>()?, selected.sizes::<2>()?);
    let products =
        rows.reshape(dims![count, 1, 1, k])?.matmul(matrices.gather(0, selected)?, op.flag("transB", false)?)?;
    products.squeeze(2)?.plus(op.optional(3)?.map(|bias| bias.gather(0, selected)).transpose()?)
}
