//! The blocks of which real models are made, where backends fuse layers and reuse memory.

use ulna_core::ValueId;
use ulna_core::layers::*;

use super::Precision::{DynamicRange, F16Weights, F32, I8, I16, U8};
use super::elementwise::{activation, function};
use super::reduction::softmax;
use super::{FLOAT, FLOAT_OR_QUANTIZED, Kind};
use crate::sketch::Sketch;

pub const KINDS: &[Kind] = &[
    ("graph:bottleneck", &[F32, F16Weights, I8, U8, I16], 12, |s| _ = bottleneck(s, small_image(s), s.channels())),
    ("graph:residual", FLOAT_OR_QUANTIZED, 8, residual),
    ("graph:squeeze_excite", FLOAT_OR_QUANTIZED, 8, squeeze_excite),
    ("graph:silu", FLOAT_OR_QUANTIZED, 8, |s| _ = silu(s, convolution(s, small_image(s), s.channels(), 3, 1))),
    ("graph:chain", FLOAT_OR_QUANTIZED, 24, chain),
    ("graph:arithmetic", FLOAT, 32, arithmetic),
    ("graph:split_concat", FLOAT_OR_QUANTIZED, 16, split_concat),
    ("graph:pyramid", FLOAT_OR_QUANTIZED, 8, pyramid),
    ("graph:attention", &[F32, I8], 8, attention),
    ("graph:layer_norm", FLOAT, 8, layer_norm),
    ("graph:large_bottlenecks", &[F32, I8, U8], 1, large_bottlenecks),
    ("graph:large_convolutions", &[F32, I8], 3, large_convolutions),
    ("graph:dense_residual", &[DynamicRange], 8, dense_residual),
    ("graph:large_dense", &[F32, I8], 1, large_dense),
];

pub fn small_image(s: &Sketch) -> ValueId {
    s.input([s.pick(&[1, 1, 1, 2]), s.int(3..=14), s.int(3..=14), s.channels()])
}

fn channels(s: &Sketch, x: ValueId) -> usize {
    s.shape(x)[3]
}

fn same(s: &Sketch, x: ValueId, size: usize, stride: usize) -> [[usize; 2]; 2] {
    [1, 2].map(|axis| same_padding(s.shape(x)[axis], size, stride, 1))
}

pub fn convolution(s: &Sketch, x: ValueId, outputs: usize, size: usize, stride: usize) -> ValueId {
    let layer = Convolution2d::new().stride([stride; 2]).padding(same(s, x, size, stride)).clamp(s.clamp());
    s.weighted(layer, x, &[outputs, size, size, channels(s, x)], 0)
}

fn depthwise(s: &Sketch, x: ValueId, size: usize, stride: usize) -> ValueId {
    let layer = DepthwiseConvolution2d::new().stride([stride; 2]).padding(same(s, x, size, stride)).clamp(s.clamp());
    s.weighted(layer, x, &[1, size, size, channels(s, x)], 3)
}

/// A binary layer with its operands in either order.
pub fn combine(s: &Sketch, operation: BinaryOperation, a: ValueId, b: ValueId) -> ValueId {
    s.compute(ElementwiseBinary::new(operation).clamp(s.clamp()), &s.pick(&[[a, b], [b, a]]))
}

/// Sometimes makes an inner result an output, so that it cannot be fused away.
pub fn maybe_output(s: &Sketch, x: ValueId) -> ValueId {
    if s.one_in(6) {
        s.output(x);
    }
    x
}

fn bottleneck(s: &Sketch, x: ValueId, width: usize) -> ValueId {
    let stride = s.pick(&[1, 1, 2]);
    let wide = maybe_output(s, convolution(s, x, width, 1, 1));
    let filtered = maybe_output(s, depthwise(s, wide, s.pick(&[3, 3, 5]), stride));
    let narrow = maybe_output(s, convolution(s, filtered, channels(s, x), 1, 1));
    if stride == 1 { combine(s, BinaryOperation::Add, x, narrow) } else { narrow }
}

fn residual(s: &Sketch) {
    let (x, outputs, stride) = (small_image(s), s.channels(), s.int(1..=2));
    let main = convolution(s, convolution(s, x, s.channels(), 3, stride), outputs, s.pick(&[1, 3]), 1);
    let sum = combine(s, BinaryOperation::Add, maybe_output(s, main), convolution(s, x, outputs, 1, stride));
    if s.one_in(2) {
        activation(s, sum);
    }
}

