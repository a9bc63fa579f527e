use ulna_core::layers::{BatchMatMul, BinaryOperation, ElementwiseBinary, FullyConnected, Reshape};
use ulna_core::{DataType, Encoding};
use ulna_import::Result;

use super::convolution::emit_weighted;
use crate::operator::Op;
use crate::schema::Fused;

pub fn fully_connected(op: &mut Op<'_, '_>) -> Result<()> {
    let (mut layer, mut fused) = (FullyConnected::new().asymmetric_inputs(false), Fused::NONE);
    if let Some(options) = op.table.options_as_dense_options() {
        supported_if!(!options.shuffled(), "shuffled weights are not supported");
        layer = layer.keep_dims(options.keep_dims()).asymmetric_inputs(options.asymmetric());
        fused = options.fused();
    }
    op.with_fused(fused, |op, clamp| match op.packed(1)? {
        Some(packed) => super::blocks::fully_connected(op, packed, layer.keep_dims, clamp),
        None => emit_weighted(op, layer.clamp(clamp), [0, 1, 2]),
    })
}

pub fn batch_mat_mul(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.table.options_as_mat_mul_options();
    let [transpose_x, transpose_y, asymmetric] =
        options.map_or([false; 3], |options| [options.transpose_x(), options.transpose_y(), options.asymmetric()]);
    let layer = BatchMatMul::new().transpose_x(transpose_x).transpose_y(transpose_y).asymmetric_inputs(asymmetric);
    let (x, y) = (op.input(0)?, op.input(1)?);
    let weights = op.info(y).clone();
    let Some(axis) = weights.channel_axis() else { return op.emit(layer, &[x, y]) };
    let rank = weights.rank();
    if !transpose_x && rank == 2 && axis == usize::from(!transpose_y) {
        let layer = FullyConnected::new().inputs_first(!transpose_y).keep_dims(true).asymmetric_inputs(asymmetric);
        return op.emit(layer, &[x, y]);
    }

    // A `BatchMatMul` takes one scale, so those of the columns multiply its result.
    supported_if!(axis + 1 + usize::from(transpose_y) == rank, "the scales of {weights} are not one for each column");
    let params: Vec<_> = weights.quantization().map_or(&[][..], |quantization| quantization.params()).into();
    let suits = op.info(x).data_type() == DataType::F32 && params.iter().all(|params| params.zero_point == 0);
    supported_if!(suits, "scales for each column of {weights} need a float32 input, and no zero points");
    let unit = Encoding::quantized(weights.data_type(), 1.0, 0);
    let integers = op.add_node(Reshape::sized(weights.dims().to_vec()), &[y], &[unit])?[0];
    let unscaled = op.add(layer, &[x, integers])?;
    let scales = op.float_constant(&[params.len()], |column| params[column].scale)?;
    op.emit(ElementwiseBinary::new(BinaryOperation::Mul), &[unscaled, scales])
}
