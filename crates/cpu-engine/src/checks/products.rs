use bytemuck::cast_slice;
use fastrand::Rng;
use ulna_core::f16;
use ulna_core::layers::Clamp;

use super::{assert_near, assert_rounded, bytes, floats};
use crate::kernels::tile::{Activation, Finish};
use crate::operations::Target;
use crate::operations::panels::{Epilogue, Offsets, Panels, Rows};
use crate::{Kernels, Narrowing};

/// Rows, columns and depth: every count of each up to past two tiles, the others at random.
fn sizes(kernels: &dyn Kernels, random: &mut Rng) -> Vec<[usize; 3]> {
    let mut sizes = Vec::new();
    let most_columns = 8 * kernels.lanes() + 18;
    for (axis, most) in [50, most_columns, 50].into_iter().enumerate() {
        for edge in 1..=most {
            sizes.push([random.usize(1..20), random.usize(1..most_columns), random.usize(1..20)]);
            sizes.last_mut().expect("one was just added")[axis] = edge;
        }
    }
    sizes
}

/// Float tiles, with each epilogue.
pub fn float_products(kernels: &'static dyn Kernels) {
    let mut random = Rng::with_seed(1);
    let activations = [
        Activation::None,
        Activation::Clamp(Clamp::RELU),
        Activation::Clamp(Clamp::RELU6),
        Activation::Leaky,
        Activation::HardSwish,
    ];
    for ([count, columns, depth], activation) in
        sizes(kernels, &mut random).into_iter().zip(activations.into_iter().cycle())
    {
        let [input, weights, headers, residual] =
            [count * 2 * depth, columns * 2 * depth, 2 * columns, count * columns].map(|len| floats(&mut random, len));
        let residual = (columns >= kernels.lanes() && random.bool()).then_some(&residual[..]);
        let panels = Panels::float(kernels, columns, 2, depth);
        let mut packed = vec![0u32; panels.bytes() / 4];
        panels.pack_floats(bytemuck::cast_slice_mut(&mut packed), |column, taps: &mut [f32]| {
            taps.copy_from_slice(&weights[column * 2 * depth..][..2 * depth]);
            [headers[column], headers[columns + column]]
        });
        let rows = Rows {
            bytes: cast_slice(&input),
            starts: &Offsets::evenly(count, 8 * depth),
            count,
            segments: &Offsets::evenly(2, 4 * depth),
        };
        let mut found = vec![f32::NAN; count * columns];
        let epilogue = Epilogue { finish: Finish::Float(activation), extra: residual.map(cast_slice), pitch: columns };
        panels.multiply(cast_slice(&packed), rows, epilogue, Target::of(&mut found));

        let model = |at: usize| {
            let row = &input[at / columns * 2 * depth..][..2 * depth];
            let column = at % columns;
            let sum = row.iter().zip(&weights[column * 2 * depth..]).map(|(a, b)| a * b).sum::<f32>();
            let sum = sum + headers[column] + residual.map_or(0.0, |residual| residual[at]);
            match activation {
                Activation::Clamp(clamp) => clamp.apply(sum),
                Activation::Leaky if sum < 0.0 => sum * headers[columns + column],
                Activation::HardSwish => sum * (sum + 3.0).clamp(0.0, 6.0) / 6.0,
                _ => sum,
            }
        };
        assert_near(
            &found,
            &(0..found.len()).map(model).collect::<Vec<_>>(),
            1e-4,
            (count, columns, depth, activation),
        );
    }
}

