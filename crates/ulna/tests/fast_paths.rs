//! Proof that the fast backends take their fast paths. Their answers are held to the reference elsewhere.

use std::io::{Write, stderr};

use ulna::layers::*;
use ulna::{DataType, Encoding, Graph, Layer, Loader, Step, Tensor, TensorInfo, ValueId};

struct Net {
    graph: Graph,
    encoding: Encoding,
    random: fastrand::Rng,
    threads: usize,
}

impl Net {
    fn new(encoding: impl Into<Encoding>, shape: [usize; 4]) -> (Self, ValueId) {
        let (mut graph, encoding) = (Graph::new(), encoding.into());
        let input = graph.input("input", TensorInfo::new(shape, encoding.clone()).unwrap());
        (Self { graph, encoding, random: fastrand::Rng::with_seed(0), threads: 1 }, input)
    }

    fn noise(&mut self, shape: &[usize]) -> Tensor {
        let values: Vec<_> = (0..shape.iter().product()).map(|_: usize| self.random.f32() - 0.5).collect();
        Tensor::from_f32(TensorInfo::new(shape, self.encoding.clone()).unwrap(), &values).unwrap()
    }

    fn add(&mut self, layer: impl Into<Layer>, operands: &[ValueId]) -> ValueId {
        self.graph.add(layer, operands).unwrap()
    }

    fn weighted(&mut self, layer: impl Into<Layer>, input: ValueId, shape: [usize; 4]) -> ValueId {
        let weights = self.noise(&shape);
        let weights = self.graph.constant(weights);
        self.add(layer, &[input, weights])
    }

    /// A dense layer of 64 inputs, with weights of four bits.
    fn in_blocks(&mut self, input: ValueId, outputs: usize) -> ValueId {
        let bytes: Vec<_> = (0..outputs * 32).map(|_| self.random.u8(..)).collect();
        let weights = Tensor::from_values([outputs, 2, 16], &bytes).unwrap();
        let [weights, scales] = [weights, self.noise(&[outputs, 2])].map(|tensor| self.graph.constant(tensor));
        self.add(BlockFullyConnected::new(4).quantize_inputs(true), &[input, weights, scales])
    }

    /// The steps and the result of one run, or `None` without a fast backend.
    fn run(self, output: ValueId, loader: Loader) -> Option<(Vec<Step>, Vec<f32>)> {
        self.run_on(None, output, loader)
    }

    /// The same on another backend, if one is given.
    fn run_on(mut self, backend: Option<&str>, output: ValueId, loader: Loader) -> Option<(Vec<Step>, Vec<f32>)> {
        let [fast, _] = ulna::default_backends()[..] else {
            // The test harness would hide what `eprintln!` writes.
            stderr().write_all(b"skipped: there is no fast backend for this processor\n").unwrap();
            return None;
        };
        self.graph.output("output", output).unwrap();
        let input = self.noise(&self.graph.info(self.graph.inputs()[0].value).shape());
        let mut session = loader
            .backends([backend.unwrap_or(fast)])
            .threads(self.threads)
            .compile(self.graph)
            .unwrap()
            .session()
            .unwrap();
        session.set_input(0, input).unwrap();
        Some((session.profile().unwrap(), session.output(0).unwrap().to_f32()))
    }

    /// Checks how each kernel's name begins, and its layers. A `+` marks one that is chained to the one before.
    #[track_caller]
    fn assert_steps(self, output: ValueId, expected: &[(&str, &[&str])]) {
        let Some((steps, _)) = self.run(output, Loader::new()) else { return };
        let matches = |(step, (kernel, layers)): (&Step, &(&str, &[&str]))| {
            step.kernel.starts_with(kernel) && step.layers == *layers
        };
        assert!(steps.len() == expected.len() && steps.iter().zip(expected).all(matches), "{steps:#?}");
    }
}

