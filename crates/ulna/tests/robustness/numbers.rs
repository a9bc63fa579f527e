//! The rules of docs/limits.md for NaN, infinity, denormals and empty tensors.

use ulna::layers::{ActivationFunction as A, BinaryOperation as B, ReduceOperation as R, UnaryOperation as U, *};
use ulna::{DataType, Encoding, Graph, Layer, Loader, Tensor, TensorInfo};

use crate::{floats, loaders, single};

const NAN: f32 = f32::NAN;
const INF: f32 = f32::INFINITY;
const DENORMAL: f32 = 1e-40;

/// The result, when every input is given the same values.
fn run(loader: &Loader, graph: &Graph, values: &[f32]) -> Vec<f32> {
    let mut session = loader.compile(graph.clone()).unwrap().session().unwrap();
    (0..graph.inputs().len()).for_each(|at| session.input_mut(at).unwrap().set_f32(values).unwrap());
    session.run().unwrap();
    session.output(0).unwrap().to_f32()
}

fn same(found: &[f32], expected: &[f32]) -> bool {
    let same = |(a, b): (&f32, &f32)| a == b || a.is_nan() && b.is_nan() || ((a - b) / b).abs() < 1e-4;
    found.len() == expected.len() && found.iter().zip(expected).all(same)
}

#[test]
fn each_element_follows_ieee_754() {
    let activation = |function| Layer::from(Activation::new(function));
    let unary = |operation| Layer::from(ElementwiseUnary::new(operation));
    let cases = [
        (activation(A::ReLu), 1, [NAN, INF, 0.0, DENORMAL]),
        (Activation::bounded_relu(0.0, 6.0).into(), 1, [NAN, 6.0, 0.0, DENORMAL]),
        (activation(A::Sigmoid), 1, [NAN, 1.0, 0.0, 0.5]),
        (activation(A::TanH), 1, [NAN, 1.0, -1.0, DENORMAL]),
        (unary(U::Exp), 1, [NAN, INF, 0.0, 1.0]),
        (unary(U::Log), 1, [NAN, INF, NAN, -92.1034]),
        (unary(U::Sin), 1, [NAN, NAN, NAN, DENORMAL]),
        (unary(U::Floor), 1, [NAN, INF, -INF, 0.0]),
        (activation(A::Elu), 1, [NAN, INF, -1.0, DENORMAL]),
        (unary(U::Abs), 1, [NAN, INF, INF, DENORMAL]),
        (unary(U::Sqrt), 1, [NAN, INF, NAN, 1e-20]),
        (unary(U::Acosh), 1, [NAN, INF, NAN, NAN]),
        (unary(U::Sign), 1, [NAN, 1.0, -1.0, 1.0]),
        (ElementwiseBinary::new(B::Add).into(), 2, [NAN, INF, -INF, 2.0 * DENORMAL]),
        (ElementwiseBinary::new(B::Sub).into(), 2, [NAN, NAN, NAN, 0.0]),
        (ElementwiseBinary::new(B::Div).clamp(Clamp::RELU6).into(), 2, [NAN, NAN, NAN, 1.0]),
    ];
    // Short rows and long ones take different loops.
    for ((layer, operands, expected), times) in cases.iter().flat_map(|case| [(case, 1), (case, 25)]) {
        let graph = single(layer.clone(), &vec![floats(&[4 * times]); *operands]);
        for loader in loaders() {
            let found = run(&loader, &graph, &[NAN, INF, -INF, DENORMAL].repeat(times));
            // The fast sigmoid stops at the neighbourhood of the least normal number.
            let flushed: Vec<_> = found.iter().map(|&x| if (1e-39..2e-38).contains(&x) { 0.0 } else { x }).collect();
            assert!(same(&flushed, &expected.repeat(times)), "{layer:?} gives {found:?}");
        }
    }
}

#[test]
fn layers_of_whole_rows() {
    let cases: [(Layer, &[f32], &[f32]); 9] = [
        (Softmax::new().into(), &[-INF, 1.0, 1.0], &[0.0, 0.5, 0.5]),
        (Softmax::new().into(), &[1.0, NAN, 1.0], &[NAN; 3]),
        (Softmax::new().into(), &[-INF; 3], &[NAN; 3]),
        (L2Normalization::new().into(), &[1.0, NAN, 1.0], &[NAN; 3]),
        (Reduce::new(R::Sum).into(), &[INF, 1.0, -INF], &[NAN]),
        (Reduce::new(R::Sum).into(), &[], &[0.0]),
        (Reduce::new(R::Mean).into(), &[], &[NAN]),
        (Reduce::new(R::Max).into(), &[], &[-INF]),
        (TopK::new(2).into(), &[1.0, NAN, INF], &[NAN, INF]),
    ];
    for (layer, row, expected) in cases {
        for loader in loaders() {
            let found = run(&loader, &single(layer.clone(), &[floats(&[1, row.len()])]), row);
            assert!(same(&found, expected), "{layer:?} of {row:?} gives {found:?}");
        }
    }
}

