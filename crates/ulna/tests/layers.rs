//! The layers and options that TFLite lacks, and every spatial layer in both layouts, against values worked out from
//! their definitions. Each case runs on the bare reference kernel and, through the passes, on the default backends.

use ulna::layers::*;
use ulna::{DataType, Encoding, Graph, Layer, Loader, Tensor};

const LAYOUTS: [DataLayout; 2] = [DataLayout::ChannelsLast, DataLayout::ChannelsFirst];

fn floats(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::from_values(shape, values).unwrap()
}

/// An image or a volume of the given extent, from the values of each channel. The batch comes first in `dims`.
fn planes(layout: DataLayout, dims: &[usize], channels: &[&[f32]]) -> Tensor {
    let pixels = dims[1..].iter().product::<usize>();
    let count = channels.len();
    let (shape, value): (_, &dyn Fn(usize) -> f32) = match layout {
        DataLayout::ChannelsLast => ([dims, &[count]].concat(), &|at| channels[at % count][at / count]),
        _ => ([&dims[..1], &[count], &dims[1..]].concat(), &|at| {
            channels[at / pixels % count][at / pixels / count * pixels + at % pixels]
        }),
    };
    floats(&shape, &(0..dims[0] * pixels * count).map(value).collect::<Vec<_>>())
}

/// The first operand is the graph's input, and the others are constants.
#[track_caller]
fn check(layer: impl Into<Layer>, operands: &[Tensor], expected: &[Tensor]) {
    let mut graph = Graph::new();
    let mut values = vec![graph.input("x", operands[0].info().clone())];
    values.extend(operands[1..].iter().map(|operand| graph.constant(operand.clone())));
    for result in graph.add_node("", layer, &values, &[]).unwrap() {
        graph.output("", result).unwrap();
    }
    let reference = ulna_cpu_ref::evaluate(graph.node(0), &operands.iter().collect::<Vec<_>>()).unwrap();
    let mut session = Loader::new().compile(graph).unwrap().session().unwrap();
    session.set_input(0, operands[0].clone()).unwrap();
    session.run().unwrap();
    for found in [reference, session.outputs().cloned().collect()] {
        let near = |(found, expected): (&Tensor, &Tensor)| {
            found.shape() == expected.shape()
                && found.to_f32().iter().zip(expected.to_f32()).all(|(a, b)| (a - b).abs() < 1e-4)
        };
        assert!(found.len() == expected.len() && found.iter().zip(expected).all(near), "{found:?} is not {expected:?}");
    }
}

/// One image of 2 by 2 pixels and two channels.
fn square(layout: DataLayout) -> Tensor {
    planes(layout, &[1, 2, 2], &[&[1., 2., 3., 4.], &[0., -2., 4., 3.]])
}

#[test]
fn batch_normalization() {
    for layout in LAYOUTS {
        let [mean, variance, beta, gamma] = [[1., 2.], [3., 15.], [10., 0.], [1., -2.]].map(|pair| floats(&[2], &pair));
        let expected = planes(layout, &[1, 2, 2], &[&[10., 10.5, 11., 11.5], &[1., 2., -1., -0.5]]);
        check(
            BatchNormalization::new().epsilon(1.).layout(layout),
            &[square(layout), mean, variance, beta, gamma],
            &[expected],
        );
    }
}

#[test]
fn instance_normalization() {
    for layout in LAYOUTS {
        // The variances are 9, 0, 1 and 144; with epsilon, their roots are 5, 4, √17 and √160.
        let input = planes(layout, &[2, 1, 2], &[&[1., 7., 5., 5.], &[0., 2., 12., -12.]]);
        let (small, large) = (2. / 17f32.sqrt(), 24. / 160f32.sqrt());
        let expected =
            planes(layout, &[2, 1, 2], &[&[-0.2, 2.2, 1., 1.], &[1. - small, 1. + small, 1. + large, 1. - large]]);
        check(InstanceNormalization::new().gamma(2.).beta(1.).epsilon(16.).layout(layout), &[input], &[expected]);
    }
}

#[test]
fn local_and_l2_normalization() {
    for layout in LAYOUTS {
        let layer = Normalization::new(3).beta(1.).layout(layout);
        let row = |channels| planes(layout, &[1, 1, 3], channels);
        let input = [row(&[&[1., 3., 2.], &[0., 4., 0.]])];
        check(layer.clone(), &input, &[row(&[&[1. / 2., 3. / 26., 2. / 5.], &[0., 4. / 26., 0.]])]);
        let within = layer.channel(NormalizationChannel::Within);
        check(within.clone(), &input, &[row(&[&[1. / 11., 3. / 15., 2. / 14.], &[0., 4. / 17., 0.]])]);
        let contrast = row(&[&[-1. / 3., 1. / 3., -1. / 3.], &[-2. / 9., 8. / 35., -2. / 9.]]);
        check(within.method(NormalizationMethod::LocalContrast), &input, &[contrast]);
        check(L2Normalization::new().layout(layout), &input, &[row(&[&[1., 0.6, 1.], &[0., 0.8, 0.]])]);
    }
}