#[track_caller]
fn assert_near(found: &[f32], expected: &[f32], share_of_largest: f32) {
    let largest = expected.iter().fold(0.0f32, |largest, value| largest.max(value.abs()));
    assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() <= share_of_largest * largest));
}

#[test]
fn a_bottleneck_is_one_chain_with_the_sum_in_its_epilogue() {
    let (mut net, x) = Net::new(DataType::F32, [1, 48, 48, 16]);
    let wide = net.weighted(Convolution2d::new(), x, [96, 1, 1, 16]);
    let wide = net.add(Activation::new(ActivationFunction::HardSwish), &[wide]);
    let wide = net.weighted(DepthwiseConvolution2d::new().padding([[1; 2]; 2]), wide, [1, 3, 3, 96]);
    let narrow = net.weighted(Convolution2d::new(), wide, [16, 1, 1, 96]);
    let sum = net.add(ElementwiseBinary::new(BinaryOperation::Add), &[x, narrow]);
    net.assert_steps(
        sum,
        &[
            ("GEMM f32", &["Convolution2d", "Activation"]),
            ("+ depthwise f32", &["DepthwiseConvolution2d"]),
            ("+ GEMM f32", &["Convolution2d", "ElementwiseBinary"]),
        ],
    );
}

/// The rows are long, so the band is a ring, and they are many, so it wraps.
#[test]
fn a_depthwise_filter_reads_a_band_of_long_rows_as_it_would_the_whole_image() {
    for (stride, threads) in [(1, 1), (2, 1), (1, 2), (2, 2)] {
        let run = |backend| {
            let (mut net, x) = Net::new(DataType::F32, [2, 37, 96, 4]);
            let wide = net.weighted(Convolution2d::new(), x, [64, 1, 1, 4]);
            let filter = DepthwiseConvolution2d::new().stride([stride; 2]).padding([[1; 2]; 2]);
            let filtered = net.weighted(filter, wide, [1, 3, 3, 64]);
            net.threads = threads;
            net.run_on(backend, filtered, Loader::new())
        };
        let (Some((steps, found)), Some((_, expected))) = (run(None), run(Some("cpu-ref"))) else { return };
        assert!(steps[1].kernel.starts_with("+ depthwise"), "{steps:#?}");
        assert_near(&found, &expected, 1e-5);
    }
}

#[test]
fn a_filter_bank_writes_channels_first_without_a_transposition() {
    let run = |loader: Loader| {
        let (mut net, x) = Net::new(DataType::F32, [2, 9, 40, 1]);
        let layer = Convolution2d::new().stride([2, 3]).dilation([1, 2]).padding([[1, 0], [2, 3]]).clamp(Clamp::RELU);
        let [filters, biases] = [net.noise(&[64, 2, 3, 1]), net.noise(&[64])].map(|tensor| net.graph.constant(tensor));
        let y = net.add(layer, &[x, filters, biases]);
        let y = net.add(Transpose::new(vec![0, 3, 1, 2]), &[y]);
        net.run(y, loader)
    };
    let Some(((steps, found), (_, expected))) = run(Loader::new()).zip(run(Loader::new().optimize(false))) else {
        return;
    };
    assert!(steps.iter().all(|step| !step.layers.contains(&"Transpose")), "{steps:#?}");
    assert_near(&found, &expected, 1e-5);
}

#[test]
fn two_recurrent_layers_that_do_not_depend_on_each_other_run_side_by_side() {
    let run = |threads: usize| {
        let (mut net, x) = Net::new(DataType::F32, [1, 200, 2, 64]);
        let x = net.add(Reshape::new(vec![200, 2, 64]), &[x]);
        let [forward, backward] = [(); 2].map(|()| {
            let [state, weights] = [net.noise(&[2, 64]), net.noise(&[64, 64])].map(|tensor| net.graph.constant(tensor));
            net.add(Rnn::new(), &[x, state, weights])
        });
        let y = net.add(ElementwiseBinary::new(BinaryOperation::Sub), &[forward, backward]);
        net.threads = threads;
        net.run(y, Loader::new())
    };
    let Some(((steps, found), (_, expected))) = run(2).zip(run(1)) else { return };
    assert_eq!(steps[0].layers, ["Rnn", "Rnn"], "{steps:#?}");
    assert_eq!(found, expected);
}

