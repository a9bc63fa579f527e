//! Vector loops, written once over [`Simd`] and compiled for each instruction set.

pub mod attention;
pub mod blocks;
pub mod bytes;
pub mod cast;
mod cells;
pub mod depthwise;
mod derived;
pub mod dynamic_range;
pub mod elementwise;
pub mod expression;
pub mod float;
pub mod gemm;
mod gemv;
pub mod logic;
pub mod math;
pub mod movement;
pub mod normalization;
pub mod overlap_add;
pub mod pooling;
pub mod recurrent;
pub mod reduction;
pub mod resize;
pub mod splat_gemm;
pub mod taps;
pub mod transformer;
pub mod trees;
pub mod weighted_gather;
pub mod winograd;

use ulna_core::QuantParams;
use ulna_core::layers::{BinaryOperation, ComparisonOperation, LayerNormalization};

use self::attention::{KvBlock, bands, decoding};
use self::blocks::{BlockFormat, BlockKernel, QuantizedChunk};
use self::bytes::{BytePanel, DepthwiseTap};
use self::depthwise::DepthwiseKernel;
use self::elementwise::{Function, QuantizedBinary, Scaling};
use self::expression::{MOST_OPERANDS, Term};
use self::float::{FloatKernels, HalfKernels, float_kernels};
use self::movement::Transposition;
use self::normalization::RowFunction;
use self::overlap_add::Windows;
use self::pooling::PoolingRow;
use self::recurrent::IntegerCell;
use self::reduction::Reducer;
use self::weighted_gather::TapTable;
use self::winograd::{InputTile, OutputTile};
use crate::element::{ElementType, Elements};
use crate::{Floats, Isa, MAX_LANES, MatrixUnit, Microkernel, Requantization, Simd};

pub const NO_HALVES: &str = "f16 is chosen only where the processor has it";

