//! Graphs as exporters write them, with work in them that an optimizer can remove.

use ulna_core::layers::*;
use ulna_core::{DataType, ValueId};

use super::Precision::{DynamicRange, F32, I8, U8};
use super::graphs::{combine, convolution, maybe_output, small_image};
use super::movement::{pad, slice, splitter, strided_slice};
use super::reduction::{batch_normalization, softmax};
use super::{FLOAT, FLOAT_OR_QUANTIZED, Kind, WEIGHTED};
use crate::sketch::Sketch;

pub const KINDS: &[Kind] = &[
    ("graph:pad_then_window", FLOAT_OR_QUANTIZED, 32, pad_then_window),
    ("graph:dilation_by_batching", WEIGHTED, 8, dilation_by_batching),
    ("graph:separate_clamps", FLOAT_OR_QUANTIZED, 24, separate_clamps),
    ("graph:resize_then_pointwise", &[F32, DynamicRange, I8], 16, resize_then_pointwise),
    ("graph:shifted_residual", &[F32], 24, shifted_residual),
    ("graph:channels_first", &[F32, I8], 16, channels_first),
    ("graph:transposes", &[F32, I8, U8], 48, transposes),
    ("graph:reshaped_transposes", &[F32, I8], 32, reshaped_transposes),
    ("graph:narrow_constants", FLOAT, 8, narrow_constants),
];

fn pad_then_window(s: &Sketch) {
    let mut x = small_image(s);
    if s.one_in(2) {
        x = s.add(Activation::relu(), &[x]);
    }
    let margins = || [s.int(0..=1), s.int(0..=2)];
    let padding = vec![[0, 0], margins(), margins(), [0, usize::from(s.one_in(8))]];
    let x = maybe_output(s, s.add(Pad::new(padding).value(s.pick(&[0.0, 0.0, 0.0, 0.5, -1e3])), &[x]));
    let own = [[s.int(0..=1), 0], [0, s.int(0..=1)]];
    match s.int(0..=4) {
        0 => convolution(s, x, s.channels(), 3, s.int(1..=2)),
        1 => s.weighted(DepthwiseConvolution2d::new().padding(own), x, &[1, 3, 3, s.shape(x)[3]], 3),
        _ => {
            let pool = Pooling2d::new(s.pick(&[PoolingAlgorithm::Max, PoolingAlgorithm::Average]), [s.int(2..=3), 3])
                .padding_method(s.pick(&[PaddingMethod::Exclude, PaddingMethod::IgnoreValue]))
                .rounding(if s.one_in(4) { OutputShapeRounding::Ceiling } else { OutputShapeRounding::Floor });
            s.add(pool.stride([2, s.int(1..=2)]).padding(own), &[x])
        }
    };
}

fn dilation_by_batching(s: &Sketch) {
    let (x, block) = (small_image(s), vec![2, s.int(2..=3)]);
    let margins = |axis: usize| {
        let before = s.int(block[axis]..=2 * block[axis]);
        let dim = s.shape(x)[axis + 1];
        [before, (before + dim + block[axis]).next_multiple_of(block[axis]) - before - dim]
    };
    let split = s.add(SpaceToBatchNd::new(block.clone(), vec![margins(0), margins(1)]), &[x]);
    let own = [[s.int(0..=1); 2], [1; 2]];
    let y = if s.one_in(2) {
        s.weighted(Convolution2d::new().padding(own), split, &[s.channels(), 3, 3, s.shape(x)[3]], 0)
    } else {
        s.weighted(DepthwiseConvolution2d::new().padding(own), split, &[1, 3, 3, s.shape(x)[3]], 3)
    };
    let crops = vec![[0, s.int(0..=1)], [s.int(0..=(s.shape(y)[2] * block[1] - 3).min(8)), s.int(0..=2)]];
    s.add(BatchToSpaceNd::new(block, crops), &[y]);
}

