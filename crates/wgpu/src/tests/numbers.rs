//! Arguments and sums at which a GPU's floats are not enough.

use ulna_core::layers::*;
use ulna_core::{Backend, DataType, Encoding, Graph, Layer, QuantParams, Quantization, Tensor, TensorInfo};

use super::{gpu, run};
use crate::{AdapterKind, Wgpu};

/// Software has the fewest threads, and so the longest sum in each.
fn backend() -> Option<Wgpu> {
    gpu(AdapterKind::Software, wgpu::Limits::default()).map(|gpu| Wgpu::on(Ok(gpu)))
}

/// A graph of one layer, whose operands are constants but for the first.
fn single(layer: impl Into<Layer>, operands: &[Tensor], result: impl Into<Encoding>) -> Graph {
    let mut graph = Graph::new();
    let mut values = vec![graph.input("x", operands[0].info().clone())];
    values.extend(operands[1..].iter().map(|tensor| graph.constant(tensor.clone())));
    let y = graph.add_as(layer, &values, result).unwrap();
    graph.output("y", y).unwrap();
    graph
}

fn result(backend: &Wgpu, layer: impl Into<Layer>, operands: &[Tensor], result: impl Into<Encoding>) -> Tensor {
    let graph = single(layer, operands, result);
    assert_eq!(backend.supports(graph.node(0)), Ok(()));
    run(backend, &graph, &operands[..1]).unwrap().remove(0)
}

fn vector(values: &[f32]) -> Tensor {
    Tensor::from_values([values.len()], values).unwrap()
}

fn unit(data_type: DataType) -> Encoding {
    Encoding::quantized(data_type, 1.0, 0)
}

/// A tensor with a stored number for each position.
fn stored(dims: &[usize], encoding: impl Into<Encoding>, number: impl Fn(usize) -> i64) -> Tensor {
    let mut tensor = Tensor::zeros(TensorInfo::new(dims, encoding).unwrap()).unwrap();
    tensor.set_i64(&(0..tensor.info().elements()).map(number).collect::<Vec<_>>()).unwrap();
    tensor
}

/// Floats of either sign, with exponents in a range.
fn scattered(seed: u64, exponents: std::ops::Range<i32>) -> impl Iterator<Item = f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..4000).map(move |_| {
        let magnitude = (1.0 + random.f32()) * 2f32.powi(random.i32(exponents.clone()));
        if random.bool() { magnitude } else { -magnitude }
    })
}

#[test]
fn sines_and_cosines_of_any_size() {
    let Some(backend) = backend() else { return };
    let chosen = [0.0, 1.0, std::f32::consts::PI, 100.3, 80_000.1, 1e6, 3e7, 1e9, f32::MAX, f32::MIN];
    let angles: Vec<_> = chosen.into_iter().chain(scattered(1, -10..127)).collect();
    for operation in [UnaryOperation::Sin, UnaryOperation::Cos] {
        let found = result(&backend, ElementwiseUnary::new(operation), &[vector(&angles)], DataType::F32).to_f32();
        for (&angle, found) in angles.iter().zip(found) {
            // WGSL promises no more than this of the built-in functions.
            let expected = operation.evaluate(angle);
            assert!((found - expected).abs() <= 0.5f32.powi(11), "{operation:?} of {angle} is {found}, not {expected}");
        }
    }
}

#[test]
fn the_sign_of_nan_is_nan() {
    let Some(backend) = backend() else { return };
    let layer = ElementwiseUnary::new(UnaryOperation::Sign);
    let found = result(&backend, layer, &[vector(&[-3.0, 0.0, 0.5, f32::NAN])], DataType::F32).to_f32();
    assert!(found[..3] == [-1.0, 0.0, 1.0] && found[3].is_nan(), "{found:?}");
}

#[test]
fn a_quantization_may_take_ties_to_even() {
    let Some(backend) = backend() else { return };
    let (layer, encoding) = (Quantize::new().ties_to_even(true), Encoding::quantized(DataType::I8, 0.25, 1));
    let found = result(&backend, layer, &[vector(&[0.125, 0.375, 0.625, -0.125, -0.625, 0.126, 1e9])], encoding);
    assert_eq!(found.to_i64(), [1, 3, 3, 1, -1, 2, 127]);
}