#[test]
fn a_gated_feed_forward_block_with_weights_in_blocks_is_two_gemms() {
    let (mut net, x) = Net::new(DataType::F32, [1, 1, 3, 64]);
    let (gate, up) = (net.in_blocks(x, 64), net.in_blocks(x, 64));
    let sigmoid = net.add(Activation::new(ActivationFunction::Sigmoid), &[gate]);
    let silu = net.add(ElementwiseBinary::new(BinaryOperation::Mul), &[gate, sigmoid]);
    let gated = net.add(ElementwiseBinary::new(BinaryOperation::Mul), &[silu, up]);
    let down = net.in_blocks(gated, 64);
    let sum = net.add(ElementwiseBinary::new(BinaryOperation::Add), &[x, down]);
    let [dense, binary] = ["BlockFullyConnected", "ElementwiseBinary"];
    net.assert_steps(
        sum,
        &[("gated block GEMM", &[dense, "Activation", binary, dense, binary]), ("block GEMM", &[dense, binary])],
    );
}

#[test]
fn dense_layers_of_one_row_with_weights_in_blocks_are_one_gemm_whose_parts_are_views() {
    let (mut net, x) = Net::new(DataType::F32, [1, 1, 1, 64]);
    let products = [40, 8, 8].map(|outputs| net.in_blocks(x, outputs));
    let joined = net.add(Concat::new(3), &products);
    net.assert_steps(joined, &[("block GEMM 1x64 to 56", &["BlockFullyConnected"; 3]), ("", &["Concat"])]);
}

#[test]
fn a_run_of_functions_on_bytes_is_one_table() {
    let (mut net, x) = Net::new(Encoding::quantized(DataType::I8, 0.02, 3), [1, 4, 4, 8]);
    let gate = net.add(Activation::new(ActivationFunction::Sigmoid), &[x]);
    let silu = net.add(ElementwiseBinary::new(BinaryOperation::Mul), &[x, gate]);
    let y = net.add(Activation::new(ActivationFunction::TanH), &[silu]);
    net.assert_steps(y, &[("table i8", &["Activation", "ElementwiseBinary", "Activation"])]);
}

#[test]
fn reshapes_and_contiguous_slices_move_nothing() {
    let (mut net, x) = Net::new(DataType::F32, [2, 4, 4, 8]);
    let half = net.add(Slice::new(vec![1, 0, 0, 0], vec![1, 4, 4, 8]), &[x]);
    let rows = net.add(Reshape::new(vec![16, 8]), &[half]);
    let y = net.add(Softmax::new(), &[rows]);
    net.assert_steps(y, &[("softmax f32", &["Softmax"])]);
}

#[test]
fn a_run_of_float_arithmetic_is_one_pass_even_if_a_cheap_result_is_read_twice() {
    let (mut net, x) = Net::new(DataType::F32, [1, 4, 32, 32]);
    let greatest = net.add(Reduce::new(ReduceOperation::Max).axes(Some(vec![2, 3])).keep_dims(true), &[x]);
    let centered = net.add(ElementwiseBinary::new(BinaryOperation::Sub), &[x, greatest]);
    let scaled = net.add(ElementwiseBinary::new(BinaryOperation::Div), &[centered, greatest]);
    let shifted = net.add(ElementwiseBinary::new(BinaryOperation::Add), &[scaled, x]);
    let square = net.add(ElementwiseBinary::new(BinaryOperation::Mul), &[centered, centered]);
    let peak = net.add(Reduce::new(ReduceOperation::Max).axes(Some(vec![2, 3])).keep_dims(true), &[square]);
    let y = net.add(ElementwiseBinary::new(BinaryOperation::Mul), &[shifted, peak]);
    let (two, four) = (["ElementwiseBinary"; 2], ["ElementwiseBinary"; 4]);
    net.assert_steps(
        y,
        &[("reduction", &["Reduce"]), ("expression", &two), ("reduction", &["Reduce"]), ("expression", &four)],
    );
}

