use fastrand::Rng;
use ulna_core::layers::Clamp;
use ulna_core::{DataType, Encoding, QuantParams, Tensor, TensorInfo, f16};

use super::{assert_near, assert_rounded, bytes, floats, rounded, widened};
use crate::element::{Elements, Scalar};
use crate::kernels::pooling::LEAST_BYTES;
use crate::kernels::reduction::Reducer;
use crate::operations::Operation;
use crate::operations::depthwise::Depthwise;
use crate::operations::geometry::{Axis, Geometry};
use crate::operations::narrow_pooling::NarrowPooling;
use crate::operations::pooling::Pooling;
use crate::operations::winograd::{Winograd, WinogradWeights};
use crate::task::{Scratch, Source, Target, Task};
use crate::weights::{DepthwiseFilter, IntegerLayer, WeightCache, Weights};
use crate::{Kernels, Requantization};

/// A window that is padded so that there is a result for every `stride` pixels.
fn geometry(
    [height, width]: [usize; 2],
    (size, stride, dilation): (usize, usize, usize),
    [channels, output_channels]: [usize; 2],
) -> Geometry {
    let axis = |input: usize| Axis {
        input,
        output: input.div_ceil(stride),
        size,
        stride,
        dilation,
        padding: size / 2 * dilation,
    };
    Geometry { y: axis(height), x: axis(width), channels, output_channels }
}

fn run<T: Scalar>(operation: &dyn Operation, geometry: &Geometry, input: &[T]) -> Vec<T> {
    let mut results = vec![T::zeroed(); geometry.result_at(1, 0)];
    let mut scratch = vec![0u64; operation.properties().scratch_bytes / 8];
    let inputs = |_| Source::new(Elements::of(input), 0);
    let task = Task {
        range: 0..results.len(),
        inputs: &inputs,
        target: Target::of(&mut results),
        scratch: Scratch(bytemuck::cast_slice_mut(&mut scratch)),
    };
    operation.run(task).expect("windows cannot fail");
    results
}

/// For each result: its channel, and each tap that lies within the image with the position of its pixel.
fn model<T>(geometry: &Geometry, result: impl Fn(usize, &mut dyn Iterator<Item = (usize, usize)>) -> T) -> Vec<T> {
    let Geometry { y, x, channels, output_channels } = *geometry;
    let one = |at: usize| {
        let row = at / geometry.output_row();
        let column = at / output_channels % x.output;
        let pixel = |tap| {
            Some((tap, (y.tap_inside(row, tap / x.size)? * x.input + x.tap_inside(column, tap % x.size)?) * channels))
        };
        result(at % output_channels, &mut (0..y.size * x.size).filter_map(pixel))
    };
    (0..geometry.result_at(1, 0)).map(one).collect()
}

