//! Convolutions, GEMMs, pools and resizing.

use std::array;

use ulna_core::layers::*;
use ulna_core::{DataType, Encoding, ValueId};

use super::Precision::{DynamicRange, F16Weights, F32, I8, I16};
use super::{FLOAT, FLOAT_OR_QUANTIZED, Kind, WEIGHTED};
use crate::sketch::Sketch;

pub const KINDS: &[Kind] = &[
    ("Convolution2d", WEIGHTED, 48, convolution),
    ("DepthwiseConvolution2d", WEIGHTED, 48, depthwise),
    ("TransposeConvolution2d", WEIGHTED, 16, transpose_convolution),
    ("TransposeConvolution2d:long", FLOAT, 16, long_transpose_convolution),
    ("Convolution2d:narrow", &[F32, F16Weights], 20, narrow_convolution),
    ("Convolution3d", &[F32, I8], 12, convolution_3d),
    ("FullyConnected", WEIGHTED, 32, fully_connected),
    ("BatchMatMul", &[F32, DynamicRange, I8, I16], 24, batch_mat_mul),
    ("Pooling2d", FLOAT_OR_QUANTIZED, 40, pooling),
    ("Pooling2d:wide", &[F32, I8], 8, wide_pooling),
    ("Pooling3d", &[F32, I8], 16, pooling_3d),
    ("Resize", FLOAT_OR_QUANTIZED, 32, resize),
];

/// An input of the given extent and channels, mostly with the channels last.
pub fn image(s: &Sketch, extent: &[usize], channels: usize) -> (ValueId, DataLayout) {
    let layout = if s.one_in(8) { DataLayout::ChannelsFirst } else { DataLayout::ChannelsLast };
    (s.input(in_layout(layout, s.pick(&[1, 1, 1, 2]), extent, channels)), layout)
}

pub fn in_layout(layout: DataLayout, outer: usize, extent: &[usize], channels: usize) -> Vec<usize> {
    match layout {
        DataLayout::ChannelsFirst => [&[outer, channels], extent].concat(),
        _ => [&[outer], extent, &[channels]].concat(),
    }
}

/// A window, and an extent over which it can slide.
struct Geometry<const N: usize> {
    extent: [usize; N],
    size: [usize; N],
    stride: [usize; N],
    dilation: [usize; N],
    padding: [[usize; 2]; N],
}

impl<const N: usize> Geometry<N> {
    /// Mostly the square windows of real models; otherwise anything.
    fn draw(s: &Sketch, squares: &[usize], may_dilate: bool) -> Self {
        let usual = !s.one_in(3);
        let each = |square: usize, most: usize| array::from_fn(|_| if usual { square } else { s.int(1..=most) });
        let (size, stride): ([usize; N], [usize; N]) = (each(s.pick(squares), 4), each(s.pick(&[1, 1, 2]), 3));
        let dilation = if may_dilate { each(s.pick(&[1, 1, 1, 1, 2]), 3) } else { [1; N] };
        let mut extent: [usize; N] = array::from_fn(|_| s.int(1..=if N == 2 { 13 } else { 4 }));
        let same = !s.one_in(3);
        let padding = array::from_fn(|axis| {
            let reach = (size[axis] - 1) * dilation[axis] + 1;
            let padding = match (usual, same) {
                (true, true) => same_padding(extent[axis], size[axis], stride[axis], dilation[axis]),
                (true, false) => [0, 0],
                (false, _) => [s.int(0..=reach), s.int(0..=reach)],
            };
            extent[axis] = extent[axis].max(reach.saturating_sub(padding[0] + padding[1]));
            padding
        });
        Self { extent, size, stride, dilation, padding }
    }
}

fn convolution(s: &Sketch) {
    let Geometry { extent, size, stride, dilation, padding } = Geometry::draw(s, &[1, 1, 3, 3, 5], true);
    let mut groups = s.pick(&[1, 1, 1, 1, 1, 2, 3]);
    let mut inputs = s.channels().div_ceil(groups);
    let mut outputs = s.channels().div_ceil(groups) * groups;
    if s.one_in(12) {
        (groups, inputs) = (s.channels(), 1);
        outputs = groups * s.int(1..=2);
    }
    let (x, layout) = image(s, &extent, inputs * groups);
    let layer = Convolution2d::new().stride(stride).dilation(dilation).padding(padding).layout(layout);
    s.weighted(layer.clamp(s.clamp()), x, &in_layout(layout, outputs, &size, inputs), 0);
}

