//! Element-wise layers as WGSL expressions. What they call is in `functions.wgsl`, or in [`own_file`].

use ulna_core::layers::{
    Activation, ActivationFunction, BinaryOperation, Clamp, ComparisonOperation, LogicalBinaryOperation, UnaryOperation,
};
use ulna_core::{DataType, Layer, NodeView, TensorInfo};

use crate::shader::{Kind, Shader, kernel};

pub fn is_elementwise(node: NodeView<'_>) -> bool {
    use Layer::*;
    matches!(
        node.layer(),
        Activation(_)
            | Cast(_)
            | Comparison(_)
            | Dequantize(_)
            | ElementwiseBinary(_)
            | ElementwiseUnary(_)
            | LogicalBinary(_)
            | Prelu(_)
            | Quantize(_)
            | Select(_)
    )
}

/// Whether a layer's expression has a loop. A kernel's own loops may already take as many turns as drivers allow.
pub fn has_loop(node: NodeView<'_>) -> bool {
    use BinaryOperation::{FloorDiv, FloorMod};
    matches!(node.layer(), Layer::ElementwiseBinary(layer) if matches!(layer.operation, FloorDiv | FloorMod))
}

fn own_file(node: NodeView<'_>) -> Option<&'static str> {
    use UnaryOperation::{Cos, Sin};
    match node.layer() {
        Layer::ElementwiseUnary(layer) if matches!(layer.operation, Sin | Cos) => Some(kernel!("sine")),
        _ => has_loop(node).then_some(kernel!("floor_division")),
    }
}

/// A layer's result from expressions for its operands.
pub fn expression(shader: &mut Shader, node: NodeView<'_>, operands: &[String]) -> String {
    let a = &operands[0];
    let b = operands.last().expect("there are operands");
    let result = node.output(0);
    if let Some(file) = own_file(node) {
        shader.include(file);
    }
    match node.layer() {
        Layer::Activation(layer) => activation(shader, layer, a, result),
        Layer::ElementwiseUnary(layer) => unary(layer.operation, a),
        Layer::ElementwiseBinary(layer) => limited(shader, &binary(layer.operation, a, b), layer.clamp, result),
        Layer::Prelu(_) => format!("rectified({a}, {b})"),
        Layer::Comparison(layer) => format!("truth({a} {} {b})", comparison(layer.operation)),
        Layer::LogicalBinary(layer) if layer.operation == LogicalBinaryOperation::LogicalAnd => {
            format!("min({a}, {b})")
        }
        Layer::LogicalBinary(_) => format!("max({a}, {b})"),
        Layer::Select(_) => format!("select({b}, {}, {a} != vec4f())", operands[1]),
        Layer::Cast(_) => cast(shader, a, node.input(0), result.data_type()),
        Layer::Quantize(layer) if layer.ties_to_even && !node.input(0).is_quantized() => {
            // Storing takes a half away from zero, so it is given none.
            let scale = shader.number(result.quant_params().scale);
            format!("round({a} / {scale}) * {scale}")
        }
        // Loading and storing convert.
        _ => a.clone(),
    }
}

pub fn limited(shader: &mut Shader, value: &str, clamp: Clamp, result: &TensorInfo) -> String {
    if clamp == Clamp::NONE {
        value.into()
    } else if result.data_type() == DataType::I32 {
        let (least, greatest) = clamp.stored(result);
        format!("clamp({value}, vec4i({least}), vec4i({greatest}))")
    } else {
        format!("limited({value}, {}, {})", shader.number(clamp.min), shader.number(clamp.max))
    }
}

fn activation(shader: &mut Shader, layer: &Activation, x: &str, result: &TensorInfo) -> String {
    use ActivationFunction::*;
    if let Some(clamp) = layer.as_clamp() {
        return limited(shader, x, clamp, result);
    }
    let (a, b) = (shader.number(layer.a), shader.number(layer.b));
    match layer.function {
        Sigmoid => format!("sigmoid({x})"),
        TanH => format!("{a} * stable_tanh({b} * {x})"),
        Linear => format!("{a} * {x} + {b}"),
        SoftReLu => format!("softplus({x})"),
        LeakyReLu => format!("rectified({x}, vec4({a}))"),
        Abs => format!("abs({x})"),
        Sqrt => format!("sqrt({x})"),
        Square => format!("{x} * {x}"),
        Elu => format!("elu({x}, {a})"),
        HardSwish => format!("hard_swish({x})"),
        Gelu => format!("gelu({x})"),
        GeluTanH => format!("gelu_by_tanh({x})"),
        other => unreachable!("`support` declines {other:?}"),
    }
}

fn unary(operation: UnaryOperation, x: &str) -> String {
    use UnaryOperation::*;
    match operation {
        Abs => format!("abs({x})"),
        Exp => format!("exp({x})"),
        Sqrt => format!("sqrt({x})"),
        Rsqrt => format!("inverseSqrt({x})"),
        Neg => format!("-{x}"),
        LogicalNot => format!("1 - {x}"),
        Log => format!("log({x})"),
        Sin => format!("sine({x})"),
        Cos => format!("cosine({x})"),
        Ceil => format!("ceil({x})"),
        Floor => format!("floor({x})"),
        Round => format!("round({x})"),
        // Shader compilers take `x != x` to be false, so NaN is told by its bits.
        Sign => format!("select(sign({x}), {x}, bitcast<vec4u>(abs({x})) > vec4u(0x7f800000u))"),
        other => unreachable!("`support` declines {other:?}"),
    }
}

fn binary(operation: BinaryOperation, a: &str, b: &str) -> String {
    use BinaryOperation::*;
    match operation {
        Add => format!("{a} + {b}"),
        Sub => format!("{a} - {b}"),
        Mul => format!("{a} * {b}"),
        Div => format!("{a} / {b}"),
        Maximum => format!("max({a}, {b})"),
        Minimum => format!("min({a}, {b})"),
        SqDiff => format!("({a} - {b}) * ({a} - {b})"),
        Power => format!("power({a}, {b})"),
        FloorDiv => format!("floor_quotient({a}, {b})"),
        FloorMod => format!("floor_remainder({a}, {b})"),
        Atan2 => format!("angle({a}, {b})"),
        other => unreachable!("`support` declines {other:?}"),
    }
}

fn comparison(operation: ComparisonOperation) -> &'static str {
    use ComparisonOperation::*;
    match operation {
        Equal => "==",
        NotEqual => "!=",
        Greater => ">",
        GreaterOrEqual => ">=",
        Less => "<",
        LessOrEqual => "<=",
        other => unreachable!("`support` declines {other:?}"),
    }
}