/// Every depthwise kernel, at every width of a row up to three blocks.
pub fn depthwise(kernels: &'static dyn Kernels) {
    let mut random = Rng::with_seed(3);
    for window @ (size, ..) in [(3, 1, 1), (3, 2, 1), (5, 1, 1), (5, 2, 1), (3, 1, 2), (2, 3, 1), (7, 1, 1)] {
        for width in (1..=26).chain([35, 53]) {
            // The widest has enough channels to be sliced, in every type.
            let (height, channels) = if width == 53 && size <= 5 { (5, 259) } else { (3, 16 + width % 9) };
            let mut geometry = geometry([height, width], window, [channels; 2]);
            // Some rows have all their padding on the left, as in a causal filter, or none there.
            geometry.x.padding *= [1, 1, 2, 0][width % 7 % 4];
            let shape = [1, size, size, channels];
            let [input, taps, biases] =
                [height * width * channels, size * size * channels, channels].map(|len| floats(&mut random, len));
            let filter = Tensor::from_values(shape, &taps).expect("the lengths agree");
            let bias = Tensor::from_values([channels], &biases).expect("the lengths agree");
            let pack = |filter: DepthwiseFilter<'_>| {
                WeightCache::default().depthwise(kernels, filter, [size; 2]).expect("it is small")
            };
            let weights = Weights::new(&filter, true);
            let operation = |is_half| {
                let filter = DepthwiseFilter::Float { weights, bias: Some(&bias), input_scale: 1.0, is_half };
                Depthwise::float(kernels, geometry, pack(filter), Clamp::RELU6)
            };
            let expected = model(&geometry, |channel, window| {
                Clamp::RELU6.apply(
                    window.map(|(tap, pixel)| input[pixel + channel] * taps[tap * channels + channel]).sum::<f32>()
                        + biases[channel],
                )
            });
            assert_near(&run(&operation(false), &geometry, &input), &expected, 1e-5, geometry);
            if kernels.halves().is_some() {
                assert_near(
                    &widened(&run(&operation(true), &geometry, &rounded::<f16>(&input))),
                    &expected,
                    3e-2,
                    geometry,
                );
            }

            let mut input = bytes(&mut random, input.len());
            let mut taps = bytes(&mut random, taps.len());
            let zero = [0, 127, -128, -127, 0, 0, 1][(width + size + window.1) % 7];
            // Most weights with a zero point of 0 or 1 suit the paired kernels.
            let is_paired = (0..=1).contains(&zero) && width % 4 > 0;
            if is_paired {
                taps.iter_mut().for_each(|tap| *tap = (*tap).max(zero as i8 - 127));
            }
            let filter = TensorInfo::new(shape, Encoding::quantized(DataType::I8, 0.125, zero))
                .and_then(|info| Tensor::new(info, &taps));
            let filter = filter.expect("the lengths agree");
            let requantization = Requantization { zero_point: random.i8(..), min: -120, max: 127 };
            let params = QuantParams { scale: 0.25, zero_point: random.i8(..).into() };
            let (mut output_scale, mut largest_bias) = (8.0 * size as f32, 9999);
            if kernels.widened_depthwise().is_some() && width % 12 == 0 {
                // The scale is above 1, or just below 128. Few inputs are not zero, or every result would be clamped.
                output_scale = 0.125 * params.scale / if width == 12 { 1.56 } else { 127.9 };
                largest_bias = 20;
                let step = |random: &mut Rng| if random.usize(..size * size) == 0 { random.i8(-1..=1) } else { 0 };
                input.fill_with(|| (params.zero_point as i8).saturating_add(step(&mut random)));
            }
            let biases: Vec<_> = (0..channels).map(|_| random.i32(-largest_bias..largest_bias)).collect();
            let bias = Tensor::from_values([channels], &biases).expect("the lengths agree");
            let weights = Weights::new(&filter, true);
            let layer = IntegerLayer { weights, bias: Some(&bias), input: params, output_scale };
            let packed = pack(DepthwiseFilter::Integer(layer));
            if let Some(kernel) = kernels.paired_depthwise(size).filter(|_| is_paired) {
                assert_eq!(packed.kernel.format, kernel.format);
            }
            let operation = Depthwise::integer(kernels, geometry, packed, params.zero_point as i8, requantization);
            let exact = model(&geometry, |channel, window| {
                let product = |(tap, pixel): (usize, usize)| {
                    (i32::from(input[pixel + channel]) - params.zero_point)
                        * (i32::from(taps[tap * channels + channel]) - zero)
                };
                (f64::from(window.map(product).sum::<i32>()) + f64::from(biases[channel])) * layer.scale(channel)
            });
            assert_rounded(&run(&operation, &geometry, &input), &exact, requantization, 0.01, geometry);
        }
    }
}