fn depthwise(s: &Sketch) {
    let Geometry { mut extent, mut size, mut stride, dilation, mut padding } =
        Geometry::draw(s, &[3, 3, 3, 5, 5, 7], true);
    if s.one_in(6) {
        // Audio models have one column.
        (extent[1], size[1], stride[1], padding[1]) = (1, 1, 1, [0, 0]);
    }
    let [channels, multiplier] =
        if s.one_in(10) { [1, s.channels()] } else { [s.channels(), s.pick(&[1, 1, 1, 1, 2, 3])] };
    let (x, layout) = image(s, &extent, channels);
    let layer = DepthwiseConvolution2d::new().stride(stride).dilation(dilation).padding(padding).layout(layout);
    s.weighted(layer.clamp(s.clamp()), x, &[1, size[0], size[1], channels * multiplier], 3);
}

fn transpose_convolution(s: &Sketch) {
    let Geometry { size, stride, .. } = Geometry::<2>::draw(s, &[2, 2, 3, 4], false);
    let (extent, channels) = ([s.int(1..=6), s.int(1..=7)], s.channels());
    let (x, layout) = image(s, &extent, channels);
    let mut layer = TransposeConvolution2d::new().stride(stride).layout(layout).clamp(s.clamp());
    if s.one_in(2) {
        let wanted = [0, 1].map(|axis| extent[axis] * stride[axis] - s.int(0..=stride[axis] - 1));
        layer = layer.padding([0, 1].map(|axis| same_padding(wanted[axis], size[axis], stride[axis], 1)));
        layer = layer.output_size(Some(wanted));
    }
    s.weighted(layer, x, &in_layout(layout, s.channels(), &size, channels), 0);
}

/// Along one axis and to few channels, as in a vocoder.
fn long_transpose_convolution(s: &Sketch) {
    let (length, taps, step) = (s.int(200..=1500), s.pick(&[1, 3, 4, 16, 40]), s.pick(&[1, 2, 2, 5]));
    let (mut extent, mut size, mut stride) = ([length, 1], [taps, 1], [step, 1]);
    let mut padding = [[s.int(0..=taps / 2), s.int(0..=taps / 2)], [0; 2]];
    if s.one_in(2) {
        (extent, size, stride, padding) = ([1, length], [1, taps], [1, step], [[0; 2], padding[0]]);
    }
    let channels = s.int(1..=9);
    let x = s.input([s.int(1..=2), extent[0], extent[1], channels]);
    let layer = TransposeConvolution2d::new().stride(stride).padding(padding).clamp(s.clamp());
    s.weighted(layer, x, &[s.int(1..=3), size[0], size[1], channels], 0);
}

/// To one, two or three channels, as the last layer of a network that makes sound or images is.
fn narrow_convolution(s: &Sketch) {
    let (length, taps) = (s.int(20..=900), s.int(2..=11));
    let (extent, size) = s.pick(&[
        ([length, 1], [taps, 1]),
        ([1, length], [1, taps]),
        ([s.int(9..=30), s.int(20..=40)], [s.int(1..=4), taps]),
    ]);
    let padding = size.map(|size| [s.int(0..=size - 1), s.int(0..=size - 1)]);
    let [stride, dilation] = [s.int(1..=2), s.int(1..=2)].map(|down| [if extent.contains(&1) { 1 } else { down }, 1]);
    let channels = s.int(16..=21);
    let x = s.input([s.int(1..=2), extent[0], extent[1], channels]);
    let layer = Convolution2d::new().stride(stride).dilation(dilation).padding(padding).clamp(s.clamp());
    s.weighted(layer, x, &[s.int(1..=3), size[0], size[1], channels], 0);
}

fn convolution_3d(s: &Sketch) {
    let Geometry { extent, size, stride, dilation, padding } = Geometry::<3>::draw(s, &[1, 3], true);
    let channels = s.int(1..=5);
    let (x, layout) = image(s, &extent, channels);
    let layer = Convolution3d::new().stride(stride).dilation(dilation).padding(padding).layout(layout);
    s.weighted(layer.clamp(s.clamp()), x, &[size[0], size[1], size[2], channels, s.int(1..=9)], 4);
}

fn fully_connected(s: &Sketch) {
    // The long rows overflow a 32-bit accumulator in int16.
    let k = if s.one_in(3) { s.int(100..=1200) } else { s.channels() };
    let outputs = s.channels();
    let x = s.input(s.pick(&[vec![1, k], vec![s.int(2..=19), k], vec![2, s.int(1..=7), k]]));
    let layer = FullyConnected::new().keep_dims(s.one_in(2)).asymmetric_inputs(s.one_in(2)).clamp(s.clamp());
    if s.one_in(8) && matches!(s.precision, F32 | I8) {
        // Converters write a GEMM of two activations in this way.
        let (inputs_first, reach) = (s.one_in(2), (3.0 / k as f32).sqrt());
        let dims = if inputs_first { [k, outputs] } else { [outputs, k] };
        let mut operands = vec![x, s.feed(s.numbers(dims, s.covering([-reach, reach]), [-reach, reach]))];
        operands.extend((s.precision == F32 && s.one_in(2)).then(|| s.feed_or_constant(s.data([outputs]))));
        s.compute(layer.inputs_first(inputs_first), &operands);
    } else if s.one_in(8) {
        s.weighted(layer.inputs_first(true), x, &[k, outputs], 1);
    } else {
        s.weighted(layer, x, &[outputs, k], 0);
    }
}