fn separate_clamps(s: &Sketch) {
    use BinaryOperation::*;
    let image = small_image(s);
    let mut x = match s.int(0..=2) {
        0 => convolution(s, image, s.channels(), 1, 1),
        1 => combine(s, s.pick(&[Add, Sub, Mul, SqDiff, Maximum]), image, s.input(s.shape(image))),
        _ => s.add(Pooling2d::new(s.pick(&[PoolingAlgorithm::Max, PoolingAlgorithm::Average]), [2, 2]), &[image]),
    };
    for _ in 0..s.int(1..=3) {
        x = match (s.int(0..=4), maybe_output(s, x)) {
            (0, x) => s.add(Activation::relu(), &[x]),
            (1, x) => s.add(Activation::bounded_relu(s.float([-1.0, 0.0]), s.float([0.0, 1.5])), &[x]),
            (2, x) => s.compute(Activation::relu(), &[x]),
            (_, x) => s.add(ElementwiseBinary::new(s.pick(&[Maximum, Minimum])), &[x, s.constant(s.like(x, [1]))]),
        };
    }
}

fn resize_then_pointwise(s: &Sketch) {
    let (extent, channels) = ([s.int(1..=4), s.int(2..=5)], s.channels());
    let (align_corners, half_pixel_centers) = s.pick(&[(false, false), (true, false), (false, true)]);
    let method = s.pick(&[ResizeMethod::Bilinear, ResizeMethod::NearestNeighbor]);
    let resize = Resize::new(method, extent.map(|dim| s.int(2 * dim..=3 * dim)));
    let resize = resize.align_corners(align_corners).half_pixel_centers(half_pixel_centers);
    let large = s.add(resize, &[s.input([s.int(1..=2), extent[0], extent[1], channels])]);
    let layer = Convolution2d::new().clamp(s.clamp()).padding([[0, usize::from(s.one_in(8))]; 2]);
    let layer = layer.stride([1, 1 + usize::from(s.one_in(8))]);
    s.weighted(layer, maybe_output(s, large), &[s.int(1..=channels), 1, 1, channels], 0);
}

/// A sum whose one operand is a layer with weights, and whose other has had a constant added.
fn shifted_residual(s: &Sketch) {
    let x = small_image(s);
    let channels = s.shape(x)[3];
    let sum = |clamp| ElementwiseBinary::new(BinaryOperation::Add).clamp(clamp);
    let seldom_relu = || if s.one_in(8) { Clamp::RELU } else { Clamp::NONE };
    let by_pixel = vec![s.shape(x)[2], channels];
    let offsets =
        s.constant(s.data(s.pick(&[vec![1], vec![channels], vec![channels], by_pixel, vec![1, 1, 1, 1, channels]])));
    let shifted = s.add(sum(seldom_relu()), &[x, offsets]);
    let y = if s.one_in(2) {
        s.weighted(FullyConnected::new().keep_dims(true), x, &[channels; 2], 0)
    } else {
        s.weighted(Convolution2d::new().clamp(seldom_relu()), x, &[channels, 1, 1, channels], 0)
    };
    let operands = [y, shifted].map(|operand| maybe_output(s, operand));
    s.add(sum(s.clamp()), &s.pick(&[operands, [operands[1], operands[0]]]));
}

/// A residual block with a gate and a head, all in NCHW.
fn channels_first(s: &Sketch) {
    const LAYOUT: DataLayout = DataLayout::ChannelsFirst;
    let channels = s.int(2..=9);
    let convolve = |x: ValueId, size: usize| {
        let layer = Convolution2d::new().padding([[size / 2; 2]; 2]).layout(LAYOUT);
        s.weighted(layer, x, &[channels, s.shape(x)[1], size, size], 0)
    };
    let x = s.input([s.int(1..=2), channels, s.int(2..=7), s.int(2..=7)]);
    let y = s.add(Activation::relu(), &[batch_normalization(s, maybe_output(s, convolve(x, 3)), LAYOUT, channels)]);
    let mean = s.add(Reduce::new(ReduceOperation::Mean).axes(Some(vec![2, 3])).keep_dims(true), &[y]);
    let gated = combine(s, BinaryOperation::Mul, y, convolve(mean, 1));
    let sum = maybe_output(s, combine(s, BinaryOperation::Add, x, gated));
    let joined =
        s.add(Concat::new(1), &[sum, s.add(Pooling2d::new(PoolingAlgorithm::Max, [1, 1]).layout(LAYOUT), &[sum])]);
    convolve(pad(s, joined), 1);
}