/// Both of Winograd's transforms, with every overhang of the last tile, and with an outlier.
pub fn winograd(kernels: &'static dyn Kernels) {
    let mut random = Rng::with_seed(4);
    let shapes = [2, 4].into_iter().flat_map(|size| (1..10).map(move |side| (size, side)));
    for ((size, side), outlier) in shapes.flat_map(|shape| [1.0, 1e7, -1e38].map(|outlier| (shape, outlier))) {
        let k = kernels.lanes() + side - 1;
        let columns = kernels.lanes() + 9 - side;
        let geometry = geometry([side, 11 - side], (3, 1, 1), [k, columns]);
        let [mut input, taps, biases] =
            [side * (11 - side) * k, columns * 9 * k, columns].map(|len| floats(&mut random, len));
        let at = random.usize(..input.len());
        input[at] = outlier;
        let filter = Tensor::from_values([columns, 3, 3, k], &taps).expect("the lengths agree");
        let mut cache = WeightCache::default();
        let weights = Weights::new(&filter, false);
        let packed = WinogradWeights {
            points: cache.winograd(kernels, weights, size).expect("it is small"),
            meets_outliers: true,
            biases: cache.columns(biases.clone()).expect("it is small"),
        };
        let operation = Winograd::new(kernels, (geometry, size), packed, Clamp::RELU, false);
        let expected = model(&geometry, |column, window| {
            let product = |(tap, pixel): (usize, usize)| {
                input[pixel..][..k].iter().zip(&taps[(column * 9 + tap) * k..]).map(|(a, b)| a * b).sum::<f32>()
            };
            (window.map(product).sum::<f32>() + biases[column]).max(0.0)
        });
        let found = run(&operation, &geometry, &input);
        let holds_outlier =
            model(&geometry, |_, window| window.filter(|&(_, pixel)| pixel == at - at % k).count() as f32);
        for ((found, expected), holds_outlier) in found.iter().zip(expected).zip(holds_outlier) {
            let allowed = 1e-3 + 1e-4 * outlier.abs() * holds_outlier;
            assert!((found - expected).abs() <= allowed, "{found} for {expected}: {size}, {geometry}, {outlier}");
        }
    }
}

/// Pooling, at every number of channels up to past the widest block.
pub fn pooling(kernels: &'static dyn Kernels) {
    let mut random = Rng::with_seed(5);
    // The last two are windows that lie far apart, and one that is wider than the image.
    for (channels, window) in (1..=70).map(|channels| (channels, (3, 2, 1))).chain([(3, (3, 5, 1)), (2, (13, 1, 1))]) {
        let geometry = geometry([2, 10], window, [channels; 2]);
        let input = floats(&mut random, 20 * channels);
        let narrow = bytes(&mut random, 20 * channels);
        let greatest = model(&geometry, |channel, window| {
            window.map(|(_, pixel)| input[pixel + channel]).fold(f32::MIN, f32::max)
        });
        let of_floats = |reducer| {
            let wide = (channels >= kernels.lanes()).then(|| {
                run(&Pooling::of_floats(kernels.floats(), reducer == Reducer::Max, geometry), &geometry, &input)
            });
            wide.into_iter().chain([run(&NarrowPooling::of_floats(kernels, reducer, geometry), &geometry, &input)])
        };
        of_floats(Reducer::Max).for_each(|found| assert_eq!(found, greatest));
        let of_halves = |is_max| {
            let halves = kernels.halves().filter(|halves| channels >= halves.lanes());
            halves.map(|halves| {
                run(&Pooling::<f16>::of_floats(halves, is_max, geometry), &geometry, &rounded::<f16>(&input))
            })
        };
        of_halves(true).inspect(|found| assert_eq!(*found, rounded::<f16>(&greatest)));
        let greatest =
            model(&geometry, |channel, window| window.map(|(_, pixel)| narrow[pixel + channel]).fold(i8::MIN, i8::max));
        assert_eq!(run(&NarrowPooling::of_bytes(kernels, geometry), &geometry, &narrow), greatest);
        if channels >= LEAST_BYTES {
            assert_eq!(run(&Pooling::of_bytes(kernels, geometry), &geometry, &narrow), greatest);
        }
        let means = model(&geometry, |channel, window| {
            let (sum, count) =
                window.fold((0.0, 0.0), |(sum, count), (_, pixel)| (sum + input[pixel + channel], count + 1.0));
            sum / count
        });
        of_floats(Reducer::Sum).for_each(|found| assert_near(&found, &means, 1e-6, geometry));
        of_halves(false).inspect(|found| assert_near(&widened(found), &means, 3e-3, geometry));
    }
}
