//! Layers that take positions or give them, at sizes that backends cut into pieces.

use ulna_core::layers::*;
use ulna_core::{DataType, Tensor};

use super::Precision::{F32, I8, I32, U8};
use super::{FLOAT, Kind, NUMBERS};
use crate::sketch::Sketch;

pub const KINDS: &[Kind] = &[
    ("Gather:large", &[F32, U8], 6, gather),
    ("Gather:ranges", &[F32, I8], 16, gather_ranges),
    ("GatherNd:large", &[F32, U8], 3, gather_nd),
    ("ScatterNd:large", NUMBERS, 6, scatter_nd),
    ("OneHot:large", &[F32, U8], 3, one_hot),
    ("NonZero:sparse", &[F32, I32], 6, non_zero),
    ("TopK:long", NUMBERS, 8, top_k),
    ("ArgMinMax:columns", &[F32, I32], 8, arg_min_max),
    ("Pad:mirrored", &[F32, I8], 8, mirrored),
    ("NonMaxSuppression:many", FLOAT, 9, suppression),
    ("RoiAlign:many", FLOAT, 8, regions),
];

fn gather(s: &Sketch) {
    let dims = [s.int(1..=3), s.int(1..=60), s.int(20..=90), s.pick(&[1, 1, 3, 20])];
    let batch_dims = s.int(0..=2);
    let positions = s.indices([&dims[..batch_dims], &[s.int(1..=150)]].concat(), dims[2]);
    // The layer before it lets a backend make the table a few rows at a time.
    let table = s.add(Activation::relu(), &[s.input(dims)]);
    s.add(Gather::new().axis(2).batch_dims(batch_dims), &[table, s.feed_or_constant(positions)]);
}

/// Constant indices that rise, fall or repeat, as exporters pad, roll and flip with.
fn gather_ranges(s: &Sketch) {
    let dims = [s.pick(&[1, 2, 70]), s.int(30..=60), s.pick(&[1, 1, 3, 20])];
    let mut indices = Vec::new();
    for _ in 0..s.int(1..=5) {
        let (start, step) = (s.int(9..=11) as i32, s.pick(&[1, 1, 0, -1, 2]));
        indices.extend((0..s.int(1..=9) as i32).map(|at| start + at * step));
    }
    let indices = Tensor::from_values([indices.len()], &indices).expect("the shape is their number");
    s.add(Gather::new().axis(1), &[s.input(dims), s.constant(indices)]);
}

fn gather_nd(s: &Sketch) {
    let coordinates = s.indices([s.int(1000..=5000), s.int(1..=3)], 7);
    s.add(GatherNd::new(), &[s.input([7, 9, s.int(7..=12)]), s.feed(coordinates)]);
}

fn scatter_nd(s: &Sketch) {
    use ScatterNdFunction::*;
    let dims = vec![s.int(100..=150), s.int(100..=150), s.pick(&[1, 2, 5])];
    let (count, depth) = (s.int(1..=300), s.int(1..=2));
    let updates = s.input([&[count], &dims[depth..]].concat());
    let mut operands = vec![s.feed(s.indices([count, depth], 100)), updates];
    if !s.one_in(3) {
        operands.push(s.feed(s.like(updates, &dims)));
    }
    let function = if s.is_quantized() { Update } else { s.pick(&[Update, Add, Add, Sub, Max, Min]) };
    s.add(ScatterNd::new(function, dims), &operands);
}

fn one_hot(s: &Sketch) {
    let on = s.input([1]);
    let indices = s.numbers([s.int(20..=60), s.int(20..=60)], s.pick(&[DataType::I32, DataType::I64]), [-3.0, 40.0]);
    s.add(OneHot::new(s.int(1..=37)).axis(s.int(0..=2) as i32), &[s.feed(indices), on, s.feed(s.like(on, [1]))]);
}

/// The input is a constant, since other inputs would have another count.
fn non_zero(s: &Sketch) {
    let dims = [s.dims(0..=2), vec![s.int(1..=200)]].concat();
    let data_type = s.pick(&[s.precision.data_type(), DataType::Bool]);
    let (mut input, rarity) = (s.numbers(dims, data_type, [0.0, 0.0]), s.pick(&[1, 3, 50]));
    let values: Vec<_> = (0..input.info().elements()).map(|at| i64::from(at == 0 || s.one_in(rarity))).collect();
    input.set_i64(&values).expect("there is one for each element");
    let count = values.iter().sum::<i64>() as usize;
    s.add_as(NonZero::new(count), &[s.constant(input)], s.pick(&[DataType::I32, DataType::I64]));
}

fn top_k(s: &Sketch) {
    let length = s.int(50..=2000);
    let x = s.input([s.int(1..=12), length]);
    let encodings = [s.info(x).encoding().clone(), s.pick(&[DataType::I32, DataType::I64]).into()];
    s.add_all(TopK::new(s.pick(&[1, 5, 16, 49, length])), &[x], &encodings);
}

fn arg_min_max(s: &Sketch) {
    let mut input = s.data([s.int(1..=2), s.int(1..=21), s.int(4..=600)]);
    if let Ok(values) = input.values_mut::<f32>() {
        for value in values {
            *value = s.pick(&[*value, *value, value.round(), f32::NAN, f32::NEG_INFINITY]);
        }
    }
    let function = s.pick(&[ArgMinMaxFunction::Min, ArgMinMaxFunction::Max]);
    s.add_as(ArgMinMax::new(function).axis(1), &[s.feed(input)], DataType::I64);
}

fn mirrored(s: &Sketch) {
    let dims = [s.int(1..=30), s.int(2..=40), s.int(2..=90)];
    let padding = dims.iter().map(|&dim| [s.int(0..=dim - 1), s.pick(&[0, dim / 2, dim - 1])]).collect();
    s.add(Pad::new(padding).mode(s.pick(&[PaddingMode::Reflect, PaddingMode::Symmetric])), &[s.input(dims)]);
}

fn suppression(s: &Sketch) {
    let boxes = s.int(1..=400);
    let corners = s.feed(s.numbers([boxes, 4], DataType::F32, [0.0, 1.0]));
    let scores = s.input([boxes]);
    let overlap = s.constant(s.numbers([1], DataType::F32, [0.1, 0.7]));
    let least_score = s.constant(s.numbers([1], DataType::F32, [-1.0, 0.5]));
    let mut operands = vec![corners, scores, overlap, least_score];
    if s.one_in(3) {
        operands.push(s.constant(s.numbers([1], DataType::F32, [0.1, 0.7])));
    }
    s.add(NonMaxSuppression::new(s.pick(&[1, 20, 500])), &operands);
}

fn regions(s: &Sketch) {
    let count = s.int(1..=40);
    let corners = s.feed(s.numbers([count, 4], DataType::F32, [-8.0, 50.0]));
    let layer = RoiAlign::new([s.int(1..=4), s.int(1..=4)]).scale(0.5).samples(s.int(0..=2));
    let layer = layer.half_pixel_centers(s.one_in(2)).max(s.one_in(3));
    s.add(layer, &[s.input([3, 20, s.int(1..=24), s.channels()]), corners, s.feed(s.indices([count], 3))]);
}
