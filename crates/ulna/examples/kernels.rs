//! Times each kind of kernel alone, on one thread and on operands that fit the cache.

use std::time::Duration;

use anyhow::Result;
use ulna::layers::*;
use ulna::{DataType, Encoding, Graph, Layer, Loader, Tensor, TensorInfo};

const RUNS: usize = 200;

fn main() -> Result<()> {
    let (padded, halved) = ([[1; 2]; 2], [2; 2]);
    let depthwise = DepthwiseConvolution2d::new().clamp(Clamp::RELU6);
    let cases: [(Layer, &[usize], &[usize]); 16] = [
        (FullyConnected::new().into(), &[96, 256], &[64, 256]),
        (FullyConnected::new().into(), &[96, 256], &[24, 256]),
        (FullyConnected::new().clamp(Clamp::RELU6).into(), &[384, 16], &[96, 16]),
        (FullyConnected::new().into(), &[1, 256], &[256, 256]),
        (Convolution2d::new().stride(halved).into(), &[1, 65, 65, 3], &[32, 3, 3, 3]),
        (Convolution2d::new().stride(halved).into(), &[1, 25, 25, 32], &[32, 3, 3, 32]),
        (Convolution2d::new().padding(padded).into(), &[1, 24, 24, 32], &[32, 3, 3, 32]),
        (depthwise.clone().padding(padded).into(), &[1, 16, 32, 64], &[1, 3, 3, 64]),
        (depthwise.clone().stride(halved).into(), &[1, 17, 49, 64], &[1, 3, 3, 64]),
        (depthwise.padding([[2; 2]; 2]).into(), &[1, 16, 32, 64], &[1, 5, 5, 64]),
        (Pooling2d::new(PoolingAlgorithm::Max, [3, 3]).stride(halved).into(), &[1, 25, 25, 64], &[]),
        (Pooling2d::new(PoolingAlgorithm::Average, [14, 14]).into(), &[1, 14, 14, 128], &[]),
        (ElementwiseBinary::new(BinaryOperation::Add).into(), &[128, 128], &[128, 128]),
        (Activation::new(ActivationFunction::Gelu).into(), &[128, 128], &[]),
        (Resize::new(ResizeMethod::Bilinear, [32, 32]).into(), &[1, 16, 16, 32], &[]),
        (Softmax::new().into(), &[128, 128], &[]),
    ];
    println!("type             us   GMAC/s     GB/s  layer and kernels");
    for encoding in [DataType::F32.into(), Encoding::quantized(DataType::I8, 1.0 / 64.0, 0)] {
        for (layer, input, constant) in &cases {
            time(layer, &encoding, input, constant)?;
        }
    }
    Ok(())
}

fn time(layer: &Layer, encoding: &Encoding, input: &[usize], constant: &[usize]) -> Result<()> {
    let noise = |shape: &[usize]| {
        let info = TensorInfo::new(shape, encoding.clone())?;
        let values: Vec<_> = (0..info.elements()).map(|_| fastrand::f32() - 0.5).collect();
        Tensor::from_f32(info, &values)
    };
    let (mut graph, input) = (Graph::new(), noise(input)?);
    let mut operands = vec![graph.input("input", input.info().clone())];
    if !constant.is_empty() {
        operands.push(graph.constant(noise(constant)?));
    }
    let output = graph.add(layer.clone(), &operands)?;
    graph.output("output", output)?;
    let multiply_adds = graph.node(0).multiply_adds();
    let bytes = input.info().bytes() + graph.info(output).bytes();

    let mut session = Loader::new().threads(1).compile(graph)?.session()?;
    session.set_input(0, input)?;
    let kernels: Vec<_> = session.profile()?.into_iter().map(|step| step.kernel).collect();
    let mut best = Duration::MAX;
    for _ in 0..RUNS {
        best = best.min(session.profile()?.iter().map(|step| step.time).sum());
    }
    let [us, gmac, gb] = [
        1e6 * best.as_secs_f64(),
        multiply_adds as f64 / best.as_nanos() as f64,
        bytes as f64 / best.as_nanos() as f64,
    ];
    println!("{:<9}{us:>10.1}{gmac:>9.1}{gb:>9.1}  {}: {}", encoding.data_type, layer.kind(), kernels.join(" "));
    Ok(())
}