/// Declares [`Kernels`], and implements it for every [`Isa`]. The first group of functions asks the instruction set
/// itself. The second is compiled for its [`Isa::Base`], once for all that share it.
macro_rules! kernels {
    (
        $isa:ident: $I:ident { $(fn $own:ident($($given:ident: $kind:ty),*) $(-> $answer:ty)? = $call:expr;)* }
        $s:ident: $S:ident;
        $(fn $name:ident($($argument:ident: $type:ty),*) = $body:expr;)*
    ) => {
        /// The kernels of one instruction set, with its types erased, so that the rest of the engine is compiled once.
        ///
        /// # Safety
        /// As for [`Isa`], whose implementors have this trait already.
        #[allow(missing_docs, reason = "each is described where it is written")]
        pub unsafe trait Kernels: Send + Sync {
            $(fn $own(&self, $($given: $kind),*) $(-> $answer)?;)*
            $(fn $name(&self, $($argument: $type),*);)*
        }

        // SAFETY: `Isa` makes the same promises.
        unsafe impl<$I: Isa> Kernels for $I {
            $(fn $own(&self, $($given: $kind),*) $(-> $answer)? {
                #[allow(unused_variables, reason = "some need only its type")]
                let $isa = *self;
                $call
            })*

            $(fn $name(&self, $($argument: $type),*) {
                fn shared<$S: Simd>($s: $S, $($argument: $type),*) {
                    const { assert!($S::LANES <= MAX_LANES) };
                    $s.vectorize(#[inline(always)] move || $body)
                }
                shared(self.base(), $($argument),*)
            })*
        }
    };
}

kernels! {
    isa: I {
        fn name() -> &'static str = Isa::name(isa);
        fn lanes() -> usize = I::LANES;
        fn has_widening_products() -> bool = I::HAS_WIDENING_PRODUCTS;
        fn floats() -> &'static dyn FloatKernels<f32> = float_kernels(isa.base());
        fn halves() -> Option<&'static dyn HalfKernels> = Isa::halves(isa);
        fn f32_microkernels() -> &'static [Microkernel] = Isa::f32_microkernels(isa);
        fn i8_microkernels() -> &'static [Microkernel] = Isa::i8_microkernels(isa);
        fn saturating_microkernels() -> &'static [Microkernel] = Isa::saturating_microkernels(isa);
        fn bf16_microkernels() -> &'static [Microkernel] = Isa::bf16_microkernels(isa);
        fn block_kernels() -> &'static [BlockKernel] = Isa::block_kernels(isa);
        fn matrix_unit() -> Option<MatrixUnit> = Isa::matrix_unit(isa);
        fn narrower() -> Option<&'static dyn Kernels> = Isa::narrower(isa);
        fn least_wide_gemm() -> usize = Isa::least_wide_gemm(isa);
        fn integer_gain() -> f32 = Isa::integer_gain(isa);
        fn encoded_scale(scale: f64) -> i32 = I::encode_scale(scale);
        fn i8_depthwise(zero_point: i32) -> DepthwiseKernel = Isa::i8_depthwise(isa, zero_point);
        fn map(function: &Function, input: &[f32], output: &mut [f32]) = derived::map(&isa, function, input, output);
        fn paired_depthwise(height: usize) -> Option<DepthwiseKernel> = Isa::paired_depthwise(isa, height);
        fn widened_depthwise() -> Option<DepthwiseKernel> = Isa::widened_depthwise(isa);
    }

    s: S;
    fn winograd_input(tile: &mut InputTile<'_>) = winograd::input(s, tile);
    fn winograd_output(tile: &mut OutputTile<'_>) = winograd::output(s, tile);

    // Only `map` calls this one.
    fn map_primitive(function: &Function, input: &[f32], output: &mut [f32]) = elementwise::map(s, function, input, output);
    fn binary_f32(operation: BinaryOperation, a: &[f32], b: &[f32], output: &mut [f32]) =
        elementwise::binary_f32(s, operation, a, b, output);
    fn expression(terms: &[Term], operands: [&[f32]; MOST_OPERANDS], output: &mut [f32]) =
        expression::evaluate(s, terms, operands, output);
    fn cast(input: Elements<'_>, to: ElementType, output: &mut [u8]) = cast::cast(input, to, output);
    fn overlap_add(windows: &Windows<'_>, output: &mut [f32]) = overlap_add::overlap_add(s, windows, output);
    fn binary_i8(operation: &QuantizedBinary, a: &[i8], b: &[i8], output: &mut [i8]) =
        elementwise::binary_i8(s, operation, a, b, output);
    fn table(table: &[u8; 256], input: &[u8], output: &mut [u8]) = s.look_up(table, input, output);

    fn binary_i32(operation: BinaryOperation, a: &[i32], b: &[i32], output: &mut [i32]) =
        logic::integers(operation, a, b, output);
    fn binary_i64(operation: BinaryOperation, a: &[i64], b: &[i64], output: &mut [i64]) =
        logic::wide_integers(operation, a, b, output);
    fn compare_i64(operation: ComparisonOperation, a: &[i64], b: &[i64], output: &mut [u8]) =
        logic::compare(operation, a, b, output);
    fn compare_f32(operation: ComparisonOperation, a: &[f32], b: &[f32], output: &mut [u8]) =
        logic::compare(operation, a, b, output);
    fn compare_i32(operation: ComparisonOperation, a: &[i32], b: &[i32], output: &mut [u8]) =
        logic::compare(operation, a, b, output);
    fn at_least(count: u8, a: &[u8], b: &[u8], output: &mut [u8]) = logic::at_least(count, a, b, output);
    fn select(operands: [&[u8]; 3], output: &mut [u8]) = logic::select(operands, output);

    fn transpose(matrix: Transposition<'_>) = movement::transpose(s, matrix);
    fn take_every(bytes: usize, step: usize, input: &[u8], output: &mut [u8]) = movement::take_every(bytes, step, input, output);
    fn fill_rows(element_size: usize, values: &[u8], stride: usize, length: usize, output: &mut [u8]) =
        movement::fill_rows(s, element_size, values, stride, length, output);
    fn flip_sign_bits(input: &[u8], output: &mut [u8]) = elementwise::each(input, output, |byte| byte ^ 0x80);
    fn widen(input: &[i8], output: &mut [i16]) = elementwise::each(input, output, i16::from);
    fn dequantize_i8(params: QuantParams, input: &[i8], output: &mut [f32]) = elementwise::dequantize(params, input, output);
    fn dequantize_i16(params: QuantParams, input: &[i16], output: &mut [f32]) = elementwise::dequantize(params, input, output);
    fn quantize_i8(scale: f32, scaling: Scaling, requantization: Requantization, input: &[f32], output: &mut [i8]) =
        elementwise::quantize_i8(s, scale, scaling, requantization, input, output);
    fn quantize_i16(params: QuantParams, scaling: Scaling, input: &[f32], output: &mut [i16]) =
        elementwise::quantize_i16(params, scaling, input, output);
    fn choose_params(asymmetric: bool, rows: &[f32], params: &mut [QuantParams]) =
        dynamic_range::choose_params(s, asymmetric, rows, params);
    fn round_rows(params: &[QuantParams], rows: &[f32], rounded: &mut [f32]) = dynamic_range::round_rows(s, params, rows, rounded);
    fn quantize_chunks(format: &BlockFormat, k: usize, rows: &[f32], output: &mut [QuantizedChunk]) =
        blocks::quantize_chunks(s, format, k, rows, output);

    fn row_sums(rows: Elements<'_>, length: usize, sums: &mut [i32]) = bytes::row_sums(rows, length, sums);
    fn subtract_multiples(factor: i32, terms: &[i32], sums: &mut [i32]) = bytes::subtract_multiples(factor, terms, sums);
    fn add_depthwise_tap(tap: DepthwiseTap<'_>, sums: &mut [i32]) = bytes::add_depthwise_tap(tap, sums);
    fn pack_byte_panel(panel: BytePanel<'_>) = bytes::pack_panel(s, panel);

    fn lstm_timestep(layer: &IntegerCell, direct: &mut [i32], recurrent: &[i32], cell: &mut [i32], output: &mut [i32]) =
        recurrent::timestep(layer, direct, recurrent, cell, output);

    fn lstm_cell(sums: [&[f32]; 2], limit: f32, cell: &mut [f32], hidden: &mut [f32]) =
        cells::lstm(s, sums, limit, cell, hidden);
    fn apply_gate(sums: [&[f32]; 2], values: &[f32], output: &mut [f32]) = cells::apply_gate(s, sums, values, output);
    fn gru_cell(update: [&[f32]; 2], candidate: [&[f32]; 2], state: &mut [f32]) = cells::gru(s, update, candidate, state);

    fn resample_slices(table: TapTable<'_>, inner: usize, input: &[f32], output: &mut [f32]) =
        weighted_gather::slices(s, table, inner, input, output);
    fn resample_rows(table: TapTable<'_>, length: usize, input: &[f32], output: &mut [f32]) =
        weighted_gather::rows(s, table, length, input, output);

    fn max_pool_i8(row: &PoolingRow<'_, i8>, output: &mut [i8]) = pooling::max_i8(row, output);

    fn reduce_f32(reducer: Reducer, shape: [usize; 2], input: &[f32], output: &mut [f32]) =
        reduction::reduce_f32(s, reducer, shape, input, output);
    fn combine_f32(reducer: Reducer, input: &[f32], stride: usize, output: &mut [f32]) =
        reduction::combine_f32(reducer, input, stride, output);
    fn combine_i8(reducer: Reducer, input: &[i8], stride: usize, output: &mut [i8]) =
        reduction::combine_i8(reducer, input, stride, output);
    fn combine_i32(reducer: Reducer, input: &[i32], stride: usize, output: &mut [i32]) =
        reduction::combine_integers(reducer, input, stride, output);
    fn combine_i64(reducer: Reducer, input: &[i64], stride: usize, output: &mut [i64]) =
        reduction::combine_integers(reducer, input, stride, output);
    fn min_max(length: usize, input: &[f32], output: &mut [[f32; 2]]) = reduction::min_max(s, length, input, output);
    fn sum_i8(input: &[i8], output: &mut [f32]) = reduction::sum_i8(s, input, output);
    fn normalize(function: RowFunction, length: usize, input: &[f32], output: &mut [f32]) =
        normalization::rows(s, function, length, input, output);
    fn normalize_group(epsilon: f32, operands: [&[f32]; 3], output: &mut [f32]) =
        normalization::group(s, epsilon, operands, output);
    fn arg_max_f32(length: usize, input: &[f32], output: &mut [i32]) = reduction::arg_max_f32(s, length, input, output);
    fn arg_max_columns(sign: f32, input: &[f32], output: &mut [i32]) = reduction::arg_max_columns(sign, input, output);
    fn arg_max_i8(length: usize, input: &[i8], output: &mut [i32]) = reduction::arg_max_i8(s, length, input, output);

    fn stage_block(block: KvBlock<'_>, width: usize, output: &mut [f32]) = attention::stage(s, block, width, output);
    fn soft_cap(cap: f32, scores: &mut [f32]) = attention::soft_cap(s, cap, scores);
    fn score_band(factors: [&[f32]; 2], shape: [usize; 3], scores: &mut [f32]) = bands::score(s, factors, shape, scores);
    fn add_to_rows(terms: &[f32], width: usize, scores: &mut [f32]) = bands::add_to_rows(s, terms, width, scores);
    fn hide_scores(limits: [&[f32]; 2], scores: &mut [f32]) = bands::hide(s, limits, scores);
    fn exponentiate_band(softmax: &mut bands::OnlineSoftmax<'_>, scores: &mut [f32]) = bands::exponentiate(s, softmax, scores);
    fn weigh_band(factors: [&[f32]; 2], shape: [usize; 2], sums: &mut [f32]) = bands::weigh(s, factors, shape, sums);
    fn score_keys(queries: &[f32], keys: KvBlock<'_>, scores: &mut [f32]) = decoding::score(s, queries, keys, scores);
    fn exponentiate_row(softmax: &mut decoding::OnlineSoftmax, scores: &mut [f32], sums: &mut [f32]) =
        decoding::exponentiate(s, softmax, scores, sums);
    fn weigh_values(weights: &[f32], values: KvBlock<'_>, sums: &mut [f32]) = decoding::weigh(s, weights, values, sums);

    fn add_to(terms: &[f32], sums: &mut [f32]) = transformer::add_to(terms, sums);
    fn scale(factor: f32, input: &[f32], output: &mut [f32]) = transformer::scale(s, factor, input, output);
    fn dot_rows(vector: &[f32], rows: &[f32], stride: usize, products: &mut [f32]) =
        gemv::dot_rows(s, vector, rows, stride, products);
    fn multiply_rows(sizes: [usize; 2], rows: &[f32], matrix: &[f32], products: &mut [f32]) =
        gemv::multiply_rows(s, sizes, rows, matrix, products);
    fn layer_normalization(layer: &LayerNormalization, operands: [&[f32]; 3], output: &mut [f32]) =
        transformer::normalize(s, layer, operands, output);
    fn rotate_halves(operands: [&[f32]; 3], output: &mut [f32]) = transformer::rotate_halves(s, operands, output);
    fn rotate_neighbours(operands: [&[f32]; 3], output: &mut [f32]) = transformer::rotate_neighbours(operands, output);
}

/// Runs the body for the start of each vector of `width` that covers `0..length`, which must be at least `width`.
/// The last vector overlaps its neighbour rather than the end, so the body must not mind writing an element twice.
macro_rules! for_vectors {
    ($at:ident in $length:expr, $width:expr => $body:block) => {{
        let (last, mut $at) = ($length - $width, 0);
        loop {
            $body
            if $at == last {
                break;
            }
            $at = ($at + $width).min(last);
        }
    }};
}
use for_vectors;

/// The first vector of a slice.
#[inline(always)]
fn read<S: Floats>(s: S, values: &[S::Element]) -> S::Vector {
    // SAFETY: the slice is checked to be long enough.
    unsafe { s.load(values[..S::LANES].as_ptr()) }
}

/// Overwrites the first vector of a slice.
#[inline(always)]
fn write<S: Floats>(s: S, values: &mut [S::Element], vector: S::Vector) {
    // SAFETY: the slice is checked to be long enough.
    unsafe { s.store(values[..S::LANES].as_mut_ptr(), vector) }
}

/// The first vector of a slice of bytes, as floats.
#[inline(always)]
fn read_i8<S: Simd>(s: S, values: &[i8]) -> S::Vector {
    // SAFETY: the slice is checked to be long enough.
    s.to_f32(unsafe { s.load_i8(values[..S::LANES].as_ptr()) })
}
