use ulna_core::layers::{L2Normalization, Normalization, Softmax};
use ulna_import::Result;

use crate::operator::Op;
use crate::schema::{Fused, Operator};
use crate::tensors::size;

pub fn softmax(op: &mut Op<'_, '_>) -> Result<()> {
    op.emit_first(Softmax::new().beta(op.options(Operator::options_as_softmax_options)?.beta()), 1)
}

pub fn l2(op: &mut Op<'_, '_>) -> Result<()> {
    supported_if!(
        op.table.options_as_norm().is_none_or(|options| options.fused() == Fused::NONE),
        "no activation can be fused into it"
    );
    op.emit_first(L2Normalization::new(), 1)
}

pub fn local_response(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::options_as_local_response_options)?;
    op.emit_first(
        Normalization::new(2 * size(options.radius())? + 1)
            .k(options.bias())
            .alpha(options.alpha())
            .beta(options.beta()),
        1,
    )
}