#[test]
fn a_convolution_to_one_channel_makes_columns_of_its_taps() {
    let (mut net, x) = Net::new(DataType::F32, [1, 100, 1, 32]);
    let y = net.weighted(Convolution2d::new(), x, [1, 7, 1, 32]);
    net.assert_steps(y, &[("GEMM f32 100x32 to 7", &["Convolution2d"]), ("col2im", &["Convolution2d"])]);
}

#[test]
fn a_mask_is_made_and_applied_without_the_reference_backend() {
    let (mut net, x) = Net::new(DataType::F32, [1, 2, 16, 16]);
    let turned = net.add(Transpose::new(vec![0, 1, 3, 2]), &[x]);
    let mask = net.add(Comparison::new(ComparisonOperation::Less), &[x, turned]);
    let masked = net.add(Select::new(), &[mask, x, turned]);
    let y = net.add(LogSoftmax::new(), &[masked]);
    net.assert_steps(
        y,
        &[
            ("transposition", &["Transpose"]),
            ("comparison f32", &["Comparison"]),
            ("selection", &["Select"]),
            ("log-softmax f32", &["LogSoftmax"]),
        ],
    );
}

#[test]
fn winograd_is_chosen_only_where_many_tiles_share_its_weights() {
    for (side, kernel) in [(24, "Winograd F(4,3)"), (2, "GEMM f32")] {
        let (mut net, x) = Net::new(DataType::F32, [1, side, side, 32]);
        let y = net.weighted(Convolution2d::new().padding([[1; 2]; 2]), x, [32, 3, 3, 32]);
        net.assert_steps(y, &[(kernel, &["Convolution2d"])]);
    }
}

/// One large value makes the quantization step so coarse that every other value becomes zero.
#[test]
fn every_method_quantizes_the_input_of_dynamic_range_weights() {
    let same = Convolution2d::new().padding([[1; 2]; 2]);
    let cases: [(Layer, &[usize]); 7] = [
        (Convolution2d::new().into(), &[8, 1, 1, 32]),
        (same.clone().into(), &[32, 3, 3, 32]),
        (same.clone().into(), &[2, 3, 3, 32]),
        (same.into(), &[32, 3, 3, 16]),
        (DepthwiseConvolution2d::new().into(), &[1, 3, 3, 32]),
        (TransposeConvolution2d::new().into(), &[8, 2, 2, 32]),
        (BatchMatMul::new().into(), &[2, 1, 32, 8]),
    ];
    for (layer, shape) in cases {
        let run = |small: f32| {
            let (mut net, x) = Net::new(DataType::F32, [2, 24, 24, 32]);
            let pixel = [vec![1000.0], vec![small; 31]].concat();
            let scales = net.graph.constant(Tensor::from_values([32], &pixel).unwrap());
            let x = net.add(Activation::new(ActivationFunction::Sigmoid), &[x]);
            let x = net.add(ElementwiseBinary::new(BinaryOperation::Mul), &[x, scales]);
            let weights = net.noise(shape).encode(Encoding::quantized(DataType::I8, 0.004, 0));
            let weights = net.graph.constant(weights.unwrap());
            let y = net.add(layer.clone(), &[x, weights]);
            net.run(y, Loader::new())
        };
        let Some(((steps, found), (_, expected))) = run(0.5).zip(run(0.0)) else { return };
        assert!(found == expected && found.iter().any(|&value| value != 0.0), "{steps:#?}");
    }
}