fn squeeze_excite(s: &Sketch) {
    let x = function(s, ActivationFunction::HardSwish, depthwise(s, small_image(s), 3, 1));
    let mean = s.compute(Reduce::new(ReduceOperation::Mean).axes(Some(vec![1, 2])).keep_dims(true), &[x]);
    let logits = convolution(s, convolution(s, mean, s.channels(), 1, 1), channels(s, x), 1, 1);
    let gated = combine(s, BinaryOperation::Mul, x, function(s, ActivationFunction::Sigmoid, logits));
    convolution(s, gated, s.channels(), 1, 1);
}

fn silu(s: &Sketch, x: ValueId) -> ValueId {
    let gate = maybe_output(s, function(s, ActivationFunction::Sigmoid, maybe_output(s, x)));
    s.compute(ElementwiseBinary::new(BinaryOperation::Mul), &s.pick(&[[x, gate], [gate, x]]))
}

/// Arithmetic on tensors that are large enough to be worth fusing, with results that are read more than once.
fn arithmetic(s: &Sketch) {
    use BinaryOperation::*;
    let dims = s.pick(&[[70, 23, 3], [5, 40, 33], [4, 5, 300], [3, 2, 1030], [2, 3, 2100]]);
    let mut values = vec![s.input(dims)];
    for _ in 0..s.int(2..=11) {
        let last = values[values.len() - 1];
        let broadcast = dims.map(|dim| s.pick(&[dim, 1]));
        let operand = s.feed_or_constant(s.numbers(broadcast, s.encoding(), [0.5, 1.5]));
        let result = match s.int(0..=7) {
            0 => combine(s, s.pick(&[Add, Sub, Maximum]), last, s.pick(&values)),
            1 => s.add(Activation::new(ActivationFunction::Square), &[combine(s, Minimum, last, operand)]),
            2 => s.add(ElementwiseBinary::new(Div), &[last, operand]),
            3 => {
                s.add(ElementwiseBinary::new(Div), &[operand, s.add(ElementwiseBinary::new(Maximum), &[last, operand])])
            }
            4 => combine(s, SqDiff, combine(s, Minimum, last, operand), operand),
            _ => combine(s, s.pick(&[Add, Sub, Mul]), last, operand),
        };
        values.push(maybe_output(s, result));
    }
}

/// Element-wise layers one after another, after a convolution or on their own.
fn chain(s: &Sketch) {
    use ActivationFunction::{HardSwish, LeakyReLu, ReLu};
    use BinaryOperation::{Add, Mul, Sub};
    let image = small_image(s);
    let start = s.pick::<&dyn Fn() -> ValueId>(&[&|| image, &|| convolution(s, image, s.channels(), 1, 1), &|| {
        depthwise(s, image, 3, 1)
    }])();
    let constant = |dims: &[usize]| s.constant(s.numbers(dims, s.covering([-1.0, 1.0]), [-1.0, 1.0]));
    let mut x = start;
    for _ in 0..s.int(2..=4) {
        x = match s.int(0..=6) {
            0 | 1 => function(s, s.pick(&[HardSwish, LeakyReLu, ReLu]), x),
            2 => combine(s, s.pick(&[Add, Sub, Mul]), x, constant(&[])),
            3 => combine(s, s.pick(&[Add, Sub, Mul]), x, constant(&[channels(s, x)])),
            4 => combine(s, s.pick(&[Add, Sub]), x, start),
            5 if s.is_quantized() => s.compute(Quantize::new(), &[x]),
            _ => s.compute(Prelu::new(), &[x, constant(&[channels(s, x)])]),
        };
        maybe_output(s, x);
    }
}

/// The branches of a YOLO block: halves of a result, of which one is worked on, joined again.
fn split_concat(s: &Sketch) {
    let sizes = [s.channels(), s.channels()];
    let x = maybe_output(s, convolution(s, small_image(s), sizes[0] + sizes[1], 1, 1));
    let halves = s.add_all(Splitter::along(&s.shape(x), 3, &sizes), &[x], &[]);
    let worked = combine(s, BinaryOperation::Add, halves[1], convolution(s, halves[1], sizes[1], 3, 1));
    let worked = s.add_as(Activation::relu(), &[worked], s.info(x).encoding().clone());
    let joined = s.add(Concat::new(3), &[maybe_output(s, halves[0]), halves[1], maybe_output(s, worked), halves[0]]);
    if s.one_in(3) {
        let flat = s.add(Reshape::new(vec![1, s.shape(joined).elements()]), &[joined]);
        s.add(Concat::new(s.int(0..=1) as i32), &[flat, flat]);
    } else {
        convolution(s, joined, s.channels(), 1, 1);
    }
}

