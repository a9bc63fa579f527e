use bytemuck::cast_slice_mut;
use fastrand::Rng;
use ulna_core::QuantParams;
use ulna_core::layers::Clamp;

use super::gemm::pack;
use super::{bytes, floats};
use crate::element::{ElementType, Elements};
use crate::gemm::{Activation, Epilogue, Layout, Lhs, Offsets, Precision, QuantizedRow, Rhs, UnitUse, gemm};
use crate::task::{Part, Target};
use crate::weights::PackedMatrices;
use crate::{Kernels, Requantization};

/// A matrix unit gives the very bits of the vector microkernels, with each epilogue, whether it is forced or timed.
pub fn matrix_unit(kernels: &'static dyn Kernels) {
    let mut random = Rng::with_seed(11);
    let mut sizes = vec![[3, 16 * 35, 5], [130, 48, 70]];
    sizes.extend((1..=40).map(|edge| [edge * 2 - edge % 2, 15 + edge + random.usize(..30), 41 - edge]));
    for [m, n, k] in sizes {
        let [input, weights, biases, residual] = [m * 2 * k, n * 2 * k, n, m * n].map(|len| floats(&mut random, len));
        let case = Case { kernels, precision: Precision::F32, m, weights: &pack(kernels, Precision::F32, n, &weights) };
        case.compare(Elements::of(&input), Epilogue::PLAIN, ElementType::F32);
        let (columns, residuals) = (Elements::of(&biases), Some(Elements::of(&residual)));
        let epilogue =
            Epilogue::Float { biases: Some(columns), residual: residuals, activation: Activation::Leaky(columns) };
        case.compare(Elements::of(&input), epilogue, ElementType::F32);

        let weights = pack(kernels, Precision::I8, n, &bytes(&mut random, n * 2 * k));
        let input = bytes(&mut random, m * 2 * k + weights.layout.overread());
        let case = Case { precision: Precision::I8, weights: &weights, ..case };
        let terms = Vec::from_iter((0..n.max(m * kernels.lanes())).map(|_| random.i32(-9999..9999)));
        let scales = Vec::from_iter((0..n).map(|_| kernels.encoded_scale(random.f64() / (40 * k) as f64)));
        let rows = Vec::from_iter((0..m).map(|_| QuantizedRow::new(QuantParams::UNIT, random.f32())));
        let (zero_point_terms, columns) = (Some(&terms[..]), [&biases[..]; 4]);
        let requantization = Requantization { zero_point: random.i8(..), min: -100, max: 127 };
        let (biases, residual) = (&terms[..n], Some(&residual[..]));
        for (epilogue, output_type) in [
            (Epilogue::Accumulators { biases, zero_point_terms: None }, ElementType::I32),
            (Epilogue::Requantize { biases, zero_point_terms, scales: &scales, requantization }, ElementType::I8),
            (Epilogue::Dequantize { biases, rows: &rows, columns, residual, clamp: Clamp::NONE }, ElementType::F32),
        ] {
            case.compare(Elements::of(&input), epilogue, output_type);
        }
    }
}

/// A GEMM whose rows have two segments.
struct Case<'a> {
    kernels: &'static dyn Kernels,
    precision: Precision,
    m: usize,
    weights: &'a PackedMatrices,
}

impl Case<'_> {
    fn compare(&self, input: Elements<'_>, epilogue: Epilogue<'_>, output_type: ElementType) {
        let (m, shape) = (self.m, self.weights.layout.shape());
        let starts = Offsets::evenly(input.element_type(), m, 2 * shape.k);
        let segments = Offsets::evenly(input.element_type(), 2, shape.k);
        let lhs = Lhs::rows(input, &starts, m).in_segments(&segments);
        let mut layout = Layout::new(self.kernels, self.precision, shape);
        let kernel = layout.unit.expect("the processor has a unit").kernel;
        let parts = layout.most_parts().min(2);
        let [vectors, forced, timed] = [None, Some(true), Some(false)].map(|is_forced| {
            layout.unit = is_forced.map(|is_forced| UnitUse { kernel, is_forced });
            let mut results = vec![0u32; (m * shape.n * output_type.size()).div_ceil(4)];
            for index in 0..parts {
                let start = cast_slice_mut::<_, u8>(&mut results).as_mut_ptr();
                // SAFETY: nothing else uses these results.
                let target = unsafe { Target::shared(output_type, start, m * shape.n, Part { index, count: parts }) };
                gemm(lhs, Rhs::plain(&layout, self.weights.get(0).packed), epilogue, target, shape.n);
            }
            results
        });
        assert!(forced == vectors && timed == vectors, "{m} rows of {output_type} by {shape:?}");
    }
}
