//! Reductions and normalizations.

use ulna_core::layers::*;
use ulna_core::{DataType, Encoding, ValueId};

use super::Precision::{F32, I8, I16, I32, U8};
use super::windows::image;
use super::{FLOAT, FLOAT_OR_QUANTIZED, Kind, NUMBERS};
use crate::sketch::Sketch;

pub const KINDS: &[Kind] = &[
    ("Reduce", NUMBERS, 48, reduce),
    ("Reduce:product", FLOAT, 8, product),
    ("ArgMinMax", NUMBERS, 12, arg_min_max),
    ("ArgMinMax:large", &[F32, I8], 2, |s| {
        _ = s.add_as(ArgMinMax::new(ArgMinMaxFunction::Max).axis(1), &[s.input([2, 150_000])], DataType::I32)
    }),
    ("CumulativeSum", &[F32, I32], 16, cumulative_sum),
    ("TopK", NUMBERS, 4, top_k),
    ("Softmax", FLOAT_OR_QUANTIZED, 24, |s| _ = softmax(s, rows(s), s.pick(&[-1, -1, -1, 0]))),
    ("LogSoftmax", &[F32, I8, U8], 8, log_softmax),
    ("L2Normalization", &[F32, I8, U8], 8, l2_normalization),
    ("Normalization", FLOAT, 8, normalization),
    ("BatchNormalization", &[F32, I8], 8, batch_normalization_alone),
    ("InstanceNormalization", FLOAT, 4, instance_normalization),
];

/// An input whose last axis is sometimes long.
fn rows(s: &Sketch) -> ValueId {
    s.input(if s.one_in(4) { vec![s.int(1..=3), s.int(100..=1001)] } else { s.dims(1..=4) })
}

fn reduce(s: &Sketch) {
    use ReduceOperation::*;
    let operation = s.pick(if s.precision == I32 { &[Sum, Max, Min][..] } else { &[Mean, Mean, Mean, Sum, Max, Min] });
    let (x, axes) = match s.int(0..=5) {
        0 | 1 => (s.input([s.int(1..=2), s.int(1..=20), s.int(1..=20), s.channels()]), Some(vec![1, 2])),
        2 => (rows(s), Some(vec![-1])),
        3 => (s.input(s.dims(1..=3)), None),
        _ => {
            let x = s.input(s.dims(1..=5));
            (x, Some((0..s.int(1..=3)).map(|_| s.axis(x)).collect()))
        }
    };
    let layer = Reduce::new(operation).axes(axes).keep_dims(s.one_in(2));
    match operation {
        Sum => s.add_as(layer, &[x], s.covering([-30.0, 30.0])),
        Mean if s.one_in(2) => s.compute(layer, &[x]),
        _ => s.add(layer, &[x]),
    };
}

fn product(s: &Sketch) {
    let x = s.feed(s.numbers([s.channels(), s.channels()], DataType::F32, [0.7, 1.4]));
    s.add(Reduce::new(ReduceOperation::Prod).axes(Some(vec![s.axis(x)])), &[x]);
}

fn arg_min_max(s: &Sketch) {
    let x = rows(s);
    let function = s.pick(&[ArgMinMaxFunction::Min, ArgMinMaxFunction::Max]);
    let layer = ArgMinMax::new(function).axis(s.pick(&[-1, s.axis(x)]));
    s.add_as(layer, &[x], s.pick(&[DataType::I32, DataType::I64]));
}

fn cumulative_sum(s: &Sketch) {
    let x = s.input(s.dims(1..=4));
    s.add(CumulativeSum::new(s.axis(x)).exclusive(s.one_in(2)).reverse(s.one_in(2)), &[x]);
}

fn top_k(s: &Sketch) {
    let dims = s.dims(1..=3);
    s.add(TopK::new(s.int(1..=dims[dims.len() - 1])), &[s.input(dims)]);
}

pub fn softmax(s: &Sketch, x: ValueId, axis: i32) -> ValueId {
    if s.precision == I16 {
        s.allow_int16_lsbs(256);
    }
    s.add_as(Softmax::new().axis(axis).beta(s.pick(&[1.0, 1.0, 0.5, 2.0])), &[x], s.fixed(1.0 / 256.0, -128))
}

fn log_softmax(s: &Sketch) {
    s.add_as(LogSoftmax::new(), &[rows(s)], s.fixed(16.0 / 256.0, 127));
}

fn small_image(s: &Sketch, channels: usize) -> (ValueId, DataLayout) {
    image(s, &[s.int(2..=5), s.int(2..=5)], channels)
}

fn l2_normalization(s: &Sketch) {
    let (x, layout) = small_image(s, s.channels());
    s.add_as(L2Normalization::new().layout(layout), &[x], s.fixed(1.0 / 128.0, 0));
}

fn normalization(s: &Sketch) {
    let (x, layout) = small_image(s, s.channels());
    let layer = Normalization::new(s.pick(&[3, 5]))
        .channel(s.pick(&[NormalizationChannel::Across, NormalizationChannel::Within]))
        .method(s.pick(&[NormalizationMethod::LocalBrightness, NormalizationMethod::LocalContrast]));
    s.add(layer.alpha(0.1).beta(0.75).layout(layout), &[x]);
}

pub fn batch_normalization(s: &Sketch, x: ValueId, layout: DataLayout, channels: usize) -> ValueId {
    let statistic = |span| s.constant(s.numbers([channels], Encoding::from(DataType::F32), span));
    let [mean, variance, beta, gamma] = [[-0.5, 0.5], [0.5, 2.0], [-0.5, 0.5], [-1.2, 1.2]].map(statistic);
    s.compute(BatchNormalization::new().layout(layout), &[x, mean, variance, beta, gamma])
}

fn batch_normalization_alone(s: &Sketch) {
    let channels = s.channels();
    let (x, layout) = small_image(s, channels);
    batch_normalization(s, x, layout, channels);
}

fn instance_normalization(s: &Sketch) {
    let (x, layout) = small_image(s, s.channels());
    s.add(InstanceNormalization::new().gamma(1.5).beta(0.25).epsilon(1e-3).layout(layout), &[x]);
}
