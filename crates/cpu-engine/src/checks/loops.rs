use fastrand::Rng;
use ulna_core::layers::{Activation, ActivationFunction, BinaryOperation, UnaryOperation};
use ulna_core::{DataType, QuantParams};

use super::{assert_near, assert_rounded, bytes, floats};
use crate::kernels::elementwise::{Function, QuantizedBinary, Scaling};
use crate::kernels::movement::{TILE_BYTES, Transposition, copy_pieces, has_steps};
use crate::kernels::normalization::RowFunction;
use crate::kernels::reduction::Reducer;
use crate::{Kernels, Requantization};

/// Past two blocks of four vectors.
pub const LENGTHS: std::ops::RangeInclusive<usize> = 1..=134;

pub fn filled<T: Clone + Default>(len: usize, fill: impl FnOnce(&mut [T])) -> Vec<T> {
    let mut results = vec![T::default(); len];
    fill(&mut results);
    results
}

/// Functions of one and of two operands.
pub fn elementwise(kernels: &'static dyn Kernels) {
    use {ActivationFunction as A, BinaryOperation as B, UnaryOperation as U};
    let mut random = Rng::with_seed(6);
    let activations =
        [A::Sigmoid, A::TanH, A::Linear, A::ReLu, A::BoundedReLu, A::Square, A::Gelu, A::GeluTanH, A::Elu, A::SoftReLu];
    let activations = activations.map(|function| Function::Activation(Activation::new(function).a(1.5).b(0.5)));
    for function in activations
        .into_iter()
        .chain([U::Abs, U::Neg, U::Sqrt, U::Rsqrt, U::Exp, U::Log].map(Function::Unary))
        .chain([U::Sin, U::Cos, U::Floor, U::Ceil, U::Round].map(Function::Unary))
        .chain([U::Sign, U::Tan, U::Asin, U::Acos, U::Log1p, U::Expm1].map(Function::Unary))
        .chain([U::Sinh, U::Cosh, U::Asinh, U::Acosh, U::Atanh].map(Function::Unary))
        .chain([0.5, -0.75].map(Function::Power))
        .chain([2, 3, 0, 1, 5, -2].map(Function::WholePower))
        .chain([Function::Silu])
    {
        let extremes = [0.0, 1e-40, 1e-30, 1e-4, 1.0, 17.0, 87.0, 88.5, 100.0, 99_999.0, 1e12, 1e30, f32::NAN];
        let extremes = extremes.into_iter().flat_map(|x| [x, -x]).collect();
        for input in
            LENGTHS.map(|len| floats(&mut random, len).iter().map(|x| 4.0 * x).collect::<Vec<_>>()).chain([extremes])
        {
            let expected: Vec<_> = input.iter().map(|&x| function.evaluate(x)).collect();
            assert_near(
                &filled(input.len(), |found| kernels.map(&function, &input, found)),
                &expected,
                5e-6,
                &function,
            );
        }
    }
    for operation in [B::Atan2, B::FloorDiv, B::FloorMod, B::TruncatedMod] {
        let edges = [0.0, 1e-40, 0.1, 1.0, 3.0, 7.5, 1e9, 1e38, f32::INFINITY, f32::NAN];
        let values: Vec<_> = edges.into_iter().flat_map(|x| [x, -x]).chain(floats(&mut random, 47)).collect();
        for &value in &values {
            let expected: Vec<_> = values.iter().map(|&a| operation.evaluate(a, value)).collect();
            let b = vec![value; values.len()];
            let found = filled(b.len(), |found| kernels.binary_f32(operation, &values, &b, found));
            assert_near(&found, &expected, 5e-7, (operation, value));
        }
    }
    for len in LENGTHS {
        let a = bytes(&mut random, len);
        let b = bytes(&mut random, len);
        let requantization = Requantization { zero_point: random.i8(..), min: -100, max: 127 };
        for (product, scales) in [
            (false, [0.7, -1.3]),
            (false, [0.5, 0.999]),
            (false, [1.9999, 1e-6]),
            (false, [2.0, 0.3]),
            (false, [1024.0, 1024.0]),
            (true, [1.0, 0.013]),
            (true, [1.0, 0.999]),
            (true, [1.0, 1024.0]),
        ] {
            let zero_points = [0, 1].map(|_| bytes(&mut random, 1)[0]);
            let real = |operand: usize, stored: i8| {
                (f64::from(stored) - f64::from(zero_points[operand])) * f64::from(scales[operand])
            };
            let model = |(&a, &b): (&i8, &i8)| if product { real(0, a) * real(1, b) } else { real(0, a) + real(1, b) };
            let operation = QuantizedBinary { product, zero_points, scales, requantization };
            let found = filled(len, |found| kernels.binary_i8(&operation, &a, &b, found));
            let is_fixed_point = kernels.has_widening_products() && !product && operation.fixed_point().is_some();
            let slack = if is_fixed_point { 0.04 } else { 1e-3 };
            assert_rounded(&found, &a.iter().zip(&b).map(model).collect::<Vec<_>>(), requantization, slack, operation);
        }
    }
}

