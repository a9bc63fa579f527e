//! Functions of single elements.

use ulna_core::layers::{Activation, ActivationFunction, BinaryOperation, Bitcast, ComparisonOperation, Prelu};
use ulna_core::{DataType, Layer};
use ulna_import::Result;

use crate::operator::{Op, missing};
use crate::value::Value;

pub fn binary<'b>(op: &Op<'b>, operation: BinaryOperation) -> Result<Value<'b>> {
    op.input(0)?.binary(operation, op.input(1)?)
}

pub fn compare<'b>(op: &Op<'b>, operation: ComparisonOperation) -> Result<Value<'b>> {
    op.input(0)?.compare(operation, op.input(1)?)
}

/// Combines any number of operands.
pub fn fold<'b>(op: &Op<'b>, operation: BinaryOperation) -> Result<Value<'b>> {
    op.inputs_from(1)?.into_iter().try_fold(op.input(0)?, |so_far, next| so_far.binary(operation, next))
}

pub fn power<'b>(base: Value<'b>, exponent: Value<'b>) -> Result<Value<'b>> {
    let is_float = base.data_type().is_float();
    // An exponent of a higher rank changes the shape, even if it is one number.
    let constant = if exponent.rank() <= base.rank() { exponent.as_float() } else { None };
    match constant {
        Some(1.0) => Ok(base),
        Some(2.0) => base.square(),
        Some(3.0) => base.square()?.mul(base),
        Some(0.5) if is_float => base.sqrt(),
        Some(whole @ 0.0..64.0) if !is_float && whole.fract() == 0.0 => base.binary(BinaryOperation::Power, whole),
        _ if is_float || exponent.data_type().is_float() => {
            // An `f32` would lose the low bits of an integer, and with them the sign of a power.
            let is_narrow = |x: Value<'_>| matches!(x.data_type(), DataType::F32 | DataType::F16);
            let fits_f32 = is_narrow(base) && (is_narrow(exponent) || exponent.as_float().is_some());
            let computed = if fits_f32 { DataType::F32 } else { DataType::F64 };
            base.cast(computed)?.binary(BinaryOperation::Power, exponent.cast(computed)?)?.cast(base.data_type())
        }
        _ => {
            // A negative power is truncated to 0, unless its base is 1 or -1.
            let computed = if exponent.data_type() == DataType::I64 { DataType::I64 } else { base.data_type() };
            let (wide, exponent) = (base.cast(computed)?, exponent.cast(computed)?);
            let is_whole = exponent.at_least(0)?.or(wide.abs()?.equal(1)?)?;
            wide.binary(BinaryOperation::Power, exponent.abs()?)?.keep_if(is_whole, 0)?.cast(base.data_type())
        }
    }
}

/// The defaults of the parameters that an activation function has: `alpha`, and then `beta` or `gamma`.
pub fn defaults(name: &str) -> &'static [f32] {
    match name {
        "Affine" => &[1.0, 0.0],
        "Celu" | "Elu" | "Swish" | "ThresholdedRelu" => &[1.0],
        "Clip" => &[f32::MIN, f32::MAX],
        "HardSigmoid" => &[0.2, 0.5],
        "LeakyRelu" => &[0.01],
        "ParametricSoftplus" | "ScaledTanh" => &[1.0, 1.0],
        "Selu" => &[1.673_263_2, 1.050_701],
        _ => &[],
    }
}

/// An operator that is an activation function.
pub fn activation<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let name = &*op.node.operator;
    let attributes = ["alpha", if name == "Selu" { "gamma" } else { "beta" }];
    let mut parameters = [None; 2];
    for (parameter, attribute) in parameters.iter_mut().zip(attributes).take(defaults(name).len()) {
        *parameter = op.optional_float(attribute)?;
    }
    named(op.input(0)?, name, parameters)
}

/// An activation function by its name, as recurrent and fused operators give it too.
pub fn named<'b>(x: Value<'b>, name: &str, parameters: [Option<f32>; 2]) -> Result<Value<'b>> {
    use ActivationFunction::*;
    let [a, b] = [0, 1].map(|at| parameters[at].or(defaults(name).get(at).copied()).unwrap_or_default());
    match name {
        "Affine" => x.mul(a)?.add(b),
        "Celu" => x.div(a)?.activate(Elu)?.mul(a),
        "Clip" => x.apply(Activation::bounded_relu(a, b)),
        "Elu" => x.apply(Activation::new(Elu).a(a)),
        "HardSigmoid" => x.mul(a)?.add(b)?.apply(Activation::bounded_relu(0.0, 1.0)),
        "HardSwish" => x.activate(HardSwish),
        "LeakyRelu" => x.apply(Activation::new(LeakyReLu).a(a)),
        "Mish" => x.mul(x.activate(SoftReLu)?.activate(TanH)?),
        "ParametricSoftplus" => x.mul(b)?.activate(SoftReLu)?.mul(a),
        "Relu" if x.data_type().is_integer() => x.max(0),
        "Relu" => x.activate(ReLu),
        "ScaledTanh" => x.apply(Activation::new(TanH).a(a).b(b)),
        "Selu" => x.apply(Activation::new(Elu).a(a))?.mul(b),
        "Sigmoid" => x.activate(Sigmoid),
        "Softplus" => x.activate(SoftReLu),
        "Softsign" => x.div(x.abs()?.add(1)?),
        "Swish" => swish(x, a),
        "Tanh" => x.activate(TanH),
        "ThresholdedRelu" => x.keep_if(x.greater(a)?, 0),
        _ => Err(unsupported!("the activation {name:?} is unknown")),
    }
}

