//! Long sums and wide integers keep all their bits.

use ulna_core::DataType::{F32, I8, I16, I32, I64, U8};
use ulna_core::layers::*;
use ulna_core::{DataType, Encoding, Graph, Layer, Tensor, TensorInfo};

fn stored(dims: &[usize], encoding: Encoding, values: impl IntoIterator<Item = i64, IntoIter: Clone>) -> Tensor {
    let mut tensor = Tensor::zeros(TensorInfo::new(dims, encoding).unwrap()).unwrap();
    tensor.set_i64(&values.into_iter().cycle().take(tensor.info().elements()).collect::<Vec<_>>()).unwrap();
    tensor
}

fn scaled(data_type: DataType, scale: f32) -> Encoding {
    Encoding::quantized(data_type, scale, 0)
}

fn evaluate(layer: impl Into<Layer>, operands: &[&Tensor], result: Encoding) -> Tensor {
    let mut graph = Graph::new();
    let inputs: Vec<_> = operands.iter().map(|operand| graph.input("", operand.info().clone())).collect();
    graph.add_as(layer, &inputs, result).unwrap();
    ulna_cpu_ref::evaluate(graph.node(0), operands).unwrap().remove(0)
}

#[test]
fn reductions_may_pass_32_bits() {
    let values = &stored(&[1 << 17], scaled(I16, 1.0), [30_000]);
    assert_eq!(evaluate(Reduce::new(ReduceOperation::Mean), &[values], scaled(I16, 1.0)).to_i64(), [30_000]);
    assert_eq!(evaluate(Reduce::new(ReduceOperation::Sum), &[values], scaled(I16, 262_144.0)).to_i64(), [15_000]);
}

#[test]
fn a_convolution_may_pass_32_bits() {
    let values = &stored(&[1, 1, 1, 1 << 16], scaled(U8, 1.0), [200]);
    assert_eq!(evaluate(Convolution2d::new(), &[values, values], scaled(U8, 65_536.0 * 400.0)).to_i64(), [100]);
}

#[test]
fn a_long_softmax_still_sums_to_one() {
    let values = &stored(&[1 << 14], scaled(I8, 0.1), [5]);
    let shares = evaluate(Softmax::new(), &[values], Encoding::quantized(I16, 1.0 / 65536.0, -32768));
    assert_eq!(shares.to_f32().iter().sum::<f32>(), 1.0);
}

#[test]
fn small_floats_are_not_lost_after_a_large_one() {
    let values = &Tensor::from_values([1025], &[&[16_777_216.0f32][..], &[1.0; 1024]].concat()).unwrap();
    assert_eq!(evaluate(CumulativeSum::new(0), &[values], F32.into()).to_f32()[1024], 16_778_240.0);
}

#[test]
fn requantizing_to_a_wide_integer_keeps_the_low_bits() {
    let values = &stored(&[3], scaled(I16, 60_001.0), [32_767, -32_768, 1]);
    for wide in [I32, I64] {
        let expected = [32_767 * 60_001, -32_768 * 60_001, 60_001];
        assert_eq!(evaluate(Quantize::new(), &[values], scaled(wide, 1.0)).to_i64(), expected);
    }
    assert_eq!(
        evaluate(Quantize::new(), &[values], scaled(I32, 0.25)).to_i64()[..2],
        [i32::MAX, i32::MIN].map(i64::from)
    );
}
