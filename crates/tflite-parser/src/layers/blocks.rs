//! The readers of weights that stay quantized in blocks.

use ulna_core::layers::{Activation, BinaryOperation, BlockFullyConnected, Cast, Clamp, ElementwiseBinary, Gather};
use ulna_core::{DataType, Dim};
use ulna_import::Result;

use crate::blocks::Packed;
use crate::operator::Op;

pub fn fully_connected(op: &mut Op<'_, '_>, packed: Packed, keep_dims: bool, clamp: Clamp) -> Result<()> {
    let (mut input, [_, blocks, bytes]) = (op.input(0)?, packed.shape.around(1));
    let (shape, k) = (op.shape(0)?, blocks * bytes * 8 / packed.bits);
    input = if keep_dims && shape.rank() > 0 {
        op.with_size(input, shape.rank() - 1, k)?
    } else {
        let rows = op.builder.size(Dim::product(&shape) / k)?;
        op.reshape(input, [rows, k.into()])?
    };
    let layer = BlockFullyConnected::new(packed.bits).signed(true).quantize_inputs(true);
    let [weights, scales] = packed.tensors(DataType::U8)?.map(|tensor| op.builder.graph.constant(tensor));
    let product = op.add(layer, &[input, weights, scales])?;
    match op.optional(2)? {
        Some(bias) => op.emit(ElementwiseBinary::new(BinaryOperation::Add).clamp(clamp), &[product, bias]),
        None if clamp == Clamp::NONE => op.emit(Cast::new(), &[product]),
        None => op.emit(Activation::bounded_relu(clamp.min, clamp.max), &[product]),
    }
}

/// Only the rows that are taken are unpacked, by a table of the numbers in each byte.
pub fn embedding_lookup(op: &mut Op<'_, '_>, packed: Packed) -> Result<()> {
    let (indices, shape, bits, per_byte) = (op.input(0)?, packed.shape, packed.bits, 8 / packed.bits);
    let listed = op.shape(0)?;
    let count = op.builder.size(Dim::product(&listed))?;
    let flat = op.reshape(indices, [count])?;
    // Signed bytes need no conversion on their way into a backend.
    let [weights, scales] = packed.tensors(DataType::I8)?.map(|tensor| op.builder.graph.constant(tensor));

    let number =
        |at: usize| f32::from((((at / per_byte) ^ 0x80) << (8 - bits - at % per_byte * bits)) as i8 >> (8 - bits));
    let (table, middle) =
        (op.float_constant(&[256, per_byte], number)?, op.integer_constant(&[], DataType::I32, |_| 128)?);
    let bytes = op.add(Gather::new(), &[weights, flat]).and_then(|bytes| op.cast(bytes, DataType::I32))?;
    let entries = op.binary(BinaryOperation::Add, bytes, middle)?;
    let numbers = op.add(Gather::new(), &[table, entries])?;

    let scales = op.add(Gather::new(), &[scales, flat]).and_then(|scales| op.cast(scales, DataType::F32))?;
    let scales = op.reshape(scales, [count, shape[1].into(), 1.into(), 1.into()])?;
    let rows = op.binary(BinaryOperation::Mul, numbers, scales)?;
    let rows = op.reshape(rows, [&listed[..], &[(shape[1] * shape[2] * per_byte).into()]].concat())?;
    op.emit(Cast::new(), &[rows])
}
