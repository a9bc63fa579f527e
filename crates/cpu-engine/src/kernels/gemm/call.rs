//! What a microkernel is told: its rows, its weights and its epilogue.

use std::convert::Infallible;

use ulna_core::QuantParams;
use ulna_core::layers::Clamp;

use super::MAX_NR;
use crate::isa::Prefetch;
use crate::simd::Requantization;

/// What becomes of a float result, after the residual is added.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation<Slopes> {
    None,
    Clamp(Clamp),
    /// Negative values are multiplied by their column's slope.
    Leaky(Slopes),
    HardSwish,
}

impl<Slopes> Activation<Slopes> {
    pub fn clamping(clamp: Clamp) -> Self {
        if clamp == Clamp::NONE { Self::None } else { Self::Clamp(clamp) }
    }

    /// The bounds, if it is at most a clamp.
    pub fn as_clamp(&self) -> Option<Clamp> {
        match self {
            Self::None => Some(Clamp::NONE),
            Self::Clamp(clamp) => Some(*clamp),
            _ => None,
        }
    }

    pub fn map<'a, T>(&'a self, function: impl FnOnce(&'a Slopes) -> T) -> Activation<T> {
        let Ok(mapped) = self.try_map(|slopes| Ok::<_, Infallible>(function(slopes)));
        mapped
    }

    pub fn try_map<'a, T, E>(&'a self, function: impl FnOnce(&'a Slopes) -> Result<T, E>) -> Result<Activation<T>, E> {
        Ok(match self {
            Self::None => Activation::None,
            Self::Clamp(clamp) => Activation::Clamp(*clamp),
            Self::Leaky(slopes) => Activation::Leaky(function(slopes)?),
            Self::HardSwish => Activation::HardSwish,
        })
    }
}

/// The arguments of a microkernel: some rows, a panel of weights, and an epilogue `E`.
#[derive(Clone, Copy)]
pub struct PanelCall<'a, E> {
    pub input: *const u8,
    /// The byte offset of each row.
    pub rows: &'a [u32],
    /// A row is made of segments of `k` elements, at these byte offsets.
    pub segments: &'a [u32],
    pub k: usize,
    pub weights: *const u8,
    /// The panel's [corrections](crate::gemm::Corrections), if the microkernel saturates. There is then only one panel.
    pub corrections: *const u32,
    /// Those of each panel. Only a microkernel that masks its last vector reads this; any other writes all its NR.
    pub columns: usize,
    /// How many neighbouring panels the call covers. It is 1 unless there is a single row.
    pub panels: usize,
    /// The bytes from one panel's weights to those of the next.
    pub panel_stride: usize,
    pub output: *mut u8,
    /// The bytes from one row of results to the next.
    pub output_stride: usize,
    /// The bytes of one result.
    pub output_size: usize,
    pub prefetch: Prefetch,
    pub epilogue: E,
}

impl<'a> PanelCall<'a, ()> {
    /// Field by field, since `..self` cannot change the type.
    #[inline(always)]
    pub fn with_epilogue<E>(&self, epilogue: E) -> PanelCall<'a, E> {
        PanelCall {
            input: self.input,
            rows: self.rows,
            segments: self.segments,
            k: self.k,
            weights: self.weights,
            corrections: self.corrections,
            columns: self.columns,
            panels: self.panels,
            panel_stride: self.panel_stride,
            output: self.output,
            output_stride: self.output_stride,
            output_size: self.output_size,
            prefetch: self.prefetch,
            epilogue,
        }
    }
}

impl<E: Columns> PanelCall<'_, E> {
    /// Moves the results and the epilogue on by so many columns. Tiles always start at the call's first column.
    #[inline(always)]
    pub fn advance(&mut self, columns: usize) {
        self.output = self.output.wrapping_add(columns * self.output_size);
        self.epilogue.advance(columns, self.output_size);
    }
}

/// Gives floats of the inputs' type. Biases and slopes are of that type too, and have one value for each column of the call.
#[derive(Clone, Copy)]
pub struct FloatEpilogue {
    pub biases: *const u8,
    /// Null, or laid out as the results are.
    pub residual: *const u8,
    pub activation: Activation<*const u8>,
}

/// An epilogue that points at the values of some columns.
pub trait Columns: Copy {
    /// Moves on by so many columns, whose results have `size` bytes each.
    fn advance(&mut self, columns: usize, size: usize);
}

impl Columns for FloatEpilogue {
    #[inline(always)]
    fn advance(&mut self, columns: usize, size: usize) {
        let bytes = columns * size;
        if self.biases != NO_BIASES.as_ptr().cast() {
            self.biases = self.biases.wrapping_add(bytes);
        }
        if !self.residual.is_null() {
            self.residual = self.residual.wrapping_add(bytes);
        }
        if let Activation::Leaky(slopes) = &mut self.activation {
            *slopes = slopes.wrapping_add(bytes);
        }
    }
}

impl Columns for IntegerEpilogue {
    #[inline(always)]
    fn advance(&mut self, count: usize, _: usize) {
        self.biases = self.biases.wrapping_add(count);
        match &mut self.output {
            IntegerOutput::Accumulators => {}
            IntegerOutput::Requantized(_, scales) => *scales = scales.wrapping_add(count),
            IntegerOutput::Dequantized { columns, residual, .. } => {
                for values in columns {
                    *values = values.wrapping_add(count);
                }
                if !residual.is_null() {
                    *residual = residual.wrapping_add(count);
                }
            }
        }
    }
}

/// The biases of every panel of a GEMM that has none.
pub static NO_BIASES: [f32; MAX_NR] = [0.0; MAX_NR];

#[derive(Clone, Copy)]
pub struct IntegerEpilogue {
    pub biases: *const i32,
    /// Null, or one vector for each row, which is subtracted from all its accumulators.
    pub zero_point_terms: *const i32,
    pub output: IntegerOutput,
}

#[derive(Clone, Copy)]
pub enum IntegerOutput {
    Accumulators,
    /// `i8`, with each column's [encoded](Simd::encode_scale) scale.
    Requantized(Requantization, *const i32),
    /// `f32`. The pointers are to the first row's quantization, which has a stride of 0 or 1, and to the columns' sums of
    /// weights, zero points, scales and biases.
    Dequantized {
        rows: (*const QuantizedRow, usize),
        columns: [*const f32; 4],
        /// Null, or laid out as the results are.
        residual: *const f32,
        clamp: Clamp,
    },
}

/// How a row of floats was quantized, in the form that the epilogue multiplies by.
#[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct QuantizedRow {
    pub(super) scale: f32,
    pub(super) negated_zero_point: f32,
    pub(super) negated_sum: f32,
}

impl QuantizedRow {
    /// `sum` is that of the integers less their zero point. Only weights that have a zero point need it.
    pub fn new(params: QuantParams, sum: f32) -> Self {
        Self { scale: params.scale, negated_zero_point: -params.zero_point as f32, negated_sum: -sum }
    }
}