/// Layers of all sorts between transposes.
fn transposes(s: &Sketch) {
    let transposed = |x| s.add(Transpose::new(s.permutation(s.shape(x).rank())), &[x]);
    let mut x = transposed(s.input([s.int(1..=3), s.int(2..=4), s.int(2..=5), s.int(1..=6)]));
    for _ in 0..s.int(1..=4) {
        let shape = s.shape(maybe_output(s, x));
        if shape.rank() < 2 {
            break;
        }
        let other = |dims: &[usize]| s.feed_or_constant(s.data(dims));
        x = match s.int(0..=11) {
            0 => transposed(x),
            1 => s.add(Permute::new(s.permutation(shape.rank())), &[x]),
            2 => combine(s, BinaryOperation::Sub, x, other(&shape[s.int(0..=shape.rank())..])),
            3 => combine(s, BinaryOperation::Add, x, s.add(BroadcastTo::new(shape.to_vec()), &[other(&[1])])),
            4 => s.add(Concat::new(s.axis(x)), &[x, s.add(Activation::relu(), &[x])]),
            5 => pad(s, x),
            6 => s.add(slice(s, shape), &[x]),
            7 => s.add(strided_slice(s, shape), &[x]),
            8 => s.add(splitter(s, shape), &[x]),
            9 => softmax(s, x, s.axis(x)),
            10 => s.add(Tile::new(shape.iter().map(|_| s.int(1..=2)).collect()), &[x]),
            _ => {
                let reduce = Reduce::new(s.pick(&[ReduceOperation::Mean, ReduceOperation::Max]));
                s.add(reduce.axes(Some(vec![s.axis(x), s.axis(x)])).keep_dims(s.one_in(2)), &[x])
            }
        };
    }
    transposed(x);
}

/// Transposes, between which the same few factors are grouped into other axes.
fn reshaped_transposes(s: &Sketch) {
    let grouped = || {
        let rank = s.int(2..=4);
        let mut dims = vec![1; rank];
        [2, 2, 3, 5].into_iter().for_each(|factor| dims[s.int(0..=rank - 1)] *= factor);
        dims
    };
    let transposed = |x| s.add(Transpose::new(s.permutation(s.shape(x).rank())), &[x]);
    let mut x = transposed(s.input(grouped()));
    for _ in 0..s.int(1..=3) {
        x = transposed(s.add(Reshape::new(grouped()), &[maybe_output(s, x)]));
    }
}

/// An embedding and a dense layer whose constants are stored as `f16` or int8.
fn narrow_constants(s: &Sketch) {
    let width = s.channels();
    let widened = |dims: &[usize]| {
        let encoding = s.pick(&[DataType::F16.into(), ulna_core::Encoding::quantized(DataType::I8, 0.01, 3)]);
        maybe_output(s, s.add(Dequantize::new(), &[s.constant(s.numbers(dims, encoding, [-1.0, 1.0]))]))
    };
    let rows = s.add(Gather::new(), &[widened(&[20, width]), s.feed_or_constant(s.indices([5], 20))]);
    let y = s.add(FullyConnected::new(), &[rows, widened(&[7, width]), widened(&[7])]);
    combine(s, s.pick(&[BinaryOperation::Add, BinaryOperation::Mul]), y, widened(&[7]));
}