/// Tables, and conversions between floats and quantized numbers.
pub fn conversions(kernels: &'static dyn Kernels) {
    let mut random = Rng::with_seed(7);
    for len in LENGTHS.chain([256]) {
        let table: [u8; 256] = std::array::from_fn(|_| random.u8(..));
        let input: Vec<_> = (0..len).map(|at| (at * 151 + len) as u8).collect();
        assert_eq!(
            filled(len, |found| kernels.table(&table, &input, found)),
            input.iter().map(|&byte| table[usize::from(byte)]).collect::<Vec<_>>()
        );

        for size in [1, 2, 4, 8] {
            // Integers may pass as floats, so even the bits of a signalling NaN must be kept.
            let words = [0x0302_0405_7f80_0001u64, 6, 7];
            let values: &[u8] = bytemuck::cast_slice(&words);
            let mut memory = vec![0u64; 2 * len];
            let found = &mut bytemuck::cast_slice_mut(&mut memory)[..2 * len * size];
            kernels.fill_rows(size, values, 2, len, found);
            assert_eq!(found, [values[..size].repeat(len), values[2 * size..][..size].repeat(len)].concat());
        }

        let params = QuantParams { scale: 0.02, zero_point: random.i8(..).into() };
        let stored = bytes(&mut random, len);
        let expected: Vec<_> = stored.iter().map(|&stored| params.dequantize(stored.into())).collect();
        assert_eq!(filled(len, |found| kernels.dequantize_i8(params, &stored, found)), expected);
        let wide = filled(len, |wide| kernels.widen(&stored, wide));
        assert_eq!(filled(len, |found| kernels.dequantize_i16(params, &wide, found)), expected);

        let mut floats = floats(&mut random, len);
        floats[len / 2] = [f32::INFINITY, f32::NEG_INFINITY, 1e20, -1e20][len % 4];
        let requantization = Requantization { zero_point: params.zero_point as i8, min: i8::MIN, max: i8::MAX };
        let exact: Vec<_> = floats.iter().map(|&value| f64::from(value / params.scale)).collect();
        assert_rounded(
            &filled(len, |found| kernels.quantize_i8(params.scale, Scaling::Multiply, requantization, &floats, found)),
            &exact,
            requantization,
            1e-3,
            params,
        );
        let params = QuantParams { scale: 1.0 / 20_000.0, zero_point: 0 };
        for (found, &value) in filled(len, |found| kernels.quantize_i16(params, Scaling::Multiply, &floats, found))
            .into_iter()
            .zip(&floats)
        {
            assert!((i64::from(found) - params.quantize(value, DataType::I16)).abs() <= 1, "{value} became {found}");
        }
    }
}

/// Matrices of one tile and more, with gaps between their rows.
pub fn transpositions(kernels: &'static dyn Kernels) {
    let mut random = Rng::with_seed(9);
    for (size, len) in LENGTHS.flat_map(|len| [1, 2, 3, 4].map(|size| (size, len))) {
        let [rows, columns] = [len - 1, len % 19].map(|more| TILE_BYTES / size + more);
        let [input_stride, output_stride] = [columns, rows].map(|length| (length + len % 3) * size);
        let input: Vec<_> = (0..(rows - 1) * input_stride + columns * size).map(|_| random.u8(..)).collect();
        let mut expected = vec![0; (columns - 1) * output_stride + rows * size];
        for (row, column) in (0..rows * columns).map(|at| (at / columns, at % columns)) {
            let element = &input[row * input_stride + column * size..][..size];
            expected[column * output_stride + row * size..][..size].copy_from_slice(element);
        }
        let found = filled(expected.len(), |output| {
            let input = &input;
            kernels.transpose(Transposition {
                element_size: size,
                rows,
                columns,
                input,
                input_stride,
                output,
                output_stride,
            });
        });
        assert_eq!(found, expected, "{rows} by {columns} of {size} bytes");
    }
}

/// Pieces of every short length, up to the last byte of their source.
pub fn pieces(kernels: &'static dyn Kernels) {
    let mut random = Rng::with_seed(11);
    for (bytes, step, count) in
        LENGTHS.flat_map(|len| [1, 2, 3, 4, len % 37 + 1].map(|bytes| (bytes, len % 3 + 2, len)))
    {
        let input: Vec<_> = (0..((count - 1) * step + 1) * bytes).map(|_| random.u8(..)).collect();
        let expected = input.chunks(bytes).step_by(step).collect::<Vec<_>>().concat();
        let offsets = (0..count).map(|piece| piece * step * bytes);
        assert_eq!(filled(expected.len(), |found| copy_pieces(&input, offsets, bytes, found, bytes)), expected);
        if has_steps(bytes, (step * bytes) as isize) {
            assert_eq!(filled(expected.len(), |found| kernels.take_every(bytes, step, &input, found)), expected);
        }
    }
}

