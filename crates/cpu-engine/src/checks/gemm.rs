use std::sync::Arc;

use fastrand::Rng;
use ulna_core::layers::Clamp;
use ulna_core::{Element, QuantParams, Tensor, f16};

use super::{assert_near, assert_rounded, bytes, floats, rounded, widened};
use crate::element::{ElementType, Elements};
use crate::gemm::{Activation, Epilogue, Layout, Lhs, Offsets, Precision, QuantizedRow, RhsShape, gemm, stage_bytes};
use crate::task::{Part, Target};
use crate::weights::{Matrix, Order, PackedMatrices, WeightCache, Weights};
use crate::{Float, Kernels, MAX_LANES, Requantization};

/// M, N and K: every count of each up to past two tiles, the others at random; long, narrow ones; and GEMVs.
fn sizes(kernels: &dyn Kernels, random: &mut Rng) -> Vec<[usize; 3]> {
    let mut sizes = Vec::new();
    let most_columns = 8 * kernels.lanes() + 18;
    for (axis, most) in [50, most_columns, 50].into_iter().enumerate() {
        for edge in 1..=most {
            sizes.push([random.usize(1..20), random.usize(1..most_columns), random.usize(1..20)]);
            sizes.last_mut().expect("one was just added")[axis] = edge;
        }
    }
    sizes.extend((1..kernels.lanes()).map(|n| [random.usize(65..200), n, 3]));
    sizes.extend((1..2 * most_columns).step_by(5).map(|n| [1, n, random.usize(1..70)]));
    sizes
}

/// Packs `n` columns of two segments each.
pub(super) fn pack<T: Element>(
    kernels: &dyn Kernels,
    precision: Precision,
    n: usize,
    weights: &[T],
) -> Arc<PackedMatrices> {
    let tensor = Tensor::from_values([n, weights.len() / n], weights).expect("the lengths agree");
    let shape = RhsShape { n, segments: 2, k: weights.len() / n / 2 };
    let matrix = Matrix { sources: &[Weights::new(&tensor, false)], order: Order::Rows, groups: 1, shape };
    WeightCache::default().gemm(kernels, matrix, precision).expect("it is small")
}

/// Multiplies `m` dense rows of two segments each.
fn multiply(m: usize, input: Elements<'_>, weights: &PackedMatrices, epilogue: Epilogue<'_>, target: Target<'_>) {
    let RhsShape { n, k, .. } = weights.layout.shape();
    let (starts, segments) =
        (Offsets::evenly(input.element_type(), m, 2 * k), Offsets::evenly(input.element_type(), 2, k));
    gemm(Lhs::rows(input, &starts, m).in_segments(&segments), weights.get(0), epilogue, target, n);
}

/// The `f32` microkernels, with each epilogue.
pub fn f32_gemm(kernels: &'static dyn Kernels) {
    float_gemm::<f32>(kernels, Precision::F32, kernels.lanes(), 1e-4);
    parts_of_a_gemv(kernels);
    masked_panels_do_not_overlap(kernels);
}

fn masked_panels_do_not_overlap(kernels: &dyn Kernels) {
    if kernels.f32_microkernels().iter().all(|kernel| kernel.least_columns < kernel.nr) {
        for n in 1..200 {
            let layout = Layout::new(kernels, Precision::F32, RhsShape::plain(n, 1));
            assert_eq!(layout.spans().map(|span| span.len()).sum::<usize>(), n);
        }
    }
}

/// Each column is written by exactly one part.
fn parts_of_a_gemv(kernels: &'static dyn Kernels) {
    let n = 33 * kernels.lanes() + 1;
    let packed = pack(kernels, Precision::F32, n, &vec![0.5f32; 2 * n]);
    for count in 2..=packed.layout.most_parts() {
        let mut totals = vec![0.0; n];
        for index in 0..count {
            let mut found = vec![0.0f32; n];
            // SAFETY: nothing else uses these results.
            let target =
                unsafe { Target::shared(ElementType::F32, found.as_mut_ptr().cast(), n, Part { index, count }) };
            multiply(1, Elements::of(&[1.0f32; 2]), &packed, Epilogue::PLAIN, target);
            totals.iter_mut().zip(found).for_each(|(total, result)| *total += result);
        }
        assert_eq!(totals, vec![1.0; n], "{count} parts");
    }
}