#[test]
fn the_fast_backends_take_denormal_weights_for_zero() {
    let cases: [(Layer, &[usize], &[usize]); 3] = [
        (FullyConnected::new().into(), &[2, 4], &[4, 4]),
        (Convolution2d::new().into(), &[1, 3, 3, 4], &[4, 2, 2, 4]),
        (DepthwiseConvolution2d::new().into(), &[1, 3, 3, 4], &[1, 2, 2, 4]),
    ];
    for (layer, input, weights) in cases {
        let ones = vec![1.0; input.iter().product()];
        let results = |weight: f32| {
            let mut graph = Graph::new();
            let x = graph.input("x", floats(input));
            let [weights, bias] = [weights, &[4]].map(|shape| {
                graph.constant(Tensor::from_values(shape, &vec![weight; shape.iter().product()]).unwrap())
            });
            let y = graph.add(layer.clone(), &[x, weights, bias]).unwrap();
            graph.output("y", y).unwrap();
            loaders().map(|loader| run(&loader, &graph, &ones))
        };
        let [reference, fast] = results(DENORMAL);
        assert!(reference.iter().all(|&sum| sum > 0.0) && fast.iter().all(|&sum| sum == 0.0), "{layer:?}: {fast:?}");
        let [reference, fast] = results(f32::MIN_POSITIVE);
        assert!(same(&fast, &reference), "{layer:?}: {fast:?}");
    }
}

#[test]
fn conversions_to_integers_saturate() {
    let cases: [(Layer, Encoding, _); 2] = [
        (Quantize::new().into(), Encoding::quantized(DataType::I8, 1.0, 0), [127.0, -128.0, 127.0, 0.0]),
        (Cast::new().into(), DataType::I16.into(), [32767.0, -32768.0, 32767.0, 0.0]),
    ];
    for (layer, encoding, expected) in cases {
        let mut graph = Graph::new();
        let x = graph.input("x", floats(&[4]));
        let y = graph.add_as(layer, &[x], encoding).unwrap();
        graph.output("y", y).unwrap();
        loaders().iter().for_each(|loader| assert_eq!(run(loader, &graph, &[INF, -INF, 1e20, DENORMAL]), expected));
    }
}

/// The fast backends take Winograd's method here, with tiles of 4×4 results.
#[test]
fn a_value_reaches_only_the_results_whose_window_holds_it() {
    const SIDE: usize = 24;
    const CHANNELS: usize = 32;
    let mut random = fastrand::Rng::with_seed(0);
    let mut noise = |count, reach: f32| Vec::from_iter((0..count).map(|_| reach * (2.0 * random.f32() - 1.0)));
    let mut graph = Graph::new();
    let x = graph.input("x", floats(&[1, SIDE, SIDE, CHANNELS]));
    let shift =
        graph.constant(Tensor::from_values([1, SIDE, SIDE, CHANNELS], &noise(SIDE * SIDE * CHANNELS, 1.0)).unwrap());
    let filter = Tensor::from_values([CHANNELS, 3, 3, CHANNELS], &noise(CHANNELS * 9 * CHANNELS, 0.1)).unwrap();
    let bias = Tensor::from_values([CHANNELS], &noise(CHANNELS, 1.0)).unwrap();
    let operands = [x, graph.constant(filter), graph.constant(bias)];
    let y = graph.add(Convolution2d::new().padding([[1; 2]; 2]), &operands).unwrap();
    let y = graph.add(ElementwiseBinary::new(B::Add).clamp(Clamp::RELU), &[y, shift]).unwrap();
    graph.output("y", y).unwrap();
    let clean = noise(SIDE * SIDE * CHANNELS, 1.0);
    let [reference, fast] = loaders();
    for (place, outlier) in [NAN, INF, -INF, -3.4e38, 1e20, 1e6, 65535.0, -9999.0].into_iter().enumerate() {
        let mut image = clean.clone();
        let pixels = [[0, place], [8 + place / 4, 8 + place % 4], [SIDE - 1, SIDE - 1 - place]];
        for [row, column] in pixels {
            image[(row * SIDE + column) * CHANNELS + place] = outlier;
        }
        for (at, (found, expected)) in
            run(&fast, &graph, &image).iter().zip(run(&reference, &graph, &image)).enumerate()
        {
            let (y, x) = (at / CHANNELS / SIDE, at / CHANNELS % SIDE);
            let holds_outlier = pixels.iter().any(|&[row, column]| row.abs_diff(y) <= 1 && column.abs_diff(x) <= 1);
            let rounding = if holds_outlier && outlier.is_finite() { 1e-6 * outlier.abs() } else { 0.0 };
            let is_near = (found - expected).abs() <= 1e-3 * expected.abs().max(1.0) + rounding;
            assert!(is_near || same(&[*found], &[expected]), "with {outlier}, result {at} is {found}, not {expected}");
        }
    }
}

