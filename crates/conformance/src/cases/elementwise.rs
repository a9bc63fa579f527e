//! Layers that compute each element by itself, and conversions.

use ulna_core::layers::*;
use ulna_core::semantics::tolerance::INT16_TABLE_LSBS;
use ulna_core::{DataType, Tensor, ValueId};

use super::Precision::{F16Weights, I8, I16, I32, U8};
use super::{FLOAT, FLOAT_OR_QUANTIZED, Kind, NUMBERS};
use crate::sketch::{Sketch, Span};

pub const KINDS: &[Kind] = &[
    ("Activation", FLOAT_OR_QUANTIZED, 56, |s| _ = activation(s, s.input(s.dims(0..=4)))),
    ("ElementwiseUnary", FLOAT_OR_QUANTIZED, 32, unary),
    ("ElementwiseBinary", NUMBERS, 80, binary),
    ("ElementwiseUnary:rare", FLOAT, 24, rare_unary),
    ("Prelu", FLOAT_OR_QUANTIZED, 12, prelu),
    ("Comparison", NUMBERS, 16, comparison),
    ("LogicalBinary", FLOAT, 8, logical),
    ("Select", NUMBERS, 8, select),
    ("Cast", NUMBERS, 24, cast),
    ("Bitcast", &[I32], 6, bitcast),
    ("Quantize", &[I8, U8, I16], 16, quantize),
    ("Dequantize", &[F16Weights, I8, U8, I16], 8, dequantize),
    ("FakeQuantization", FLOAT, 4, fake_quantization),
];

/// Adds any activation that is defined for all numbers.
pub fn activation(s: &Sketch, x: ValueId) -> ValueId {
    use ActivationFunction::*;
    let functions =
        [Sigmoid, TanH, Linear, ReLu, BoundedReLu, SoftReLu, LeakyReLu, Abs, Square, Elu, HardSwish, Gelu, GeluTanH];
    function(s, s.pick(&functions), x)
}

pub fn function(s: &Sketch, function: ActivationFunction, x: ValueId) -> ValueId {
    use ActivationFunction::*;
    let layer = Activation::new(function);
    if !matches!(function, Linear | ReLu | BoundedReLu | LeakyReLu | Abs | Square) {
        s.allow_int16_lsbs(INT16_TABLE_LSBS);
    }
    match function {
        Sigmoid => s.add_as(layer, &[x], s.fixed(1.0 / 256.0, -128)),
        TanH => s.add_as(layer, &[x], s.fixed(1.0 / 128.0, 0)),
        Linear => s.compute(layer.a(s.float([-1.0, 1.0])).b(0.25), &[x]),
        BoundedReLu => s.compute(s.pick(&[layer.clone().a(6.0), layer.b(-1.0)]), &[x]),
        LeakyReLu => s.compute(layer.a(s.float([0.05, 0.3])), &[x]),
        ReLu if s.one_in(2) => s.add(layer, &[x]),
        _ => s.compute(layer, &[x]),
    }
}

fn within(s: &Sketch, dims: &[usize], span: Span) -> Tensor {
    s.numbers(dims, s.covering(span), span)
}

fn unary(s: &Sketch) {
    use UnaryOperation::*;
    let operations = [Abs, Neg, Exp, Sqrt, Rsqrt, Log, Sin, Cos, Ceil, Floor, Round, Sign, Erf, Asinh, Expm1];
    let dims = s.dims(0..=4);
    let operation = s.pick(if s.is_quantized() { &operations[..8] } else { &operations });
    let x = if matches!(operation, Sqrt | Rsqrt | Log) { s.feed(within(s, &dims, [0.2, 4.0])) } else { s.input(dims) };
    if !matches!(operation, Abs | Neg) {
        s.allow_int16_lsbs(256);
    }
    s.compute(ElementwiseUnary::new(operation), &[x]);
}

fn rare_unary(s: &Sketch) {
    use UnaryOperation::*;
    let operation = s.pick(&[Tan, Asin, Acos, Sinh, Cosh, Asinh, Acosh, Atanh, Log1p, Expm1]);
    s.add(ElementwiseUnary::new(operation), &[s.feed(within(s, &[s.int(1..=1500)], [-1.4, 1.4]))]);
}

/// Two shapes that broadcast: equal ones, or with a vector of channels, a scalar, or ones anywhere.
fn broadcasting(s: &Sketch) -> [Vec<usize>; 2] {
    let dims = s.dims(1..=5);
    let with_ones = || dims.iter().map(|&dim| if s.one_in(3) { 1 } else { dim }).collect::<Vec<_>>();
    let last = dims.len() - 1;
    let mut pair = match s.int(0..=6) {
        0 | 1 => [dims.clone(), dims.clone()],
        2 => [dims.clone(), dims[s.int(0..=last)..].to_vec()],
        3 => [dims.clone(), dims[last..].to_vec()],
        4 => [dims.clone(), s.pick(&[Vec::new(), [&dims[..last], &[1]].concat()])],
        _ => [with_ones(), with_ones()],
    };
    pair.rotate_left(s.int(0..=1));
    pair
}