fn float_gemm<T: Float>(kernels: &'static dyn Kernels, precision: Precision, lanes: usize, tolerance: f32) {
    let mut random = Rng::with_seed(1);
    let clamps = [Clamp::NONE, Clamp::RELU, Clamp::RELU6].map(Activation::clamping);
    let activations = clamps.into_iter().chain([Activation::Leaky(()), Activation::HardSwish]);
    // Sums of several stretches, within a segment and across segments.
    let long = [[7, 41, 64], [7, 41, 65], [9, 9, 128], [13, 32, 129], [2, 3, 300]];
    for ([m, n, k], activation) in sizes(kernels, &mut random).into_iter().chain(long).zip(activations.cycle()) {
        let columns = n.max(lanes);
        // In f16, only exact sums can be held to a tolerance that shows a missing term.
        let coarse = |x: f32| if precision == Precision::F16 { x.round() / 2.0 } else { x };
        let numbers = |len| floats(&mut random, len).iter().copied().map(coarse).collect::<Vec<_>>();
        let [input, weights, biases, slopes, residual] = [m * 2 * k, n * 2 * k, columns, columns, m * n].map(numbers);
        let held = [&input, &biases, &slopes, &residual].map(|values| rounded::<T>(values));
        let [held_input, held_biases, held_slopes, held_residual] = held.each_ref().map(|values| Elements::of(values));
        let residual = (n >= lanes && random.bool()).then_some(&residual);
        let biases = (random.u8(..4) > 0).then_some(&biases);
        let mut found = vec![T::nearest(f32::NAN); m * n];
        let epilogue = Epilogue::Float {
            biases: biases.and(Some(held_biases)),
            residual: residual.and(Some(held_residual)),
            activation: activation.map(|()| held_slopes),
        };
        multiply(m, held_input, &pack(kernels, precision, n, &weights), epilogue, Target::of(&mut found));

        let model = |at: usize| {
            let (row, column) = (&input[at / n * 2 * k..][..2 * k], at % n);
            let sum = row.iter().zip(&weights[column * 2 * k..]).map(|(a, b)| a * b).sum::<f32>();
            let sum = sum + biases.map_or(0.0, |biases| biases[column]) + residual.map_or(0.0, |residual| residual[at]);
            match activation {
                Activation::Clamp(clamp) => clamp.apply(sum),
                Activation::Leaky(()) if sum < 0.0 => sum * slopes[column],
                Activation::HardSwish => sum * (sum + 3.0).clamp(0.0, 6.0) / 6.0,
                _ => sum,
            }
        };
        assert_near(
            &widened(&found),
            &(0..found.len()).map(model).collect::<Vec<_>>(),
            tolerance,
            (m, n, k, activation),
        );
    }
}

/// The same in `f16`, if the processor has that. A sum goes on growing past 2,048 ones, where one accumulator would stop.
pub fn f16_gemm(kernels: &'static dyn Kernels) {
    let Some(halves) = kernels.halves() else { return };
    float_gemm::<f16>(kernels, Precision::F16, halves.lanes(), 2e-3);
    let (ones, mut found) = (vec![f16::ONE; 8192], [f16::NAN]);
    multiply(1, Elements::of(&ones), &pack(kernels, Precision::F16, 1, &ones), Epilogue::PLAIN, Target::of(&mut found));
    assert_eq!(widened(&found), [8192.0]);
}

/// The microkernels for weights that are packed as bfloat16, on numbers whose sums are exact.
pub fn bf16_gemm(kernels: &'static dyn Kernels) {
    let mut random = Rng::with_seed(10);
    for [m, n, half] in sizes(kernels, &mut random) {
        let (n, k) = (n + kernels.bf16_microkernels()[0].nr - 1, 2 * half);
        let [input, weights] = [m, n].map(|rows| Vec::from_iter((0..rows * 2 * k).map(|_| f32::from(random.i8(..)))));
        let (mut found, packed) = (vec![f32::NAN; m * n], pack(kernels, Precision::Bf16, n, &weights));
        multiply(m, Elements::of(&input), &packed, Epilogue::PLAIN, Target::of(&mut found));
        let dot = |row: &[f32], column: &[f32]| row.iter().zip(column).map(|(a, b)| a * b).sum::<f32>();
        let expected = input.chunks(2 * k).flat_map(|row| weights.chunks(2 * k).map(move |column| dot(row, column)));
        assert_eq!(found, Vec::from_iter(expected), "{m} by {n} by {k}");
    }
}

/// The 8-bit microkernels: accumulators are exact, also at the extreme values, and are then rounded to the nearest LSB.
pub fn i8_gemm(kernels: &'static dyn Kernels) {
    integer_gemm(kernels, Precision::I8);
    if kernels.i8_microkernels()[0].paired.is_some() {
        paired_sums_fit(kernels);
    }
    if kernels.saturating_microkernels().is_empty() {
        return;
    }
    integer_gemm(kernels, Precision::CorrectedI8);
    for (weight, input_type) in [(64i8, ElementType::U8), (65, ElementType::I16), (-65, ElementType::I16)] {
        let packed = pack(kernels, Precision::I8, 16, &[weight; 16 * 64]);
        assert_eq!(packed.layout.format().input_type(), input_type, "for weights of {weight}");
    }
}