/// The results of a 3×3 convolution of a 24×24 image whose windows miss the pixel (13, 13).
fn results_away_from_a_pixel(loader: &Loader, filter: &Tensor, image: &[f32]) -> Vec<f32> {
    let mut graph = Graph::new();
    let operands = [graph.input("x", floats(&[1, 24, 24, 32])), graph.constant(filter.clone())];
    let y = graph.add(Convolution2d::new().padding([[1; 2]; 2]), &operands).unwrap();
    graph.output("y", y).unwrap();
    let results = run(loader, &graph, image);
    let away = (0..24 * 24usize).filter(|pixel| (pixel / 24).abs_diff(13).max((pixel % 24).abs_diff(13)) > 1);
    away.flat_map(|pixel| results[32 * pixel..][..32].to_vec()).collect()
}

#[test]
fn a_large_channel_with_small_weights_hides_no_outlier() {
    let mut random = fastrand::Rng::with_seed(0);
    let weight = |at: usize| (random.f32() - 0.5) * if at.is_multiple_of(32) { 1e-5 } else { 0.2 };
    let filter = Tensor::from_values([32, 3, 3, 32], &Vec::from_iter((0..32 * 9 * 32).map(weight))).unwrap();
    let mut image = Vec::from_iter((0..24 * 24 * 32).map(|at| if at % 32 == 0 { 1e4 } else { random.f32() }));
    image[(13 * 24 + 13) * 32 + 5] = 65535.0;
    let [expected, found] = loaders().map(|loader| results_away_from_a_pixel(&loader, &filter, &image));
    assert!(found.iter().zip(&expected).all(|(found, expected)| (found - expected).abs() < 1e-4));
}

#[test]
fn a_tap_of_zero_keeps_an_outlier_out() {
    let mut random = fastrand::Rng::with_seed(0);
    let weight = |at: usize| if matches!(at / 32 % 9, 1 | 4) { 0.0 } else { (random.f32() - 0.5) / 64.0 };
    let filter = Tensor::from_values([32, 3, 3, 32], &Vec::from_iter((0..32 * 9 * 32).map(weight))).unwrap();
    let mut graph = Graph::new();
    let operands = [graph.input("x", floats(&[1, 24, 24, 32])), graph.constant(filter)];
    let y = graph.add(Convolution2d::new().padding([[1; 2]; 2]), &operands).unwrap();
    graph.output("y", y).unwrap();
    let mut image = vec![1.0; 24 * 24 * 32];
    image[(13 * 24 + 13) * 32..][..32].fill(-3.4e38);
    let [expected, found] = loaders().map(|loader| run(&loader, &graph, &image));
    for at in [13, 14].into_iter().flat_map(|row| (row * 24 + 13) * 32..(row * 24 + 14) * 32) {
        assert!((found[at] - expected[at]).abs() < 1e-5, "{} for {}", found[at], expected[at]);
    }
}

#[test]
fn quantized_weights_do_not_spread_an_outlier() {
    let info = TensorInfo::new([32, 3, 3, 32], Encoding::quantized(DataType::I8, 0.01, 3)).unwrap();
    let filter = Tensor::new(info, &Vec::from_iter((0..32 * 9 * 32).map(|at| (at % 41) as i8 - 20))).unwrap();
    let mut image = vec![1.0; 24 * 24 * 32];
    image[(13 * 24 + 13) * 32] = -3.4e38;
    assert!(results_away_from_a_pixel(&Loader::new(), &filter, &image).iter().all(|result| result.abs() < 10.0));
}

#[test]
fn a_sum_of_missing_pixels_does_not_overflow_on_the_way() {
    let mut graph = Graph::new();
    let x = graph.input("x", floats(&[1, 24, 24, 32]));
    let weights = [[0.75f32; 16], [-0.75; 16]].concat().repeat(32 * 9);
    let filter = graph.constant(Tensor::from_values([32, 3, 3, 32], &weights).unwrap());
    let y = graph.add(Convolution2d::new().padding([[1; 2]; 2]), &[x, filter]).unwrap();
    graph.output("y", y).unwrap();
    let mut image = vec![0.0; 24 * 24 * 32];
    image[(13 * 24 + 13) * 32..][..32].fill(-3.4e38);
    for loader in loaders() {
        assert!(run(&loader, &graph, &image).iter().all(|result| result.abs() < 1e34));
    }
}