fn batch_mat_mul(s: &Sketch) {
    let layer = BatchMatMul::new().transpose_x(s.one_in(4)).transpose_y(s.one_in(2));
    let rows = if s.one_in(4) { 1 } else { s.int(2..=19) };
    let k = s.channels();
    let columns = s.channels();
    let (x_batch, y_batch): (&[usize], &[usize]) =
        s.pick(&[(&[][..], &[][..]), (&[3], &[3]), (&[1, 2], &[1, 2]), (&[2], &[]), (&[2, 1], &[3])]);
    let matrices = |batch, a, b, transposed| [batch, &if transposed { [b, a] } else { [a, b] }[..]].concat();
    let x = s.input(matrices(x_batch, rows, k, layer.transpose_x));
    let dims = matrices(y_batch, k, columns, layer.transpose_y);
    let reach = (3.0 / k as f32).sqrt();
    let y = match s.precision {
        DynamicRange => {
            s.constant(s.numbers(dims, Encoding::quantized(DataType::I8, reach / 127.0, 0), [-reach, reach]))
        }
        _ => s.feed_or_constant(s.numbers(dims, s.covering([-reach, 0.8 * reach]), [-reach, 0.8 * reach])),
    };
    s.compute(layer, &[x, y]);
}

fn algorithm(s: &Sketch) -> PoolingAlgorithm {
    use PoolingAlgorithm::{Average, L2, Max};
    if !s.is_quantized() && s.one_in(8) { L2 } else { s.pick(&[Max, Average]) }
}

fn pooling(s: &Sketch) {
    let mut geometry = Geometry::<2>::draw(s, &[2, 2, 3, 3, 5], false);
    if s.one_in(6) {
        (geometry.size, geometry.padding) = (geometry.extent, [[0; 2]; 2]);
    }
    let (x, layout) = image(s, &geometry.extent, s.channels());
    let mut layer = Pooling2d::new(algorithm(s), geometry.size).stride(geometry.stride).padding(geometry.padding);
    if s.one_in(5) {
        layer.padding_method = PaddingMethod::IgnoreValue;
    }
    if s.one_in(6) {
        layer.rounding = OutputShapeRounding::Ceiling;
    }
    s.add(layer.layout(layout).clamp(s.clamp()), &[x]);
}

/// Large windows that overlap, as in a detector's spatial pyramid.
fn wide_pooling(s: &Sketch) {
    let size = [s.int(5..=13), s.int(5..=13)];
    let x = s.input([s.int(1..=2), s.int(13..=24), s.int(13..=24), s.channels()]);
    let layer = Pooling2d::new(algorithm(s), size).stride([s.int(1..=2), s.int(1..=2)]);
    s.add(layer.padding(size.map(|size| [size / 2, s.int(0..=size / 2)])), &[x]);
}

fn pooling_3d(s: &Sketch) {
    let Geometry { extent, size, stride, padding, .. } = Geometry::<3>::draw(s, &[2, 3], false);
    let (x, layout) = image(s, &extent, s.channels());
    let mut layer = Pooling3d::new(algorithm(s), size).stride(stride).padding(padding).layout(layout);
    if s.one_in(4) {
        layer.padding_method = PaddingMethod::IgnoreValue;
    }
    if s.one_in(6) {
        layer.rounding = OutputShapeRounding::Ceiling;
    }
    s.add(layer.clamp(s.clamp()), &[x]);
}

fn resize(s: &Sketch) {
    let extent = [s.int(1..=7), s.int(1..=7)];
    let (x, layout) = image(s, &extent, s.channels());
    let size = if s.one_in(2) { extent.map(|dim| 2 * dim) } else { [s.int(1..=15), s.int(1..=15)] };
    let (align_corners, half_pixel_centers) = s.pick(&[(false, false), (true, false), (false, true)]);
    let layer = Resize::new(s.pick(&[ResizeMethod::Bilinear, ResizeMethod::NearestNeighbor]), size).layout(layout);
    // LiteRT's positions have ten fractional bits.
    s.allow_int16_lsbs(512);
    s.add(layer.align_corners(align_corners).half_pixel_centers(half_pixel_centers), &[x]);
}