/// Two weights of -128 at every distance: only those that lie two apart lose the paired loop.
fn paired_sums_fit(kernels: &'static dyn Kernels) {
    for [first, second] in (0..16).flat_map(|first| (0..first).map(move |second| [first, second])) {
        let mut weights = [-127i8; 16];
        (weights[first], weights[second]) = (i8::MIN, i8::MIN);
        let (packed, mut found) = (pack(kernels, Precision::I8, 1, &weights), [0]);
        assert_eq!(packed.layout.has_unused_paired_loops(), first - second == 2, "at {first} and {second}");
        let epilogue = Epilogue::Accumulators { biases: &[0; MAX_LANES], zero_point_terms: None };
        multiply(1, Elements::of(&[i8::MIN; 16]), &packed, epilogue, Target::of(&mut found));
        assert_eq!(found, [128 * (14 * 127 + 2 * 128)], "at {first} and {second}");
    }
}

fn integer_gemm(kernels: &'static dyn Kernels, precision: Precision) {
    let mut random = Rng::with_seed(2);
    for [m, n, k] in sizes(kernels, &mut random).into_iter().chain([[7, 17, 4099]; 6]) {
        let (weights, columns) = (bytes(&mut random, n * 2 * k), n.max(kernels.lanes()));
        let packed = pack(kernels, precision, n, &weights);
        let input = bytes(&mut random, m * 2 * k + packed.layout.overread());
        let input_type = packed.layout.format().input_type();
        let mut room = vec![0u16; (input.len() * input_type.size()).div_ceil(2)];
        let room = &mut bytemuck::cast_slice_mut(&mut room)[..input.len() * input_type.size()];
        stage_bytes(kernels, &input, input_type, room);
        let staged = Elements::new(input_type, room);
        let plain_biases: Vec<_> = (0..n).map(|_| random.i32(-9999..9999)).collect();
        let mut biases = packed.integer_biases(0, |column| plain_biases[column].into());
        biases.resize(columns, 0);
        let model = |at: usize| {
            let pairs = input[at / n * 2 * k..][..2 * k].iter().zip(&weights[at % n * 2 * k..]);
            pairs.map(|(&a, &b)| i32::from(a) * i32::from(b)).sum::<i32>() + plain_biases[at % n]
        };
        let mut accumulators = vec![0; m * n];
        multiply(
            m,
            staged,
            &packed,
            Epilogue::Accumulators { biases: &biases, zero_point_terms: None },
            Target::of(&mut accumulators),
        );
        assert_eq!(accumulators, (0..m * n).map(model).collect::<Vec<_>>(), "{m} by {n} by {k}");

        let terms: Vec<_> = (0..m).flat_map(|_| vec![random.i32(-9999..9999); kernels.lanes()]).collect();
        let scales: Vec<_> = (0..columns).map(|_| random.f64() / (40 * k) as f64).collect();
        let encoded: Vec<_> = scales.iter().map(|&scale| kernels.encoded_scale(scale)).collect();
        let requantization = Requantization { zero_point: random.i8(..), min: random.i8(..-90), max: random.i8(90..) };
        let epilogue =
            Epilogue::Requantize { biases: &biases, zero_point_terms: Some(&terms), scales: &encoded, requantization };
        let mut found = vec![0; m * n];
        multiply(m, staged, &packed, epilogue, Target::of(&mut found));
        let exact = |at: usize| f64::from(accumulators[at] - terms[at / n * kernels.lanes()]) * scales[at % n];
        assert_rounded(&found, &(0..m * n).map(exact).collect::<Vec<_>>(), requantization, 0.04, (m, n, k));

        let params =
            |_| (QuantParams { scale: random.f32() / 1e6, zero_point: random.i32(-9..9) }, random.f32() * 999.0);
        let params: Vec<_> = (0..m).map(params).collect();
        let rows: Vec<_> = params.iter().map(|&(params, sum)| QuantizedRow::new(params, sum)).collect();
        let [sums, zero_points, scales, float_biases] = [(); 4].map(|()| floats(&mut random, columns));
        let columns = [&sums[..], &zero_points, &scales, &float_biases];
        let residual = (n >= kernels.lanes() && random.bool()).then(|| floats(&mut random, m * n));
        let epilogue = Epilogue::Dequantize {
            biases: &biases,
            rows: &rows,
            columns,
            residual: residual.as_deref(),
            clamp: Clamp::RELU,
        };
        let mut found = vec![f32::NAN; m * n];
        multiply(m, staged, &packed, epilogue, Target::of(&mut found));
        let exact = |at: usize| {
            let ((row, sum), column) = (params[at / n], at % n);
            let centred = accumulators[at] as f32 - row.zero_point as f32 * sums[column] - sum * zero_points[column];
            (centred * row.scale * scales[column] + float_biases[column] + residual.as_ref().map_or(0.0, |all| all[at]))
                .max(0.0)
        };
        assert_near(&found, &(0..m * n).map(exact).collect::<Vec<_>>(), 1e-5, (m, n, k));
    }
}