/// Floats are truncated and saturate; integers wrap round. A quantization is ignored, so it is undone first.
fn cast(shader: &mut Shader, value: &str, from: &TensorInfo, to: DataType) -> String {
    let mut x = value.to_string();
    if from.is_quantized() {
        let params = from.quant_params();
        x = format!("round({x} / {} + {})", shader.number(params.scale), shader.number(params.zero_point as f32));
    }
    let (least, greatest) = to.limits();
    let (float, integer) = match Kind::of(from.data_type()) {
        Kind::Float => (x.clone(), format!("whole_number({x})")),
        Kind::Integer => (format!("vec4f({x})"), x.clone()),
        Kind::Long => (format!("float_of({x})"), format!("{x}.low")),
    };
    match to {
        _ if to == from.data_type() => x,
        DataType::F32 => float,
        DataType::Bool => format!("truth({float} != vec4f())"),
        DataType::I32 => integer,
        DataType::I64 if from.data_type().is_float() => format!("long_of({x})"),
        DataType::I64 => format!("widened({integer})"),
        _ if from.data_type().is_float() => format!("vec4f(clamp({integer}, vec4i({least}), vec4i({greatest})))"),
        _ => format!("vec4f((({integer} - ({least})) & vec4i({})) + ({least}))", greatest - least),
    }
}
