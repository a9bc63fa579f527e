use ulna_core::layers::{BatchMatMul, FullyConnected};

use super::convolution::emit_weighted;
use crate::error::Result;
use crate::operator::{Op, clamp};

pub fn fully_connected(op: &mut Op<'_, '_>) -> Result<()> {
    let mut layer = FullyConnected::new().asymmetric_inputs(false);
    if let Some(options) = op.table.options_as_dense_options() {
        require!(!options.shuffled(), "shuffled weights are not supported");
        layer =
            layer.keep_dims(options.keep_dims()).asymmetric_inputs(options.asymmetric()).clamp(clamp(options.fused())?);
    }
    emit_weighted(op, layer, [0, 1, 2])
}

pub fn batch_mat_mul(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.table.options_as_mat_mul_options();
    let [transpose_x, transpose_y, asymmetric] =
        options.map_or([false; 3], |options| [options.transpose_x(), options.transpose_y(), options.asymmetric()]);
    let y = op.input(1)?;
    // Only the weights of a dense layer can have a scale for each column.
    if !transpose_x && op.info(y).channel_axis().is_some() {
        return op.emit_first(
            FullyConnected::new().inputs_first(!transpose_y).keep_dims(true).asymmetric_inputs(asymmetric),
            2,
        );
    }
    op.emit_first(BatchMatMul::new().transpose_x(transpose_x).transpose_y(transpose_y).asymmetric_inputs(asymmetric), 2)
}