#[test]
fn int8_is_resized_at_exact_positions() {
    let resized = |encoding: Encoding| {
        let (mut net, x) = Net::new(encoding, [1, 256, 256, 1]);
        let y = net.add(Resize::new(ResizeMethod::Bilinear, [270, 1920]), &[x]);
        net.run(y, Loader::new())
    };
    let scale = 1.0 / 250.0;
    let both = resized(Encoding::quantized(DataType::I8, scale, 0)).zip(resized(DataType::F32.into()));
    let Some(((_, found), (_, exact))) = both else { return };
    assert_near(&found, &exact, 1.01 * scale / 0.5);
}

/// A result that is off by one LSB would be carried along for as long as a stream lasts.
#[test]
fn an_lstm_in_integers_gives_the_very_integers_of_the_reference() {
    let mut taken = 0;
    for case in
        (0..8).flat_map(|seed| Vec::from_iter(ulna_conformance::Suite::new().seed(seed).only("Lstm I8").cases()))
    {
        let mut session = Loader::new().compile(case.graph.clone()).unwrap().session().unwrap();
        for (position, input) in case.inputs.iter().enumerate() {
            session.set_input(position, input.clone()).unwrap();
        }
        taken += usize::from(session.profile().unwrap()[0].kernel.starts_with("LSTM i8"));
        assert!(session.outputs().eq(&case.reference().unwrap()), "{}", case.name);
    }
    assert!(taken > 100 || ulna::default_backends() == ["cpu-ref"], "{taken}");
}

fn has_f16() -> bool {
    #[cfg(target_arch = "aarch64")]
    return std::arch::is_aarch64_feature_detected!("fp16");
    #[cfg(not(target_arch = "aarch64"))]
    false
}

#[test]
fn f16_is_used_only_when_it_is_allowed_and_keeps_its_stated_error() {
    let run = |allowed| {
        let (mut net, x) = Net::new(DataType::F32, [1, 9, 9, 100]);
        let y = net.weighted(Convolution2d::new().stride([2, 2]).padding([[1; 2]; 2]), x, [40, 3, 3, 100]);
        net.run(y, Loader::new().allow_f16(allowed))
    };
    let Some(((plain, exact), (steps, found))) = run(false).zip(run(true)) else { return };
    assert!(plain[0].kernel.starts_with("GEMM f32"));
    assert_eq!(steps.iter().any(|step| step.kernel.starts_with("GEMM f16")), has_f16());
    assert_near(&found, &exact, 4e-3);
}

#[test]
fn in_f16_tensors_are_converted_only_at_the_edges_and_for_long_sums() {
    let run = |allowed| {
        let (mut net, x) = Net::new(DataType::F32, [1, 8, 8, 3]);
        let wide = net.weighted(Convolution2d::new(), x, [16, 1, 1, 3]);
        let filtered = net.weighted(DepthwiseConvolution2d::new().padding([[1; 2]; 2]), wide, [1, 3, 3, 16]);
        let active = net.add(Activation::new(ActivationFunction::HardSwish), &[filtered]);
        let pooled = net.add(Pooling2d::new(PoolingAlgorithm::Max, [2, 2]).stride([2, 2]), &[active]);
        let resized = net.add(Resize::new(ResizeMethod::Bilinear, [8, 8]), &[pooled]);
        let sum = net.add(ElementwiseBinary::new(BinaryOperation::Add), &[resized, wide]);
        let joined = net.add(Concat::new(3), &[sum, wide]);
        let padded = net.add(Pad::new(vec![[0; 2], [1; 2], [0; 2], [0; 2]]), &[joined]);
        let mean = net.add(Reduce::new(ReduceOperation::Mean).axes(Some(vec![1, 2])), &[padded]);
        net.run(mean, Loader::new().allow_f16(allowed))
    };
    let Some(((_, exact), (steps, found))) = run(false).zip(run(true)) else { return };
    let conversions =
        steps.iter().map(|step| step.kernel.trim_start_matches("+ ")).filter(|kernel| kernel.contains(" to f"));
    assert_eq!(conversions.count(), if has_f16() { 2 } else { 0 }, "{steps:#?}");
    assert_near(&found, &exact, 4e-3);
}

