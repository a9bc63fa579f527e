//! Long sums keep their accuracy on the fast backends, as they do on the reference.

use ulna::DataType::{F32, I8, I16, U8};
use ulna::layers::*;
use ulna::{Encoding, Graph, Layer, Tensor, TensorInfo};

use crate::loaders;

/// The dequantized results on each backend, when all operands are the same tensor.
fn results(layer: impl Into<Layer>, input: &Tensor, operands: usize, result: &Encoding) -> [Vec<f32>; 2] {
    let mut graph = Graph::new();
    let x = graph.input("x", input.info().clone());
    let y = graph.add_as(layer, &vec![x; operands], result.clone()).unwrap();
    graph.output("y", y).unwrap();
    loaders().map(|loader| {
        let mut session = loader.compile(graph.clone()).unwrap().session().unwrap();
        session.set_input(0, input.clone()).unwrap();
        session.run().unwrap();
        session.output(0).unwrap().to_f32()
    })
}

fn filled(shape: &[usize], encoding: &Encoding, value: impl Fn(usize) -> f32) -> Tensor {
    let info = TensorInfo::new(shape, encoding.clone()).unwrap();
    Tensor::from_f32(info.clone(), &(0..info.elements()).map(value).collect::<Vec<_>>()).unwrap()
}

#[track_caller]
fn assert_all_near(results: [Vec<f32>; 2], expected: f32, tolerance: f32) {
    for found in results.iter().flatten() {
        assert!((found - expected).abs() <= tolerance, "{found} is not {expected}");
    }
}

#[test]
fn the_mean_of_a_large_even_image_is_its_value() {
    let cases = [
        (Encoding::quantized(I8, 1.0, -100), 221.0, 0.0),
        (Encoding::quantized(U8, 1.0, 0), 251.0, 0.0),
        (Encoding::quantized(I16, 1.0, 0), 30_001.0, 0.0),
        (F32.into(), 0.7, 0.7e-4),
    ];
    for (encoding, value, tolerance) in cases {
        let image = filled(&[1, 700, 900, 3], &encoding, |_| value);
        let average = |size| Pooling2d::new(PoolingAlgorithm::Average, size).stride(size).into();
        let mean = Reduce::new(ReduceOperation::Mean);
        let layers: [Layer; 4] =
            [mean.clone().axes(Some(vec![1, 2])).into(), mean.into(), average([700, 900]), average([700, 450])];
        for layer in layers {
            assert_all_near(results(layer, &image, 1, &encoding), value, tolerance);
        }
    }
}

#[test]
fn a_sum_of_int16_that_nearly_cancels_is_exact() {
    let encoding = Encoding::quantized(I16, 0.3, 0);
    let values = filled(&[45_000, 2], &encoding, |at| 0.3 * if at < 45_000 { 30_001.0 } else { -30_000.0 });
    let sum = Reduce::new(ReduceOperation::Sum).axes(Some(vec![0]));
    assert_all_near(results(sum, &values, 1, &encoding), 0.3 * 22_500.0, 0.1);
}

#[test]
fn a_long_row_of_int16_is_multiplied_exactly() {
    // Every power of two, so that the longest row that the fast backends take is among them.
    for length in (10..=20).map(|power| 1 << power) {
        let row = filled(&[1, length], &Encoding::quantized(I16, 0.001, 0), |_| 0.7);
        let step = length as f32 / 65_536.0;
        let products = results(BatchMatMul::new().transpose_y(true), &row, 2, &Encoding::quantized(I16, step, 0));
        assert_all_near(products, 0.49 * length as f32, 4.0 * step);
    }
}

#[test]
fn a_long_row_is_normalized_exactly() {
    const LENGTH: usize = 1 << 22;
    let row = filled(&[1, LENGTH], &F32.into(), |_| 0.7);
    assert_all_near(results(L2Normalization::new(), &row, 1, &F32.into()), 1.0 / 2048.0, 1e-5 / 2048.0);
}