#[test]
fn channel_shuffle() {
    for (layout, axis) in LAYOUTS.into_iter().zip([3, 1]) {
        let [a, b, c, d, e, f]: [&[f32]; 6] = [&[0., 6.], &[1., 7.], &[2., 8.], &[3., 9.], &[4., 10.], &[5., 11.]];
        let input = planes(layout, &[1, 1, 2], &[a, b, c, d, e, f]);
        let expected = planes(layout, &[1, 1, 2], &[a, d, b, e, c, f]);
        check(ChannelShuffle::new(2, axis), &[input], &[expected]);
    }
}

#[test]
fn pooling_3d() {
    for layout in LAYOUTS {
        let input = [planes(layout, &[1, 2, 1, 3], &[&[1., 2., 3., 2., 4., 9.], &[-1., -1., -7., -1., -1., -1.]])];
        for (algorithm, expected) in [
            (PoolingAlgorithm::Max, [[4., 9.], [-1., -1.]]),
            (PoolingAlgorithm::Average, [[2.25, 4.5], [-1., -2.5]]),
            (PoolingAlgorithm::L2, [[2.5, 27.5f32.sqrt()], [1., 13f32.sqrt()]]),
        ] {
            let expected = planes(layout, &[1, 1, 1, 2], &[&expected[0], &expected[1]]);
            check(Pooling3d::new(algorithm, [2, 1, 2]).layout(layout), &input, &[expected]);
        }
    }
}

#[test]
fn pooling_with_counted_padding_and_an_overhanging_window() {
    for layout in LAYOUTS {
        let row = |channels: &[&[f32]]| [planes(layout, &[1, 1, channels[0].len()], channels)];
        let input = row(&[&[2., 4., 6., 8.], &[-2., 0., 2., 1.]]);
        let layer = Pooling2d::new(PoolingAlgorithm::Average, [1, 2]);
        let layer = layer.stride([1, 2]).padding([[0, 0], [1, 0]]).layout(layout);
        check(layer.clone(), &input, &row(&[&[2., 5.], &[-2., 1.]]));
        let layer = layer.padding_method(PaddingMethod::IgnoreValue).rounding(OutputShapeRounding::Ceiling);
        check(layer, &input, &row(&[&[1., 5., 8.], &[-1., 1., 1.]]));
    }
}

#[test]
fn convolutions() {
    for layout in LAYOUTS {
        // Two output channels, each of 1 by 2 taps on two input channels.
        let filter = planes(layout, &[2, 1, 2], &[&[1., 0., 0., 1.], &[0., 10., 2., 0.]]);
        let bias = floats(&[2], &[0.5, 0.]);
        let operands = [square(layout), filter, bias];
        check(
            Convolution2d::new().layout(layout),
            &operands,
            &[planes(layout, &[1, 2, 1], &[&[-18.5, 33.5], &[2., 12.]])],
        );

        let spread: [&[f32]; 2] = [&[1.5, 2.5, -19.5, 3.5, 44.5, 30.5], &[0., -3., 2., 8., 9., 4.]];
        check(TransposeConvolution2d::new().layout(layout), &operands, &[planes(layout, &[1, 2, 3], &spread)]);

        let filter = floats(&[1, 2, 1, 2], &[1., 2., 10., 1.]);
        let expected = planes(layout, &[1, 1, 2], &[&[31., 42.], &[4., -1.]]);
        check(DepthwiseConvolution2d::new().layout(layout), &[square(layout), filter], &[expected]);

        let volume = planes(layout, &[1, 2, 1, 2], &[&[1., 2., 3., 4.], &[0., -2., 4., 3.]]);
        let filter = floats(&[2, 1, 1, 2, 1], &[1., 2., 10., 1.]);
        let expected = planes(layout, &[1, 1, 1, 2], &[&[35., 41.]]);
        check(Convolution3d::new().layout(layout), &[volume, filter], &[expected]);
    }
}

#[test]
fn resizing() {
    for layout in LAYOUTS {
        let expected = planes(layout, &[1, 1, 3], &[&[1., 1.5, 2.], &[0., -1., -2.]]);
        check(
            Resize::new(ResizeMethod::Bilinear, [1, 3]).align_corners(true).layout(layout),
            &[square(layout)],
            &[expected],
        );
        let expected = planes(layout, &[1, 3, 1], &[&[1., 1., 3.], &[0., 0., 4.]]);
        check(Resize::new(ResizeMethod::NearestNeighbor, [3, 1]).layout(layout), &[square(layout)], &[expected]);
    }
}

#[test]
fn blocks_of_space() {
    for layout in LAYOUTS {
        let space = [square(layout)];
        let depth = [planes(layout, &[1, 1, 1], &[&[1.], &[0.], &[2.], &[-2.], &[3.], &[4.], &[4.], &[3.]])];
        check(SpaceToDepth::new(2).layout(layout), &space, &depth);
        check(DepthToSpace::new(2).layout(layout), &depth, &space);

        let batch = [planes(layout, &[3, 2, 1], &[&[0., 0., 1., 3., 2., 4.], &[0., 0., 0., 4., -2., 3.]])];
        check(SpaceToBatchNd::new(vec![1, 3], vec![[0, 0], [1, 0]]).layout(layout), &space, &batch);
        check(BatchToSpaceNd::new(vec![1, 3], vec![[0, 0], [1, 0]]).layout(layout), &batch, &space);
    }
}