/// Down, up, and joined with what was there before, as in a U-Net.
fn pyramid(s: &Sketch) {
    let x = convolution(s, small_image(s), s.channels(), 3, 1);
    let pool = Pooling2d::new(PoolingAlgorithm::Max, [2, 2]).stride([2, 2]).padding(same(s, x, 2, 2));
    let low = s.add(pool, &[x]);
    let size = [s.shape(x)[1], s.shape(x)[2]];
    let high = s.add(Resize::new(ResizeMethod::NearestNeighbor, size), &[maybe_output(s, low)]);
    let wider = s.add(Pad::new(vec![[0, 0], [0, 0], [0, 0], [0, channels(s, x)]]), &[x]);
    combine(s, BinaryOperation::Add, wider, s.add(Concat::new(-1), &[x, high]));
}

fn dense(s: &Sketch, x: ValueId, outputs: usize) -> ValueId {
    s.weighted(FullyConnected::new().keep_dims(true), x, &[outputs, s.shape(x)[s.shape(x).rank() - 1]], 0)
}

fn attention(s: &Sketch) {
    let tokens = s.int(2..=19);
    let heads = s.int(1..=3);
    let head_size = s.pick(&[4, 8, 12, 32]);
    let x = s.input([1, tokens, heads * head_size]);
    let by_head = || {
        let split = s.add(Reshape::new(vec![1, tokens, heads, head_size]), &[dense(s, x, heads * head_size)]);
        s.add(Transpose::new(vec![0, 2, 1, 3]), &[split])
    };
    let reach = 4.0 * (head_size as f32).sqrt();
    let scores = s.add_as(BatchMatMul::new().transpose_y(true), &[by_head(), by_head()], s.covering([-reach, reach]));
    let factor = s.constant(s.numbers([0; 0], s.covering([0.0, 1.0]), [2.0 / reach; 2]));
    let scaled = s.compute(ElementwiseBinary::new(BinaryOperation::Mul), &[scores, factor]);
    let mixed = s.compute(BatchMatMul::new(), &[softmax(s, scaled, -1), by_head()]);
    let merged = s.add(Reshape::new(s.shape(x).to_vec()), &[s.add(Transpose::new(vec![0, 2, 1, 3]), &[mixed])]);
    combine(s, BinaryOperation::Add, x, dense(s, merged, heads * head_size));
}

/// Layer normalization and a feed-forward block, as converters spell them out.
fn layer_norm(s: &Sketch) {
    use BinaryOperation::{Add, Mul, SqDiff, Sub};
    let width = s.channels().max(4);
    let x = s.input([1, s.int(1..=9), width]);
    let binary = |operation, a, b| s.add(ElementwiseBinary::new(operation), &[a, b]);
    let mean = |x| s.add(Reduce::new(ReduceOperation::Mean).axes(Some(vec![-1])).keep_dims(true), &[x]);
    let centre = maybe_output(s, mean(x));
    let epsilon = s.constant(s.numbers([1], s.encoding(), [1e-3; 2]));
    let variance = binary(Add, mean(binary(SqDiff, x, centre)), epsilon);
    let inverse = s.add(ElementwiseUnary::new(UnaryOperation::Rsqrt), &[variance]);
    let [gamma, beta] = [(); 2].map(|()| s.constant(s.data([width])));
    let normal = if s.one_in(2) {
        let factor = binary(Mul, inverse, gamma);
        binary(Add, binary(Mul, x, factor), binary(Sub, beta, binary(Mul, centre, factor)))
    } else {
        binary(Add, binary(Mul, binary(Mul, binary(Sub, x, centre), inverse), gamma), beta)
    };
    binary(Add, normal, dense(s, function(s, ActivationFunction::Gelu, dense(s, normal, 2 * width)), width));
}

/// Many bands and tiles, and enough work for several threads.
fn large_bottlenecks(s: &Sketch) {
    let stem = convolution(s, s.input([1, 127, 129, 3]), 8, 3, 2);
    bottleneck(s, bottleneck(s, stem, 48), 24);
}

fn large_convolutions(s: &Sketch) {
    let widths = [16, 24, 32, 40, 64];
    let x = s.input([1, s.int(15..=30), s.int(15..=30), s.pick(&widths)]);
    let y = silu(s, convolution(s, x, s.pick(&widths), 3, 1));
    combine(s, BinaryOperation::Add, x, convolution(s, y, channels(s, x), 3, 1));
}

fn dense_residual(s: &Sketch) {
    let (rows, outputs) = (s.pick(&[1, 5, 300]), s.int(16..=70));
    combine(s, BinaryOperation::Add, dense(s, s.input([rows, s.pick(&[20, 700])]), outputs), s.input([rows, outputs]));
}

fn large_dense(s: &Sketch) {
    let x = s.input([1, 37, 150]);
    combine(s, BinaryOperation::Add, x, dense(s, dense(s, x, 1100), 150));
}