#[test]
fn in_f16_great_weights_and_squares_stay_finite() {
    let (mut net, x) = Net::new(DataType::F32, [1, 4, 4, 8]);
    let mut scaled = |input, factor: f32| {
        let weights = net.graph.constant(Tensor::from_values([8, 1, 1, 8], &[factor; 64]).unwrap());
        net.add(Convolution2d::new(), &[input, weights])
    };
    let (great, past_f16) = (scaled(x, 2000.0), scaled(x, 1e6));
    let squares = net.add(ElementwiseBinary::new(BinaryOperation::Mul), &[great, great]);
    let sum = net.add(ElementwiseBinary::new(BinaryOperation::Maximum), &[squares, past_f16]);
    let Some((_, found)) = net.run(sum, Loader::new().allow_f16(true)) else { return };
    assert!(found.iter().all(|value| value.is_finite()) && found.iter().any(|&value| value > 1e6), "{found:?}");
}

#[test]
fn of_a_uint8_input_only_the_row_that_is_read_is_converted() {
    let (mut net, input) = Net::new(Encoding::quantized(DataType::U8, 0.01, 128), [9, 4, 4, 8]);
    let indices = net.graph.constant(Tensor::from_values([3], &[7, 2, 3]).unwrap());
    let output = net.add(Gather::new(), &[input, indices]);
    net.assert_steps(output, &[("gather", &["Gather"]), ("uint8 to int8", &[]), ("int8 to uint8", &[])]);
}

#[test]
fn in_f16_small_bounds_and_great_operands_keep_their_meaning() {
    use ulna::layers::{Clamp, ElementwiseUnary, UnaryOperation};
    for case in ["bound", "residual", "factor"] {
        let (mut net, x) = Net::new(DataType::F32, [1, 4, 4, 8]);
        let zeros = net.graph.constant(Tensor::from_values([8, 1, 1, 8], &[0.0f32; 64]).unwrap());
        let clamp = if case == "bound" { Clamp { min: 1e-10, max: f32::INFINITY } } else { Clamp::NONE };
        let small = net.add(Convolution2d::new().clamp(clamp), &[x, zeros]);
        let output = match case {
            "bound" => net.add(ElementwiseUnary::new(UnaryOperation::Log), &[small]),
            "residual" => {
                let great = net.graph.constant(Tensor::from_values([1, 4, 4, 8], &[-1e9f32; 128]).unwrap());
                net.add(ElementwiseBinary::new(BinaryOperation::Add), &[small, great])
            }
            _ => {
                let mean = net.add(ulna::layers::Reduce::new(ulna::layers::ReduceOperation::Mean), &[small]);
                let epsilon = net.graph.constant(Tensor::from_values([1], &[1e-12f32]).unwrap());
                let variance = net.add(ElementwiseBinary::new(BinaryOperation::Add), &[mean, epsilon]);
                let factor = net.add(ElementwiseUnary::new(UnaryOperation::Rsqrt), &[variance]);
                net.add(ElementwiseBinary::new(BinaryOperation::Mul), &[small, factor])
            }
        };
        let Some((_, found)) = net.run(output, Loader::new().allow_f16(true)) else { return };
        assert!(found.iter().all(|value| value.is_finite()), "{case}: {found:?}");
    }
}

#[test]
fn constant_indices_that_are_a_few_ranges_need_no_table() {
    let (mut net, x) = Net::new(DataType::F32, [2, 3, 4, 6]);
    let indices = net.graph.constant(Tensor::from_values([9], &[2, 1, 0, 1, 2, 3, 4, 5, 5]).unwrap());
    let y = net.add(Gather::new().axis(3), &[x, indices]);
    net.assert_steps(y, &[("gather of ranges", &["Gather"])]);
}