pub fn swish(x: Value<'_>, alpha: f32) -> Result<Value<'_>> {
    x.mul(x.scale(alpha)?.activate(ActivationFunction::Sigmoid)?)
}

pub fn gelu<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let forms = [("none", ActivationFunction::Gelu), ("tanh", ActivationFunction::GeluTanH)];
    op.input(0)?.activate(op.choice("approximate", &forms)?)
}

pub fn prelu<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let [x, slope] = op.inputs()?;
    if x.data_type().is_float() {
        op.builder.layer(Prelu::new(), &[x, slope])
    } else {
        x.replace_if(x.less(0)?, x.mul(slope)?)
    }
}

/// A bound of Clip, which is an attribute before opset 11 and then an operand.
fn bound<'b>(op: &Op<'b>, name: &str, position: usize) -> Result<Option<Value<'b>>> {
    if op.since(11) {
        return op.optional(position)?.map(Value::scalar).transpose();
    }
    let data_type = op.input(0)?.data_type();
    op.optional_float(name)?.map(|bound| op.builder.scalar(bound, data_type)).transpose()
}

pub fn clip<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let mut x = op.input(0)?;
    let (least, greatest) = (bound(op, "min", 1)?, bound(op, "max", 2)?);
    if let Some(least) = least.map_or(Some(f32::NEG_INFINITY), Value::as_float)
        && let Some(greatest) = greatest.map_or(Some(f32::INFINITY), Value::as_float)
        && x.data_type().is_float()
        && least <= greatest
    {
        return x.apply(Activation::bounded_relu(least, greatest));
    }
    // With the bound first, a NaN stays.
    if let Some(least) = least {
        x = least.max(x)?;
    }
    if let Some(greatest) = greatest {
        x = greatest.min(x)?;
    }
    Ok(x)
}

pub fn shrink<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let (bias, threshold) = (op.float("bias", 0.0)?, op.float("lambd", 0.5)?);
    op.input(0)?.in_float(|x| {
        let above = x.sub(bias)?.keep_if(x.greater(threshold)?, 0)?;
        x.add(bias)?.keep_if(x.less(-threshold)?, above)
    })
}

pub fn is_infinite<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let x = op.input(0)?;
    // Nothing equals NaN, so it stands for an infinity that is not to be found.
    let negative = if op.flag("detect_negative", true)? { f32::NEG_INFINITY } else { f32::NAN };
    let positive = if op.flag("detect_positive", true)? { f32::INFINITY } else { f32::NAN };
    x.equal(negative)?.or(x.equal(positive)?)
}

pub fn dropout<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    op.ignore(&["ratio", "seed"]);
    let (x, ratio, is_training) = (op.input(0)?, op.optional(1)?, op.optional(2)?);
    let is_zero = |value: Value<'_>| value.as_float() == Some(0.0);
    if let Some(mut drops) = is_training
        && !is_zero(drops)
        && !ratio.is_some_and(is_zero)
    {
        if let Some(ratio) = ratio.filter(|ratio| ratio.constant().is_none()) {
            drops = drops.and(ratio.differs_from(0)?)?;
        }
        supported_if!(drops.constant().is_none(), "training is not supported");
        op.builder.assume_flag(drops, false, "it is not training")?;
    }
    let kept = op.builder.number(1, if op.since(10) { DataType::Bool } else { x.data_type() })?;
    Ok(if op.wants(1) { vec![x, kept.broadcast(x.dims())?] } else { vec![x] })
}

pub fn cast<'b>(op: &Op<'b>, to: Option<DataType>) -> Result<Value<'b>> {
    // These are for 8-bit floats.
    op.ignore(&["saturate", "round_mode"]);
    let (x, to) = (op.input(0)?, to.ok_or_else(|| missing("to"))?);
    if x.data_type().is_float() && to.is_integer() && to.size() < 4 {
        // The layer would saturate. ONNX Runtime and NumPy keep the low bits of an int32, which are 0 if it overflows.
        return x.keep_if(x.less(2f32.powi(31))?, 0)?.cast(DataType::I32)?.cast(to);
    }
    // A negative number wraps round there.
    match to {
        DataType::U32 if x.data_type().is_float() => x.cast(DataType::I64)?.cast(to),
        DataType::U64 if x.data_type().is_float() => {
            x.cast(to)?.replace_if(x.less(0)?, x.cast(DataType::I64)?.cast(to)?)
        }
        _ => x.cast(to),
    }
}

/// The type of a value before it was [widened](crate::item::Item::widened).
pub fn type_in_file(x: Value<'_>) -> DataType {
    match x.source() {
        Some((Layer::Cast(_), operands)) if operands[0].data_type() == DataType::BF16 => DataType::BF16,
        _ => x.data_type(),
    }
}

pub fn bit_cast<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let (x, to) = (op.input(0)?, crate::tensors::data_type(crate::tensors::element(op.required("to")?)?)?);
    require!(x.data_type().size() == to.size(), "{to} is not as wide as {}", x.data_type());
    x.apply_as(Bitcast::new(), to)
}

/// Flips every bit, which reverses the order of integers.
pub fn complement(x: Value<'_>) -> Result<Value<'_>> {
    x.binary(BinaryOperation::BitwiseXor, if x.data_type() == DataType::U8 { 255 } else { -1 })
}

pub fn bit_shift<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let directions = [("LEFT", BinaryOperation::LeftShift), ("RIGHT", BinaryOperation::RightShift)];
    let ([x, amount], operation) = (op.inputs()?, op.choice("direction", &directions)?);
    let bits = 8 * x.data_type().size();
    let emptied = x.binary(operation, bits - 1)?.binary(operation, 1)?;
    x.binary(operation, amount)?.keep_if(amount.is_within(bits)?, emptied)
}