#[test]
fn floored_quotients_and_remainders_are_exact() {
    let Some(backend) = backend() else { return };
    let mut pairs = vec![(0.5, 0.1), (0.7, 0.1), (1e7, std::f32::consts::TAU), (123_456_792.0, 7.0), (3e9, 1000.5)];
    pairs.extend([(1e5, 1e-3), (6.0, 3.0), (-6.0, 3.0), (0.0, -2.0), (-1e-20, 1e20), (3e38, 1e-20), (2.0, -2.0)]);
    pairs.extend(scattered(2, -5..25).zip(scattered(3, -5..5)).chain(scattered(4, -60..60).zip(scattered(5, -60..60))));
    // Just at, above and below a multiple.
    let multiples = scattered(6, -5..5).zip(1..).map(|(b, times)| (b * times as f32, b));
    pairs.extend(multiples.flat_map(|(a, b)| [(a, b), (a.next_up(), b), (a.next_down(), b)]));
    let (a, b): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
    for operation in [BinaryOperation::FloorDiv, BinaryOperation::FloorMod] {
        let found = result(&backend, ElementwiseBinary::new(operation), &[vector(&a), vector(&b)], DataType::F32);
        for (&(a, b), found) in pairs.iter().zip(found.to_f32()) {
            let expected = operation.evaluate(a, b);
            let is_huge = operation == BinaryOperation::FloorDiv && expected.abs() > 1e9;
            let is_near = is_huge && (expected.is_infinite() || (found / expected - 1.0).abs() < 1e-6);
            assert!(found == expected || is_near, "{operation:?} of {a} and {b} is {found}, not {expected}");
        }
    }
}

#[test]
fn long_quantized_sums_are_exact() {
    let Some(backend) = backend() else { return };
    // The halves cancel, but for the first element.
    for (data_type, count, large) in
        [(DataType::I16, 45_000, 32_767), (DataType::I16, 1 << 20, 32_767), (DataType::I8, 1 << 20, 127)]
    {
        let encoding = Encoding::quantized(data_type, 0.37, 0);
        let term = |at: usize| if at < count / 2 { large - 21 * i64::from(at == 0) } else { -large };
        let input = stored(&[count, 1], encoding.clone(), term);
        let sum = result(&backend, Reduce::new(ReduceOperation::Sum).axes(Some(vec![0])), &[input], encoding);
        assert_eq!(sum.to_i64(), [-21], "{count} of {data_type}");
    }
}

#[test]
fn the_mean_of_a_flat_image_is_its_value() {
    let Some(backend) = backend() else { return };
    for (data_type, zero_point, value) in
        [(DataType::I8, -128, 21), (DataType::U8, 3, 255), (DataType::I16, 0, -32_735)]
    {
        let encoding = Encoding::quantized(data_type, 0.37, zero_point);
        let average = |size| Layer::from(Pooling2d::new(PoolingAlgorithm::Average, size));
        let cases = [
            ([1024, 1024], Reduce::new(ReduceOperation::Mean).into()),
            ([1024, 1024], average([1024, 1024])),
            ([181, 182], average([181, 181])),
            ([181, 182], Pooling2d::new(PoolingAlgorithm::L2, [181, 181]).into()),
        ];
        for ([height, width], layer) in cases {
            let is_l2 = matches!(&layer, Layer::Pooling2d(pool) if pool.algorithm == PoolingAlgorithm::L2);
            let input = stored(&[1, height, width, 1], encoding.clone(), |_| value);
            let means = result(&backend, layer.clone(), &[input], encoding.clone()).to_i64();
            let expected = if is_l2 { value.abs() } else { value };
            assert!(means.iter().all(|&mean| mean == expected), "{layer:?} of {data_type} gives {means:?}");
        }
    }
}

#[test]
fn a_quantized_batched_gemm_of_long_rows_is_exact() {
    let Some(backend) = backend() else { return };
    for (data_type, large, k) in [(DataType::I8, 127, 100_002), (DataType::I16, 32_767, 4002)] {
        // The accumulator rises, falls back to zero, and gets 3 times 7.
        let left = |at: usize| {
            if at >= k - 2 {
                3
            } else if at < k / 2 - 1 {
                large
            } else {
                -large
            }
        };
        let right =
            |at: usize| if at >= k - 2 { 7 * (k - 1 - at) as i64 } else { large - (at % (k / 2 - 1) % 5) as i64 };
        let operands = [stored(&[1, k], unit(data_type), left), stored(&[k, 1], unit(data_type), right)];
        assert_eq!(result(&backend, BatchMatMul::new(), &operands, unit(data_type)).to_i64(), [21], "{data_type}");
    }
}