/// Reductions, softmax and arg-max.
pub fn reductions(kernels: &'static dyn Kernels) {
    let mut random = Rng::with_seed(8);
    for len in LENGTHS {
        for [rows, width] in [[len, 1], [len % 19 + 1, len], [130 + len, len % 7 + 2]] {
            let input = floats(&mut random, rows * width);
            let narrow = bytes(&mut random, rows * width);
            for (reducer, model) in [
                (Reducer::Sum, (|a, b| a + b) as fn(f32, f32) -> f32),
                (Reducer::Max, f32::max),
                (Reducer::Min, f32::min),
            ] {
                let expected: Vec<_> = (0..width)
                    .flat_map(|column| input[column..].iter().step_by(width).copied().reduce(model))
                    .collect();
                assert_near(
                    &filled(width, |found| kernels.reduce_f32(reducer, [rows, width], &input, found)),
                    &expected,
                    1e-5,
                    (reducer, rows, width),
                );
            }
            let sums: Vec<f32> =
                (0..width).map(|column| narrow[column..].iter().step_by(width).copied().map(f32::from).sum()).collect();
            assert_eq!(filled(width, |found| kernels.sum_i8(&narrow, found)), sums);
        }

        // More rows than 16 bits can add up.
        let least = vec![i8::MIN; (190 + len) * 33];
        assert_eq!(filled(33, |found| kernels.sum_i8(&least, found)), [-128.0 * (190 + len) as f32; 33]);

        let factors = [1e20, 1e-20].repeat(len);
        assert_near(
            &filled(1, |found| kernels.reduce_f32(Reducer::Product, [2 * len, 1], &factors, found)),
            &[1.0],
            1e-4,
            len,
        );

        let mut logits: Vec<_> = floats(&mut random, len).iter().map(|x| 9.0 * x + 1e3).collect();
        logits[1..].iter_mut().step_by(5).for_each(|masked| *masked = f32::NEG_INFINITY);
        let powers: Vec<_> = logits.iter().map(|&x| (0.5 * f64::from(x - 1e3)).exp()).collect();
        let expected: Vec<_> = powers.iter().map(|power| (power / powers.iter().sum::<f64>()) as f32).collect();
        let normalized = |function| filled(len, |found| kernels.normalize(function, len, &logits, found));
        assert_near(&normalized(RowFunction::Softmax { beta: 0.5 }), &expected, 1e-6, len);
        let logarithms: Vec<_> = expected.iter().map(|share| share.ln()).collect();
        assert_near(&normalized(RowFunction::LogSoftmax { beta: 0.5 }), &logarithms, 1e-6, len);

        let rows = floats(&mut random, 3 * len);
        let pair = |row: &[f32]| [f32::min, f32::max].map(|model| row.iter().copied().reduce(model).unwrap());
        assert_eq!(
            filled(3, |found| kernels.min_max(len, &rows, found)),
            rows.chunks(len).map(pair).collect::<Vec<_>>()
        );

        if len >= kernels.lanes() {
            let mut row: Vec<_> = floats(&mut random, len).iter().map(|x| (x - 1.6).round()).collect();
            row[random.usize(..len)] = [f32::NAN, f32::INFINITY, -0.0, 1.0][len % 4];
            let first = row.iter().position(|&x| Some(x) == row.iter().copied().reduce(f32::max));
            assert_eq!(filled(1, |found| kernels.arg_max_f32(len, &row, found)), [first.unwrap() as i32]);

            let rows = bytes(&mut random, 9 * len);
            let first = |row: &[i8]| row.iter().position(|value| Some(value) == row.iter().max()).map(|at| at as i32);
            assert_eq!(
                filled(9, |found| kernels.arg_max_i8(len, &rows, found)),
                rows.chunks(len).flat_map(first).collect::<Vec<_>>()
            );

            let mut long_row = vec![i8::MIN; 4096 + 7 * len];
            let peaks = Vec::from_iter((0..len % 4).map(|_| random.usize(..long_row.len())));
            peaks.iter().for_each(|&at| long_row[at] = -3);
            let found = filled(1, |found| kernels.arg_max_i8(long_row.len(), &long_row, found));
            assert_eq!(found, [peaks.into_iter().min().unwrap_or(0) as i32]);
        }
    }
}