#[test]
fn a_box_is_cut_at_a_computed_corner_without_a_table() {
    let (mut net, x) = Net::new(DataType::F32, [1, 9, 9, 3]);
    let corner = net.graph.input("corner", TensorInfo::new([4], DataType::I32).unwrap());
    let y = net.add(DynamicSlice::new(vec![1, 4, 4, 3]), &[x, corner]);
    net.assert_steps(y, &[("check of indices", &[]), ("dynamic slice", &["DynamicSlice"])]);
}

#[test]
fn a_depthwise_convolution_of_plain_bytes_is_no_gemm() {
    let (mut net, x) = Net::new(DataType::I8, [1, 6, 6, 8]);
    let [filter, zero] = [&[8, 3, 3, 1][..], &[]].map(|shape| net.noise(shape));
    let [filter, zero] = [filter, zero].map(|tensor| net.graph.constant(tensor));
    let y = net.add(IntegerConvolution2d::new(), &[x, filter, zero, zero]);
    let Some((steps, _)) = net.run(y, Loader::new()) else { return };
    assert!(steps.last().unwrap().kernel.contains("depthwise i8 to i32"), "{steps:#?}");
}

#[test]
fn channels_first_images_are_sampled_at_a_few_points_without_being_transposed() {
    let (mut net, x) = Net::new(DataType::F32, [1, 16, 8, 8]);
    let image = net.add(Transpose::to_channels_last(4), &[x]);
    let pixels = net.add(Reshape::new(vec![1, 64, 16]), &[image]);
    let positions = net.graph.constant(Tensor::from_values([1, 2, 3], &[0, 9, 40, 1, 10, 41]).unwrap());
    let weights = net.noise(&[1, 2, 3]);
    let weights = net.graph.constant(weights);
    let samples = net.add(WeightedGather::new(1), &[pixels, positions, weights]);
    let y = net.add(Transpose::new(vec![0, 2, 1]), &[samples]);
    net.assert_steps(y, &[("check of indices", &[]), ("weighted gather", &["WeightedGather"])]);
}

#[test]
fn channels_first_volumes_are_pooled_without_being_transposed() {
    let (mut net, x) = Net::new(DataType::F32, [3, 4, 4, 16]);
    let volumes = net.add(Reshape::new(vec![1, 3, 4, 4, 16]), &[x]);
    let pool = Pooling3d::new(PoolingAlgorithm::Max, [2; 3]).stride([2; 3]).layout(DataLayout::ChannelsFirst);
    let y = net.add(pool, &[volumes]);
    let Some((steps, _)) = net.run(y, Loader::new()) else { return };
    assert!(steps.iter().map(|step| &step.layers[..]).eq([["Pooling2d"]; 2].each_ref()), "{steps:#?}");
}

#[test]
fn attention_reads_a_bound_cache_where_it_lies() -> Result<(), ulna::Error> {
    if ulna::default_backends().len() == 1 {
        stderr().write_all(b"skipped: there is no fast backend for this processor\n").unwrap();
        return Ok(());
    }
    for in_f16 in [false, true] {
        let (mut net, x) = Net::new(DataType::F32, [1, 2, 1, 16]);
        let length = net.graph.dimension("length", 5);
        let past = net.graph.input("past", TensorInfo::sized([1.into(), 2.into(), length, 16.into()], DataType::F32)?);
        let present = net.add(Concat::new(2), &[past, x]);
        let y = net.add(Attention::new(0.25), &[x, present, present]);
        net.graph.output("present", present)?;
        net.graph.output("y", y)?;
        let mut session = Loader::new().bind("present", "past").f16_cache(in_f16).compile(net.graph)?.session()?;
        let steps = session.profile()?;
        let reads_cache = |step: &&Step| step.layers.contains(&"Slice") || step.layers.contains(&"Attention");
        let kernels = Vec::from_iter(steps.iter().filter(reads_cache).map(|step| &step.kernel));
        assert!(matches!(kernels[..], [kernel] if kernel.starts_with("attention")), "{steps:#?}");
        assert_eq!(session.input("past")?.shape(), [1, 2, 6, 16]);
    }
    Ok(())
}
