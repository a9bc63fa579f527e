//! Recurrent layers, detection, signals and random numbers.

use ulna_core::layers::*;
use ulna_core::semantics::tolerance::INT16_TABLE_LSBS;
use ulna_core::{DataType, Encoding};

use super::Precision::{DynamicRange, F32, I8, U8};
use super::{FLOAT, Kind};
use crate::Tolerance;
use crate::sketch::Sketch;

pub const KINDS: &[Kind] = &[
    ("Lstm", &[F32, DynamicRange, I8], 24, lstm),
    ("Gru", FLOAT, 16, gru),
    ("Rnn", FLOAT, 8, rnn),
    ("Svdf", &[F32, DynamicRange, I8], 12, svdf),
    ("Rfft2d", FLOAT, 16, rfft),
    ("WeightedGather", FLOAT, 32, weighted_gather),
    ("Random", FLOAT, 6, random),
    ("DetectionPostProcess", &[F32, U8], 24, detection),
    ("NonMaxSuppression", FLOAT, 12, suppression),
    ("RoiAlign", FLOAT, 4, regions),
];

/// A matrix with one scale, as recurrent layers have them.
fn matrix(s: &Sketch, rows: usize, columns: usize) -> ulna_core::ValueId {
    let reach = (1.0 / columns as f32).sqrt();
    let encoding =
        if s.precision == F32 { DataType::F32.into() } else { Encoding::quantized(DataType::I8, reach / 127.0, 0) };
    s.constant(s.numbers([rows, columns], encoding, [-reach, reach]))
}

/// `f32`, or in an integer case another type with a scale.
fn float_or(s: &Sketch, data_type: DataType, scale: f32) -> Encoding {
    if s.is_quantized() { Encoding::quantized(data_type, scale, 0) } else { DataType::F32.into() }
}

fn lstm(s: &Sketch) {
    let rare = s.one_in(3);
    let option = || rare && s.one_in(2);
    let layer = Lstm::new().time_major(s.one_in(2)).cell_clip(s.pick(&[0.0, 0.8])).asymmetric_inputs(s.one_in(2));
    let layer = layer
        .coupled_gates(option())
        .peephole(option())
        .projection(option())
        .layer_norm(option() && s.precision == F32);
    let batch = s.pick(&[1, 1, 2, 3, 9, 26]);
    let length = s.int(1..=4);
    let features = s.channels();
    let cells = s.channels().max(3);
    let outputs = if layer.projection { s.channels() } else { cells };
    let vector = |data_type, scale| s.constant(s.numbers([cells], float_or(s, data_type, scale), [-0.5, 0.5]));

    let mut operands = vec![
        s.input(if layer.time_major { [length, batch, features] } else { [batch, length, features] }),
        s.feed(s.numbers([batch, outputs], s.covering([-1.0, 1.0]), [-1.0, 1.0])),
        s.feed(s.numbers([batch, cells], float_or(s, DataType::I16, 0.5f32.powi(s.int(9..=15) as i32)), [-1.0, 1.0])),
    ];
    for gate in usize::from(layer.coupled_gates)..4 {
        let weights = matrix(s, cells, features);
        let bias =
            vector(DataType::I32, s.info(operands[0]).quant_params().scale * s.info(weights).quant_params().scale);
        let by_rows = s.precision == DynamicRange && s.one_in(2);
        let recurrent = if by_rows { s.constant(s.weights(&[cells, outputs], 0)) } else { matrix(s, cells, outputs) };
        operands.extend([weights, recurrent, bias]);
        operands.extend((layer.peephole && gate != 2).then(|| vector(DataType::I16, 1.0 / 32768.0)));
        operands.extend(layer.layer_norm.then(|| vector(DataType::I16, 1.0 / 32768.0)));
    }
    operands.extend(layer.projection.then(|| matrix(s, outputs, cells)));
    // Each time point is a layer of its own, in effect.
    let (tolerance, length) = (s.tolerance.get(), length as i64);
    s.tolerance.set(Tolerance {
        steps: tolerance.steps * length,
        wide_steps: INT16_TABLE_LSBS as i64 * length,
        ..tolerance
    });
    s.add(layer, &operands);
}

/// The sums, the first state and the recurrent weights of a layer with so many gates.
fn recurrent_operands(s: &Sketch, gates: usize, units: usize) -> Vec<ulna_core::ValueId> {
    let batch = s.pick(&[1, 1, 2, 3, 27]);
    let mut operands = vec![s.input([s.int(1..=4), batch, gates * units])];
    operands.push(s.feed_or_constant(s.numbers([batch, units], DataType::F32, [-1.0, 1.0])));
    operands.extend((0..gates).map(|_| matrix(s, units, units)));
    operands
}