#[test]
fn a_quantized_depthwise_filter_of_any_width_is_exact() {
    let Some(backend) = backend() else { return };
    for width in [17, 301] {
        let bytes = Encoding::quantized(DataType::U8, 0.37, 0);
        let bias = stored(&[1], DataType::I32, |_| 21 - 255 * 253 * 15 * width as i64);
        let [input, weights] = [255, 253].map(|value| stored(&[1, 15, width, 1], bytes.clone(), |_| value));
        let encoding = Encoding::quantized(DataType::U8, 0.37 * 0.37, 0);
        let found = result(&backend, DepthwiseConvolution2d::new(), &[input, weights, bias], encoding);
        assert_eq!(found.to_i64(), [21], "15 by {width}");
    }
}

#[test]
fn what_32_bits_cannot_hold_is_declined() {
    let Some(backend) = backend() else { return };
    let dense = |weight: i64| {
        let input = stored(&[1, 100_000], Encoding::quantized(DataType::I8, 1.0, -128), |_| 127);
        let graph = single(
            FullyConnected::new(),
            &[input, stored(&[1, 100_000], unit(DataType::I8), |_| weight)],
            unit(DataType::I8),
        );
        backend.supports(graph.node(0))
    };
    assert_eq!([dense(-84), dense(-85)], [Ok(()), Err("its accumulators could overflow 32 bits".into())]);

    let shifted = stored(&[2, 2], Encoding::quantized(DataType::I16, 1.0, -32_768), |_| 32_767);
    let graph = single(BatchMatMul::new(), &[shifted.clone(), shifted], unit(DataType::I16));
    assert_eq!(backend.supports(graph.node(0)), Err("its int16 operands have zero points".into()));

    // The kernels requantize in floats, which have 24 bits.
    for [from, to] in [[DataType::I16, DataType::I32], [DataType::I32, DataType::I16], [DataType::I32, DataType::I32]] {
        let graph = single(Quantize::new(), &[stored(&[4], unit(from), |_| 1)], Encoding::quantized(to, 1e-4, 0));
        assert!(backend.supports(graph.node(0)).unwrap_err().ends_with("not with int32[4]"), "{from} to {to}");
    }
}

#[test]
fn each_channel_of_uint8_weights_has_its_own_scale_and_zero_point() {
    let Some(backend) = backend() else { return };
    let params = [(1.0, 128), (2.0, 120), (0.5, 140)].map(|(scale, zero_point)| QuantParams { scale, zero_point });
    let weights = |dims: &[usize], axis| {
        stored(dims, Encoding::with(DataType::U8, Quantization::per_channel(axis, params)), |_| 130)
    };
    let cases: [(Layer, _, usize); 4] = [
        (FullyConnected::new().into(), weights(&[3, 1], 0), 1),
        (Convolution2d::new().into(), weights(&[3, 1, 1, 1], 0), 1),
        (TransposeConvolution2d::new().into(), weights(&[3, 1, 1, 1], 0), 1),
        (DepthwiseConvolution2d::new().into(), weights(&[1, 1, 1, 3], 3), 3),
    ];
    for (layer, weights, channels) in cases {
        for encoding in [DataType::F32.into(), Encoding::quantized(DataType::U8, 1.0, 100)] {
            let info = TensorInfo::new([1, 1, 1, channels], encoding.clone()).unwrap();
            let input = Tensor::from_f32(info, &vec![2.0; channels]).unwrap();
            let found = result(&backend, layer.clone(), &[input, weights.clone()], encoding);
            assert_eq!(found.to_f32(), [4.0, 40.0, -10.0], "{} of {}", layer.kind(), found.info());
        }
    }
}

#[test]
fn an_int8_bilinear_resize_samples_the_exact_positions() {
    let Some(backend) = backend() else { return };
    let stripes = stored(&[1, 1, 256, 1], unit(DataType::I8), |at| [-100, 100][at % 2]);
    let found = result(&backend, Resize::new(ResizeMethod::Bilinear, [1, 1920]), &[stripes], unit(DataType::I8));
    // Every fifteenth column lies on an even pixel, and the third after it two fifths of the way to the next.
    for columns in found.to_i64().chunks(15) {
        assert_eq!([columns[0], columns[3]], [-100, -20]);
    }
}