/// `f16` tiles, on small whole numbers, whose sums are exact.
pub fn half_products(kernels: &'static dyn Kernels) {
    let mut random = Rng::with_seed(9);
    for [count, columns, depth] in sizes(kernels, &mut random).into_iter().chain([[5, 24, 203]]) {
        let Some(panels) = Panels::half(kernels, columns, 1, depth) else { continue };
        let [input, weights] =
            [count, columns].map(|rows| (0..rows * depth).map(|_| f16::from(random.i8(-4..5))).collect::<Vec<_>>());
        let mut packed = vec![0u32; panels.bytes() / 4];
        panels.pack_floats(bytemuck::cast_slice_mut(&mut packed), |column, taps: &mut [f16]| {
            taps.copy_from_slice(&weights[column * depth..][..depth]);
            [0.5f32, 0.0]
        });
        let rows = Rows {
            bytes: cast_slice(&input),
            starts: &Offsets::evenly(count, 2 * depth),
            count,
            segments: &Offsets::new([0]),
        };
        let mut found = vec![f32::NAN; count * columns];
        let finish = Finish::Float(Activation::None);
        panels.multiply(
            cast_slice(&packed),
            rows,
            Epilogue { finish, extra: None, pitch: columns },
            Target::of(&mut found),
        );
        let dot = |row: &[f16], column: &[f16]| {
            row.iter().zip(column).map(|(a, b)| a.to_f32() * b.to_f32()).sum::<f32>() + 0.5
        };
        let expected: Vec<_> =
            input.chunks(depth).flat_map(|row| weights.chunks(depth).map(move |column| dot(row, column))).collect();
        assert_eq!(found, expected, "{count} by {columns} by {depth}");
    }
}

/// 8-bit tiles: sums are exact, also when every product is the greatest, and are then rounded to the nearest step.
pub fn integer_products(kernels: &'static dyn Kernels) {
    let mut random = Rng::with_seed(2);
    for [count, columns, depth] in sizes(kernels, &mut random).into_iter().chain([[7, 17, 4099]; 6]) {
        let panels = Panels::integer(kernels, columns, 2, depth);
        let input = bytes(&mut random, count * 2 * depth + panels.overreach());
        let weights = bytes(&mut random, columns * 2 * depth);
        let terms: Vec<_> = (0..count).flat_map(|_| vec![random.i32(-9999..9999); kernels.lanes()]).collect();
        let headers: Vec<_> =
            (0..columns).map(|_| (random.i32(-9999..9999), random.f64() / (40 * depth) as f64)).collect();
        let mut packed = vec![0u32; panels.bytes() / 4];
        panels.pack_integers(bytemuck::cast_slice_mut(&mut packed), |column, taps: &mut [i8]| {
            taps.copy_from_slice(&weights[column * 2 * depth..][..2 * depth]);
            [headers[column].0, kernels.encoded_scale(headers[column].1)]
        });
        let size = panels.input_size();
        let wide = input.iter().copied().map(i16::from).collect::<Vec<_>>();
        let bytes = if size == 2 { cast_slice(&wide) } else { cast_slice(&input) };
        let rows = Rows {
            bytes,
            starts: &Offsets::evenly(count, 2 * depth * size),
            count,
            segments: &Offsets::evenly(2, depth * size),
        };
        let multiply = |finish, target: Target<'_>| {
            panels.multiply(
                cast_slice(&packed),
                rows,
                Epilogue { finish, extra: Some(cast_slice(&terms)), pitch: columns },
                target,
            )
        };

        let model = |at: usize| {
            let products =
                input[at / columns * 2 * depth..][..2 * depth].iter().zip(&weights[at % columns * 2 * depth..]);
            products.map(|(&a, &b)| i32::from(a) * i32::from(b)).sum::<i32>() + headers[at % columns].0
                - terms[at / columns * kernels.lanes()]
        };
        let mut sums = vec![0; count * columns];
        multiply(Finish::Sums, Target::of(&mut sums));
        assert_eq!(sums, (0..sums.len()).map(model).collect::<Vec<_>>(), "{count} by {columns} by {depth}");

        let narrowing = Narrowing { zero_point: random.i8(..), min: random.i8(..-90), max: random.i8(90..) };
        let mut narrow = vec![0; sums.len()];
        multiply(Finish::Requantize(narrowing), Target::of(&mut narrow));
        let exact: Vec<_> =
            sums.iter().enumerate().map(|(at, &sum)| f64::from(sum) * headers[at % columns].1).collect();
        assert_rounded(&narrow, &exact, narrowing, 0.04, (count, columns, depth));
    }
}