fn binary(s: &Sketch) {
    use BinaryOperation::*;
    let operations =
        [Add, Add, Add, Sub, Sub, Mul, Mul, Mul, Maximum, Minimum, SqDiff, Div, FloorDiv, FloorMod, Power, Atan2];
    let operation = s.pick(match s.precision {
        I32 => &operations[..14],
        _ if s.is_quantized() => &operations[..12],
        _ => &operations,
    });
    let [a_dims, b_dims] = broadcasting(s);
    let mut a = if operation == Power { within(s, &a_dims, [0.5, 2.0]) } else { s.data(a_dims) };
    let mut b =
        if matches!(operation, Div | FloorDiv | FloorMod) { within(s, &b_dims, [1.0, 3.0]) } else { s.data(b_dims) };
    if operation == Power && s.one_in(2) {
        b = Tensor::from_values([], &[s.pick(&[2.0f32, 3.0, 0.5, -1.5])]).expect("a scalar has one value");
    }
    let mut encoding = s.encoding();
    if matches!(operation, Maximum | Minimum) && !s.one_in(4) {
        [a, b] = [a, b].map(|tensor| tensor.encode(encoding.clone()).expect("the shape stays"));
    } else if operation == SqDiff {
        encoding = s.covering([0.0, 16.0]);
    }
    let operands = if s.one_in(6) { [s.constant(a), s.feed(b)] } else { [s.feed(a), s.feed_or_constant(b)] };
    let clamp = if matches!(operation, Add | Sub | Mul | Div) { s.clamp() } else { Clamp::NONE };
    s.add_as(ElementwiseBinary::new(operation).clamp(clamp), &operands, encoding);
}

fn prelu(s: &Sketch) {
    let dims = s.dims(2..=4);
    let alpha = within(s, &dims[dims.len() - s.pick(&[0, 1, 1, 1, 2])..], [-0.5, 0.8]);
    s.compute(Prelu::new(), &[s.input(dims), s.constant(alpha)]);
}

fn comparison(s: &Sketch) {
    use ComparisonOperation::*;
    let [a, b] = broadcasting(s);
    let x = s.input(a);
    let operation = s.pick(&[Equal, NotEqual, Greater, GreaterOrEqual, Less, LessOrEqual]);
    s.add(Comparison::new(operation), &[x, s.feed_or_constant(s.like(x, b))]);
}

fn logical(s: &Sketch) {
    let operation = s.pick(&[LogicalBinaryOperation::LogicalAnd, LogicalBinaryOperation::LogicalOr]);
    let [mut a, b] = broadcasting(s).map(|dims| s.bools(dims));
    if s.one_in(3) {
        a = s.add(ElementwiseUnary::new(UnaryOperation::LogicalNot), &[a]);
    }
    s.add(LogicalBinary::new(operation), &[a, b]);
}

fn select(s: &Sketch) {
    let [a, b] = broadcasting(s);
    let x = s.input(&a);
    s.add(Select::new(), &[s.bools(s.pick(&[&a, &b])), x, s.feed_or_constant(s.like(x, b))]);
}

fn bitcast(s: &Sketch) {
    let parts = s.add_as(Bitcast::new(), &[s.input(s.dims(0..=3))], s.pick(&[DataType::U8, DataType::I16]));
    s.output(parts);
    s.add_as(Bitcast::new(), &[parts], DataType::I32);
}

fn cast(s: &Sketch) {
    use DataType as T;
    let cast = |x| {
        s.add_as(
            Cast::new(),
            &[x],
            s.pick(&[T::F32, T::F32, T::F64, T::F16, T::I8, T::U8, T::I16, T::I32, T::I64, T::Bool]),
        )
    };
    let y = cast(s.input(s.dims(0..=4)));
    if s.one_in(2) {
        cast(y);
    }
}

fn quantize(s: &Sketch) {
    let dims = s.dims(0..=4);
    let source = match s.int(0..=3) {
        0 => s.data(dims),
        // Between int8 and uint8, as models do at their edges.
        1 if s.precision != I16 => {
            let (other, zero_point) = if s.precision == I8 { (DataType::U8, 131) } else { (DataType::I8, 3) };
            let x = s.feed(s.numbers(dims, ulna_core::Encoding::quantized(other, 0.02, zero_point), [-3.0, 3.0]));
            s.add_as(Quantize::new(), &[x], s.fixed(0.02, 3));
            return;
        }
        _ => s.numbers(dims, DataType::F32, if s.extreme { [-1e9, 1e9] } else { [-4.0, 4.0] }),
    };
    s.compute(Quantize::new(), &[s.feed(source)]);
}

fn dequantize(s: &Sketch) {
    let dims = s.dims(0..=4);
    let source = if s.is_quantized() { s.data(dims) } else { s.numbers(dims, DataType::F16, [-9.0, 9.0]) };
    s.add(Dequantize::new(), &[s.feed(source)]);
}

fn fake_quantization(s: &Sketch) {
    s.add(FakeQuantization::new().min(-1.5).max(s.float([0.5, 2.0])), &[s.input(s.dims(1..=4))]);
}