fn gru(s: &Sketch) {
    let units = s.channels();
    let mut operands = recurrent_operands(s, 3, units);
    operands.push(s.constant(s.numbers([units], DataType::F32, [-0.5, 0.5])));
    s.add(Gru::new().resets_late(s.one_in(2)), &operands);
}

fn rnn(s: &Sketch) {
    let function = s.pick(&[ActivationFunction::TanH, ActivationFunction::ReLu, ActivationFunction::Sigmoid]);
    s.add(Rnn::new().activation(Activation::new(function)), &recurrent_operands(s, 1, s.channels()));
}

fn weighted_gather(s: &Sketch) {
    let x = s.input(s.dims(1..=4));
    let (axis, shape) = (s.axis(x), s.shape(x));
    let position = shape.axis(axis).expect("it is one of the input's");
    let table = [if position > 0 && s.one_in(2) { shape[0] } else { 1 }, s.int(1..=5), s.channels()];
    let positions = s.numbers(table, DataType::I32, [0.0, shape[position] as f32 - 1.0]);
    let weights = s.numbers(table, DataType::F32, [0.0, 1.0]);
    s.add(WeightedGather::new(axis), &[x, s.feed_or_constant(positions), s.feed_or_constant(weights)]);
}

fn svdf(s: &Sketch) {
    let batch = s.int(1..=2);
    let features = s.channels();
    let rank = s.int(1..=2);
    let memory = s.pick(&[1, 2, 5, 19]);
    let filters = rank * s.channels();
    let time = s.numbers([filters, memory], float_or(s, DataType::I16, 1e-4), [-0.5, 0.5]);
    let time = if s.precision == DynamicRange { matrix(s, filters, memory) } else { s.constant(time) };
    let state = s.feed(s.numbers([batch, filters * memory], float_or(s, DataType::I16, 2e-4), [-1.0, 1.0]));
    let mut operands = vec![s.input([batch, features]), matrix(s, filters, features), time, state];
    if s.one_in(2) {
        let (data_type, reach) = if s.is_quantized() { (DataType::I32, 1e7) } else { (DataType::F32, 0.5) };
        operands.push(s.constant(s.numbers([filters / rank], data_type, [-reach, reach])));
    }
    s.add(Svdf::new(rank), &operands);
}

fn random(s: &Sketch) {
    let (batch, distribution) =
        (s.int(1..=3), s.pick(&[Distribution::Uniform, Distribution::Normal, Distribution::Categorical]));
    let mut operands = vec![s.feed(s.numbers([], DataType::I64, [0.0, 1000.0]))];
    operands.extend((distribution == Distribution::Categorical).then(|| s.input([batch, s.channels()])));
    s.add(Random::new(distribution, vec![batch, s.channels()]).seed([s.int(0..=9) as i64, 1]), &operands);
}

fn rfft(s: &Sketch) {
    s.add(
        Rfft2d::new([s.pick(&[1, 1, 2, 4, 16]), s.pick(&[2, 4, 8, 32, 256])]),
        &[s.input([2, s.int(1..=5), s.int(5..=33)])],
    );
}

fn detection(s: &Sketch) {
    let (boxes, classes) = (s.pick(&[1, 5, 30, 200]), s.pick(&[1, 2, 3, 21]));
    let operands = [
        s.feed(s.numbers([1, boxes, s.int(4..=5)], s.covering([-2.0, 2.0]), [-2.0, 2.0])),
        s.feed(s.numbers([1, boxes, classes + s.int(0..=1)], s.covering([0.0, 1.0]), [0.0, 1.0])),
        s.constant(s.numbers([boxes, 4], s.covering([0.0, 1.0]), [0.2, 0.8])),
    ];
    let layer = DetectionPostProcess::new(classes, s.pick(&[1, 4, 40]))
        .max_classes_per_detection(s.int(1..=3))
        .detections_per_class(s.pick(&[2, 100]))
        .score_threshold(s.pick(&[0.0, 0.3, 0.9]))
        .regular_nms(s.one_in(2));
    s.add(layer, &operands);
}

fn suppression(s: &Sketch) {
    let boxes = s.int(1..=30);
    let [corners, scores] = [&[boxes, 4][..], &[boxes]].map(|dims| s.feed(s.numbers(dims, DataType::F32, [0.0, 1.0])));
    let threshold = || s.constant(s.numbers([1], DataType::F32, [0.2, 0.5]));
    let mut operands = vec![corners, scores, threshold(), threshold()];
    operands.extend(s.one_in(2).then(threshold));
    s.add(NonMaxSuppression::new(5), &operands);
}

fn regions(s: &Sketch) {
    let corners = s.feed(s.numbers([3, 4], DataType::F32, [-1.0, 7.0]));
    let layer = RoiAlign::new([2, 3]).samples(s.int(0..=2)).max(s.one_in(2));
    s.add(layer, &[s.input([2, 5, 6, s.channels()]), corners, s.feed(s.indices([3], 2))]);
}
