//! Layers on plain bytes, and weights in blocks that are dequantized.

use ulna_core::layers::*;
use ulna_core::{DataType, Encoding, QuantParams, Quantization, Tensor, ValueId};

use super::Precision::{DynamicRange, I8, U8};
use super::{FLOAT, Kind};
use crate::sketch::Sketch;

pub const KINDS: &[Kind] = &[
    ("DynamicQuantize", FLOAT, 16, dynamic_quantize),
    ("IntegerMatMul", &[I8, U8], 64, mat_mul),
    ("IntegerConvolution2d", &[I8, U8], 32, convolution),
    ("graph:filter_with_zero_points", &[DynamicRange], 16, dynamic_range_convolution),
    ("BlockDequantize", FLOAT, 8, block_dequantize),
];

fn dynamic_quantize(s: &Sketch) {
    let dims = if s.one_in(4) { vec![7, 3001] } else { s.dims(1..=3) };
    let span = s.pick(&[[-2.0, 3.0], [-2.0, 3.0], [1.0, 2.0], [-5.0, -1.0], [0.0, 0.0]]);
    s.add_all(DynamicQuantize::new(), &[s.feed(s.numbers(dims, DataType::F32, span))], &[]);
}

/// Any bytes of a type, or only those at one of its ends, which overflow a sum of 16 bits.
fn bytes(s: &Sketch, dims: &[usize], data_type: DataType) -> Tensor {
    let (least, greatest) = data_type.limits();
    let [least, greatest] = [least as f32, greatest as f32];
    let spans = [[least, greatest], [least, greatest], [least, least + 2.0], [greatest - 2.0, greatest]];
    s.numbers(dims, data_type, s.pick(&spans))
}

/// One zero point, or those of a shape with some of its axes shared.
fn zero_points(s: &Sketch, dims: &[usize], data_type: DataType) -> ValueId {
    let dims = if s.one_in(2) { Vec::new() } else { dims.iter().map(|&size| s.pick(&[size, size, 1])).collect() };
    s.feed_or_constant(bytes(s, &dims, data_type))
}

fn mat_mul(s: &Sketch) {
    let types = [s.precision.data_type(), s.pick(&[DataType::I8, DataType::U8])];
    let (rows, k, columns) = (s.pick(&[1, 1, 2, 5, 13, 31, 200]), s.channels(), s.pick(&[s.channels(), 150]));
    let batch = Vec::from_iter((0..s.int(0..=2)).map(|_| s.int(1..=3)));
    let [x_batch, y_batch] = [0, 1]
        .map(|_| Vec::from_iter(batch[s.int(0..=batch.len()) / 2..].iter().map(|&size| s.pick(&[size, size, 1]))));
    let layer = IntegerMatMul::new().transpose_y(s.one_in(2));
    let y_size = if layer.transpose_y { [columns, k] } else { [k, columns] };
    let mut operands = vec![
        s.feed(bytes(s, &[&x_batch[..], &[rows, k]].concat(), types[0])),
        s.feed_or_constant(bytes(s, &[&y_batch[..], &y_size].concat(), types[1])),
        zero_points(s, &[&x_batch[..], &[rows, 1]].concat(), types[0]),
        zero_points(s, &[&y_batch[..], &[1, columns]].concat(), types[1]),
    ];
    if s.one_in(3) {
        operands.push(s.feed_or_constant(s.numbers([s.pick(&[1, columns])], DataType::F32, [0.001, 0.002])));
    }
    s.add(layer, &operands);
}

fn convolution(s: &Sketch) {
    let types = [s.precision.data_type(), s.pick(&[DataType::I8, DataType::U8])];
    let [groups, channels, outputs] = if s.one_in(5) {
        [s.channels(), 1, s.int(1..=2)]
    } else {
        [s.pick(&[1, 1, 1, 2, 5]), s.pick(&[1, 3, 8, 21]), s.pick(&[1, 4, 17, 40])]
    };
    let [size, stride, dilation] = [3, 2, 2].map(|most| [s.int(1..=most), s.int(1..=most)]);
    let padding = [0, 1].map(|axis| [s.int(0..=size[axis]), s.int(0..=size[axis] - 1)]);
    // The windows of so large an image are written out in bands.
    let [height, width] = if s.one_in(6) { [60, 30] } else { [s.int(5..=9), s.int(5..=9)] };
    let operands = [
        s.feed(bytes(s, &[s.int(1..=2), height, width, groups * channels], types[0])),
        s.feed_or_constant(bytes(s, &[groups * outputs, size[0], size[1], channels], types[1])),
        zero_points(s, &[1], types[0]),
        zero_points(s, &[groups * outputs], types[1]),
    ];
    s.add(IntegerConvolution2d::new().padding(padding).stride(stride).dilation(dilation), &operands);
}

/// What the optimizer makes of an integer convolution, whose filter mostly has a zero point.
fn dynamic_range_convolution(s: &Sketch) {
    let (channels, outputs) = (s.channels(), s.channels().max(2));
    let [size, stride, dilation] = [3, 2, 2].map(|most| [s.int(1..=most), s.int(1..=most)]);
    let padding = size.map(|size| [s.int(0..=size), s.int(0..=size - 1)]);
    let x = s.input([s.int(1..=2), s.pick(&[5, 9, 70]), s.int(5..=9), channels]);
    let params =
        (0..outputs).map(|_| QuantParams { scale: s.float([0.002, 0.004]), zero_point: s.int(60..=200) as i32 });
    let encoding = Encoding::with(DataType::U8, Quantization::per_channel(0, params));
    let filter = s.constant(s.numbers([outputs, size[0], size[1], channels], encoding, [-0.2, 0.2]));
    s.add(Convolution2d::new().padding(padding).stride(stride).dilation(dilation), &[x, filter]);
}

fn block_dequantize(s: &Sketch) {
    let (bits, outputs, blocks) = (s.pick(&[2, 4, 8]), s.channels(), s.int(1..=3));
    let mut operands = vec![
        s.feed(s.numbers([outputs, blocks, 2 * bits], DataType::U8, [0.0, 255.0])),
        s.feed(s.numbers([outputs, blocks], DataType::F32, [-0.1, 0.1])),
    ];
    if s.one_in(2) {
        operands.push(s.feed(s.numbers([outputs, blocks], DataType::U8, [0.0, 3.0])));
    }
    s.add(BlockDequantize::new(bits, 16 * blocks - s.int(0..=5)), &operands);
}
