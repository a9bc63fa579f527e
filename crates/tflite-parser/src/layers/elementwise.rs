use ulna_core::DataType;
use ulna_core::Dims;
use ulna_core::dynamic::agree;
use ulna_core::layers::*;
use ulna_import::Result;

use crate::operator::Op;
use crate::schema::{Fused, FusedOptions, Operator};
use crate::tensors::packed_range;

pub fn activation(op: &mut Op<'_, '_>, function: ActivationFunction) -> Result<()> {
    op.emit_first(Activation::new(function), 1)
}

pub fn leaky_relu(op: &mut Op<'_, '_>) -> Result<()> {
    let alpha = op.table.options_as_leaky_relu_options().map_or(0.0, |options| options.alpha());
    op.emit_first(Activation::new(ActivationFunction::LeakyReLu).a(alpha), 1)
}

pub fn gelu(op: &mut Op<'_, '_>) -> Result<()> {
    let approximate = op.table.options_as_gelu_options().is_some_and(|options| options.approximate());
    activation(op, if approximate { ActivationFunction::GeluTanH } else { ActivationFunction::Gelu })
}

pub fn fake_quantize(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::options_as_fake_quant_options)?;
    supported_if!(!options.narrow(), "a narrow range is not supported");
    op.emit_first(FakeQuantization::new().min(options.min()).max(options.max()).bits(options.bits() as u32), 1)
}

pub fn unary(op: &mut Op<'_, '_>, operation: UnaryOperation) -> Result<()> {
    op.emit_first(ElementwiseUnary::new(operation), 1)
}

pub fn binary(op: &mut Op<'_, '_>, operation: BinaryOperation) -> Result<()> {
    arithmetic(op, operation, None)
}

pub fn arithmetic(op: &mut Op<'_, '_>, operation: BinaryOperation, options: Option<FusedOptions<'_>>) -> Result<()> {
    let fused = options.map_or(Fused::NONE, |options| options.fused());
    op.with_fused(fused, |op, clamp| op.emit_first(ElementwiseBinary::new(operation).clamp(clamp), 2))
}

/// An operation on the bits of the stored integers.
pub fn bitwise(op: &mut Op<'_, '_>, operation: BinaryOperation) -> Result<()> {
    let (a, b) = (op.stored_numbers(0)?, op.stored_numbers(1)?);
    if operation == BinaryOperation::BitwiseAnd && op.info(a).data_type() == DataType::Bool {
        return op.emit(LogicalBinary::new(LogicalBinaryOperation::LogicalAnd), &[a, b]);
    }
    let result = op.binary(operation, a, b)?;
    op.emit_stored(result)
}

pub fn bitcast(op: &mut Op<'_, '_>) -> Result<()> {
    let mut types = [op.stored(0)?, op.declared(0)?].into_iter().map(|tensor| tensor.element());
    supported_if!(
        types.all(|element| packed_range(element).is_none()),
        "it takes no type that is narrower than a byte"
    );
    op.emit_first(Bitcast::new(), 1)
}

pub fn cast(op: &mut Op<'_, '_>) -> Result<()> {
    let mut input = op.input(0)?;
    // Floats saturate on their way into the byte that holds a narrower type, where integers would wrap round.
    if packed_range(op.declared(0)?.element()).is_some() {
        input = op.cast(input, DataType::F32)?;
    }
    op.emit(Cast::new(), &[input])
}

pub fn add_n(op: &mut Op<'_, '_>) -> Result<()> {
    let mut sum = op.input(0)?;
    for term in op.inputs()?.into_iter().skip(1) {
        sum = op.add(ElementwiseBinary::new(BinaryOperation::Add), &[sum, term])?;
    }
    op.emit_stored(sum)
}

pub fn compare(op: &mut Op<'_, '_>, operation: ComparisonOperation) -> Result<()> {
    op.emit_first(Comparison::new(operation), 2)
}

/// With `by_rows`, as in SELECT but not in SELECT_V2, a list of conditions chooses along the first axis.
pub fn select(op: &mut Op<'_, '_>, by_rows: bool) -> Result<()> {
    let mut operands = [op.input(0)?, op.input(1)?, op.input(2)?];
    let rank = op.shape(1)?.rank();
    if let (true, [count], 2..) = (by_rows, &*op.shape(0)?, rank) {
        operands[0] = op.reshape(operands[0], [vec![*count], vec![1.into(); rank - 1]].concat())?;
    }
    // Of single elements, LiteRT gives a result of the rank that the file declares.
    let (shapes, rank) =
        (operands.map(|operand| op.info(operand).dims()), op.declared(0)?.shape().unwrap_or_default().len());
    let may_be_single = shapes.iter().flat_map(|shape| shape.iter()).all(|&size| agree(size, 1));
    if may_be_single && shapes.iter().map(Dims::rank).max() != Some(rank) {
        op.require_fixed_shapes()?;
        let chosen = op.add(Select::new(), &operands)?;
        return op.emit(Reshape::new(vec![1; rank]), &[chosen]);
    }
    op.emit(Select::new(), &operands)
}