#[test]
fn permute_is_the_inverse_of_transpose() {
    let input = [floats(&[1, 2, 3], &[1., 2., 3., 4., 5., 6.])];
    check(Permute::new(vec![1, 2, 0]), &input, &[floats(&[3, 1, 2], &[1., 4., 2., 5., 3., 6.])]);
    check(Transpose::new(vec![1, 2, 0]), &input, &[floats(&[2, 3, 1], &[1., 2., 3., 4., 5., 6.])]);
}

#[test]
fn views_and_origins() {
    let whole = [floats(&[2, 3], &[1., 2., 3., 4., 5., 6.])];
    let overlapping = vec![Slice::new(vec![0, 1], vec![2, 2]), Slice::new(vec![1, 0], vec![1, 2])];
    check(Splitter::new(overlapping), &whole, &[floats(&[2, 2], &[2., 3., 5., 6.]), floats(&[1, 2], &[4., 5.])]);
    let parts = [floats(&[2, 1], &[3., 6.]), floats(&[1, 2], &[4., 5.]), floats(&[1, 2], &[1., 2.])];
    check(Concat::at(vec![vec![0, 2], vec![1, 0], vec![0, 0]]), &parts, &whole);
}

#[test]
fn scattering_functions() {
    use ScatterNdFunction::*;
    let operands =
        [Tensor::from_values([3, 1], &[2, 0, 2]).unwrap(), floats(&[3], &[9., -1., 2.]), floats(&[3], &[3., 4., 5.])];
    for (function, [first, last]) in
        [(Update, [-1., 2.]), (Add, [2., 16.]), (Sub, [4., -6.]), (Max, [3., 9.]), (Min, [-1., 2.]), (Mul, [-3., 90.])]
    {
        check(ScatterNd::new(function, vec![3]), &operands, &[floats(&[3], &[first, 4., last])]);
    }
}

#[test]
fn fake_quantization_moves_its_range_onto_zero() {
    // Four values one apart: -1.2 to 1.8 becomes -1 to 2.
    let layer = FakeQuantization::new().min(-1.2).max(1.8).bits(2);
    let input = floats(&[5], &[-3., -0.4, 0.6, 1.7, 9.]);
    check(layer, &[input], &[floats(&[5], &[-1., 0., 1., 2., 2.])]);
}

#[test]
fn activations_with_parameters() {
    use ActivationFunction::*;
    let input = [floats(&[2], &[-1., 4.])];
    for (function, expected) in [
        (Linear, [-1.5, 8.5]),
        (TanH, [-0.92423, 1.92806]),
        (BoundedReLu, [0.5, 2.]),
        (SoftReLu, [0.31326, 4.01815]),
        (Elu, [-1.26424, 4.]),
    ] {
        check(Activation::new(function).a(2.).b(0.5), &input, &[floats(&[2], &expected)]);
    }
}

#[test]
fn softmax_and_dense_weights_along_other_axes() {
    let input = floats(&[2, 2], &[0., 5., 3f32.ln(), 5.]);
    check(Softmax::new().axis(0), &[input], &[floats(&[2, 2], &[0.25, 0.5, 0.75, 0.5])]);
    let operands = [floats(&[1, 2], &[1., 10.]), floats(&[2, 3], &[1., 2., 3., 4., 5., 6.])];
    check(FullyConnected::new().inputs_first(true), &operands, &[floats(&[1, 3], &[41., 52., 63.])]);
}

#[test]
fn one_lstm_cell_gives_its_states() {
    // With an input of 1 and an output state of 2, the accumulators of the four gates are 0, ln 3, 1 and -ln 3.
    let (one, ln3) = (|value| floats(&[1, 1], &[value]), 3f32.ln());
    let gates = [[2., -1., 0.], [0., 0., ln3], [1., 0.5, -1.], [-ln3, 0., 0.]];
    let gates =
        gates.into_iter().flat_map(|[input, recurrent, bias]| [one(input), one(recurrent), floats(&[1], &[bias])]);
    let operands: Vec<_> = [one(1.), one(2.), one(0.4)].into_iter().chain(gates).collect();
    let cell = 0.75 * 0.4 + 0.5 * 1f32.tanh();
    check(Lstm::new(), &operands, &[one(0.25 * cell.tanh()), one(0.25 * cell.tanh()), one(cell)]);
}

#[test]
fn quantized_layers_without_an_integer_kernel_round_the_real_result() {
    let quantized =
        |values| floats(&[1, 1, 1, 2], values).encode(Encoding::quantized(DataType::U8, 0.25, 100)).unwrap();
    let [mean, variance, beta, gamma] = [[1., 0.], [9., 1.], [0., 0.], [1., 99.]].map(|pair| floats(&[2], &pair));
    let operands = [quantized(&[3., 1.]), mean, variance, beta, gamma];
    check(BatchNormalization::new(), &operands, &[quantized(&[0.75, 38.75])]);
}
