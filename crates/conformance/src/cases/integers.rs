//! Plain integers of 32 and 64 bits, and bools, as masks and positions are made with.

use ulna_core::layers::*;
use ulna_core::{DataType, Tensor, TensorInfo};

use super::Precision::I32;
use super::{FLOAT, Kind};
use crate::sketch::Sketch;

pub const KINDS: &[Kind] = &[
    ("ElementwiseBinary:integers", &[I32], 80, binary),
    ("ElementwiseUnary:integers", &[I32], 12, unary),
    ("Reduce:integers", &[I32], 24, reduce),
    ("Reduce:bools", FLOAT, 8, reduce_bools),
    ("Comparison:bools", FLOAT, 4, compare_bools),
    ("Cast:limits", &[I32], 48, cast),
];

fn wide_type(s: &Sketch) -> DataType {
    s.pick(&[DataType::I32, DataType::I64])
}

/// Numbers that are not zero. They are small, or reach the limits of 32 bits, or those of their type.
fn integers(s: &Sketch, dims: &[usize], data_type: DataType) -> Tensor {
    let (least, greatest) = s.pick(&[(-70, 70), DataType::I32.limits(), data_type.limits()]);
    let info = TensorInfo::new(dims, data_type).expect("the shape is small");
    let mut values = Vec::new();
    for _ in 0..info.elements() {
        let any = s.int(1..=70) as i64;
        values.push(s.pick(&[any, -any, -1, least, greatest, least / any, greatest / any]));
    }
    let mut tensor = Tensor::zeros(info).expect("the shape is small");
    tensor.set_i64(&values).expect("there is one for each element");
    tensor
}

fn binary(s: &Sketch) {
    use BinaryOperation::*;
    let divisions = [Div, FloorDiv, FloorMod, TruncatedMod];
    let others = [Add, Mul, SqDiff, BitwiseAnd, BitwiseOr, BitwiseXor, LeftShift, RightShift];
    let operation = if s.one_in(2) { s.pick(&divisions) } else { s.pick(&others) };
    let (dims, data_type) = ([s.int(1..=5), s.int(1..=300)], wide_type(s));
    let a = s.feed(integers(s, &dims, data_type));
    let b = s.feed_or_constant(integers(s, &dims[s.int(0..=2)..], data_type));
    s.add(ElementwiseBinary::new(operation).clamp(if s.one_in(4) { s.clamp() } else { Clamp::NONE }), &[a, b]);
}

fn unary(s: &Sketch) {
    let x = s.feed(integers(s, &s.dims(0..=3), wide_type(s)));
    if s.one_in(3) {
        s.add(s.pick(&[Activation::relu(), Activation::bounded_relu(-5.0, 31.0)]), &[x]);
    } else {
        s.add(ElementwiseUnary::new(s.pick(&[UnaryOperation::Abs, UnaryOperation::Neg, UnaryOperation::Sign])), &[x]);
    }
}

fn reduce(s: &Sketch) {
    use ReduceOperation::*;
    let x = s.feed(integers(s, &[s.int(1..=4), s.int(1..=40), s.channels()], wide_type(s)));
    let axes = (0..s.int(1..=2)).map(|_| s.axis(x)).collect();
    s.add(Reduce::new(s.pick(&[Sum, Mean, Max, Min])).axes(Some(axes)), &[x]);
}

fn reduce_bools(s: &Sketch) {
    let x = s.bools([s.channels(), s.int(1..=3), s.int(1..=3)]);
    s.add(Reduce::new(s.pick(&[ReduceOperation::Any, ReduceOperation::All])).axes(Some(vec![s.axis(x)])), &[x]);
}

fn compare_bools(s: &Sketch) {
    let dims = s.dims(1..=3);
    let operation = s.pick(&[ComparisonOperation::Equal, ComparisonOperation::NotEqual]);
    s.add(Comparison::new(operation), &[s.bools(&dims), s.bools(&dims[1..])]);
}

/// Floats saturate, and integers wrap round.
fn cast(s: &Sketch) {
    use DataType::{Bool, I8, I16, I32, I64, U8};
    let length = s.int(40..=100);
    let input = if s.one_in(2) {
        let edges = [0.0, 0.9, 127.5, 255.5, 32_768.0, 2_147_483_648.0, 9.223_372e18, 1e30];
        let values: Vec<f32> = (0..length).map(|_| s.pick(&edges) * s.pick(&[1.0, -1.0, 0.7])).collect();
        Tensor::from_values([length], &values).expect("the shape is their number")
    } else {
        integers(s, &[length], s.pick(&[I8, U8, I16, I32, I64]))
    };
    s.add_as(Cast::new(), &[s.feed(input)], s.pick(&[Bool, I8, U8, I16, I32, I64]));
}
