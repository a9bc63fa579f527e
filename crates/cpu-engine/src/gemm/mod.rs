//! The checked way into the GEMM microkernels: slices and types on this side, raw pointers on the other.

mod blocks;
mod bytes;
mod corrections;
mod layout;
mod lhs;
mod trial;
mod unit;

use std::ptr::null;

use ulna_core::layers::Clamp;

pub use self::blocks::PackedBlocks;
pub use self::corrections::{Corrections, Extraction, may_saturate};
use self::layout::Panel;
pub use self::layout::{Layout, Precision, RhsShape, suits_pairing};
pub use self::lhs::{Lhs, Offsets, stage_bytes};
pub use self::trial::Trials;
pub use self::unit::{MatrixUnit, PackCall, UNIT_NR, UnitCall, UnitKernel, UnitUse};
use crate::element::{ElementType, Elements};
pub use crate::kernels::gemm::{Activation, PackedFormat, QuantizedRow};
use crate::kernels::gemm::{
    Columns, EntryPoint, FloatEpilogue, IntegerEpilogue, IntegerOutput, Microkernel, NO_BIASES, PanelCall,
};
use crate::memory::CACHE_LINE;
use crate::task::Target;
use crate::{MAX_LANES, Prefetch, Requantization};

/// What becomes of the accumulators. Slices of values for each column go on for at least one vector.
#[derive(Clone, Copy)]
pub enum Epilogue<'a> {
    /// Gives floats of the inputs' type, as its own are. A residual is laid out as the results are, and needs at least one vector of columns.
    Float { biases: Option<Elements<'a>>, residual: Option<Elements<'a>>, activation: Activation<Elements<'a>> },
    /// Gives `i8`.
    Requantize {
        biases: &'a [i32],
        /// One vector for each row: what the zero point of the weights has added to its accumulators.
        zero_point_terms: Option<&'a [i32]>,
        /// Each column's, [encoded](crate::Simd::encode_scale).
        scales: &'a [i32],
        requantization: Requantization,
    },
    /// Gives `f32` from integers, for dynamic-range quantization.
    Dequantize {
        biases: &'a [i32],
        /// How each row was quantized, or all of them.
        rows: &'a [QuantizedRow],
        /// For each column: the sum of its weights, their zero point, their scale, and its float bias.
        columns: [&'a [f32]; 4],
        /// As for `Float`.
        residual: Option<&'a [f32]>,
        clamp: Clamp,
    },
    /// Gives the `i32` accumulators. The terms are as for `Requantize`.
    Accumulators { biases: &'a [i32], zero_point_terms: Option<&'a [i32]> },
}

impl Epilogue<'_> {
    /// Float results, with nothing added.
    pub const PLAIN: Self = Self::Float { biases: None, residual: None, activation: Activation::None };

    fn output_type(&self, format: PackedFormat) -> ElementType {
        match self {
            Self::Float { .. } => format.input_type(),
            Self::Dequantize { .. } => ElementType::F32,
            Self::Requantize { .. } => ElementType::I8,
            Self::Accumulators { .. } => ElementType::I32,
        }
    }
}

/// A packed right-hand side.
#[derive(Clone, Copy)]
pub struct Rhs<'a> {
    pub layout: &'a Layout,
    pub packed: &'a [u8],
    /// For microkernels that saturate.
    pub corrections: Option<&'a Corrections>,
}

impl<'a> Rhs<'a> {
    /// One that needs no corrections.
    pub fn plain(layout: &'a Layout, packed: &'a [u8]) -> Self {
        Self { layout, packed, corrections: None }
    }
}

/// Multiplies `lhs` by the target's part of the columns of `rhs`. Rows of results lie `stride` elements apart.
pub fn gemm(lhs: Lhs<'_>, rhs: Rhs<'_>, epilogue: Epilogue<'_>, mut target: Target<'_>, stride: usize) {
    let Rhs { layout, packed, corrections } = rhs;
    assert!(corrections.is_none_or(|corrections| corrections.fit(layout)));
    let (m, n, k) = (lhs.m(), layout.shape().n, layout.padded_k());
    let (input, rows, segments) = lhs.checked(layout.format().input_type(), k);
    assert!(segments.len() == layout.shape().segments && (m == 1 || stride >= n));
    assert!(packed.len() >= layout.bytes() && packed.as_ptr().cast::<f32>().is_aligned());
    let output_type = epilogue.output_type(layout.format());
    let (results, size) = ((m - 1) * stride + n, output_type.size());
    let output = target.pointer(output_type, results);
    let call = PanelCall {
        input,
        rows,
        segments,
        k,
        weights: packed.as_ptr(),
        corrections: null(),
        columns: 0,
        panels: 1,
        panel_stride: 0,
        output,
        output_stride: stride * size,
        output_size: size,
        prefetch: Prefetch { next: null(), stride: 0 },
        epilogue: (),
    };
    let may_overrun = stride == n && !matches!(epilogue, Epilogue::Dequantize { .. });
    let panels = layout.panels_of(target.part());
    let mut all = Panels { layout, corrections, panels, call, may_overrun, float_biases: None };
    let columns = n.max(layout.least_nr());

    let has_residual =
        matches!(epilogue, Epilogue::Float { residual: Some(_), .. } | Epilogue::Dequantize { residual: Some(_), .. });
    assert!(!has_residual || n >= layout.least_nr());

    match epilogue {
        Epilogue::Float { biases, residual, activation } => {
            let start = |floats: Elements<'_>, len: usize| {
                assert!(floats.element_type() == output_type, "{MISMATCH}");
                floats.slice(0..len).bytes().as_ptr()
            };
            let biases = biases.map(|biases| start(biases, columns));
            let residual = residual.map(|residual| start(residual, results));
            let activation = activation.map(|&slopes| start(slopes, columns));
            all.float_biases = biases;
            let biases = biases.unwrap_or(NO_BIASES.as_ptr().cast());
            let epilogue = |row: usize| {
                let residual = residual.map_or(null(), |residual| residual.wrapping_add(row * stride * size));
                FloatEpilogue { biases, residual, activation }
            };
            let entry = |entry| if let EntryPoint::Float(entry) = entry { entry } else { panic!("{MISMATCH}") };
            // SAFETY: all bounds were checked above.
            unsafe { all.run(entry, epilogue) }
        }
        Epilogue::Requantize { biases, .. }
        | Epilogue::Dequantize { biases, .. }
        | Epilogue::Accumulators { biases, .. } => {
            let (biases, lanes) = (biases[..columns].as_ptr(), layout.least_nr());
            let terms = match epilogue {
                Epilogue::Requantize { zero_point_terms, .. } | Epilogue::Accumulators { zero_point_terms, .. } => {
                    zero_point_terms.map(|terms| terms[..m * lanes].as_ptr())
                }
                _ => None,
            };
            let output = |row: usize| match epilogue {
                Epilogue::Requantize { scales, requantization, .. } => {
                    IntegerOutput::Requantized(requantization, scales[..columns].as_ptr())
                }
                Epilogue::Dequantize { rows, columns: all, residual, clamp, .. } => IntegerOutput::Dequantized {
                    residual: residual.map_or(null(), |residual| residual[row * stride..results].as_ptr()),
                    rows: if let [shared] = rows { (shared, 0) } else { (rows[row..m].as_ptr(), 1) },
                    columns: all.map(|values| values[..columns].as_ptr()),
                    clamp,
                },
                _ => IntegerOutput::Accumulators,
            };
            let epilogue = |row: usize| IntegerEpilogue {
                biases,
                zero_point_terms: terms.map_or(null(), |terms| terms.wrapping_add(row * lanes)),
                output: output(row),
            };
            let entry = |entry| if let EntryPoint::Integer(entry) = entry { entry } else { panic!("{MISMATCH}") };
            // SAFETY: all bounds were checked above.
            unsafe { all.run(entry, epilogue) }
        }
    }
}

const MISMATCH: &str = "the epilogue is not one for the packed format";

/// Some panels of one GEMM.
struct Panels<'a> {
    layout: &'a Layout,
    corrections: Option<&'a Corrections>,
    panels: &'a [Panel],
    /// The call for the first column.
    call: PanelCall<'a, ()>,
    /// Whether a row may be written past its end: the next one follows it, and is written later and never read.
    may_overrun: bool,
    /// Those of the first column. A matrix unit starts from them, since the order of a sum decides its rounding.
    float_biases: Option<*const u8>,
}

impl Panels<'_> {
    /// Has the microkernels compute all panels. `epilogue` gives that of the first column, from some row on.
    ///
    /// # Safety
    /// The call and the epilogues are valid for all rows and columns.
    #[inline(always)]
    unsafe fn run<E: Columns>(
        &self,
        entry: impl Fn(EntryPoint) -> unsafe fn(&PanelCall<'_, E>),
        epilogue: impl Fn(usize) -> E,
    ) {
        let PanelCall { rows, segments, k, weights, .. } = self.call;
        let format = self.layout.format();
        // A tile advances its prefetch once for every four blocks along K. Together, a panel's tiles fetch the next panel.
        let prefetches_per_tile = segments.len() * (k / format.k_block() / 4);
        let mut call = self.call.with_epilogue(epilogue(0));
        let (mut column, mut width, mut left) = (0, 0, self.panels);
        if let Some(unit) = self.layout.unit {
            // SAFETY: the caller vouches for the call.
            left = &left[unsafe { self.run_on_unit(unit, &entry, &epilogue) }..];
        }
        while let Some(panel) = left.first() {
            let Microkernel { mr, nr, least_columns, .. } = panel.microkernel;
            if nr != width {
                (width, call.panel_stride) = (nr, panel.bytes);
                let share = panel.bytes.div_ceil((rows.len().div_ceil(mr) * prefetches_per_tile).max(1));
                call.prefetch.stride = share.min(Prefetch::lines(format.bytes(nr * format.k_block())) * CACHE_LINE);
            }
            call.panels = if rows.len() == 1 { panel.alike.min(left.len()) } else { 1 };
            (left, call.columns) = (&left[call.panels..], panel.columns);
            call.advance(panel.column - column);
            (column, call.weights) = (panel.column, weights.wrapping_add(panel.offset));
            call.prefetch.next = call.weights.wrapping_add(panel.bytes);
            if panel.microkernel.saturates {
                call.corrections = self.corrections.expect("packing has made them").of_panel(panel.number);
            }
            // SAFETY: the microkernel came from `Kernels`, which proves its instructions. The caller vouches for the rest.
            unsafe {
                if panel.columns < least_columns {
                    self.run_narrow(entry(panel.microkernel.entry), &call, &epilogue)
                } else {
                    entry(panel.microkernel.entry)(&call)
                }
            }
        }
    }

    /// Runs a GEMM that has fewer columns than a vector. Rows that must not overrun go by way of the stack.
    #[inline(never)]
    unsafe fn run_narrow<E: Copy>(
        &self,
        entry: unsafe fn(&PanelCall<'_, E>),
        call: &PanelCall<'_, E>,
        epilogue: impl Fn(usize) -> E,
    ) {
        const ROWS: usize = 64;
        let mut wide = [0u32; ROWS * MAX_LANES];
        let (output, output_stride) = (wide.as_mut_ptr().cast::<u8>(), self.layout.least_nr() * call.output_size);
        assert!(ROWS * output_stride <= size_of_val(&wide));
        let (m, n) = (call.rows.len(), self.layout.shape().n);
        let direct = if self.may_overrun && m > ROWS { m - self.layout.least_nr().div_ceil(n) } else { 0 };
        if direct > 0 {
            // SAFETY: the rows that are left have room for what these overrun, and the caller vouches for the rest.
            unsafe { entry(&PanelCall { rows: &call.rows[..direct], ..*call }) };
        }
        for (first, rows) in (direct..).step_by(ROWS).zip(call.rows[direct..].chunks(ROWS)) {
            // SAFETY: `wide` has room for a block of rows, and the caller vouches for the rest.
            unsafe {
                entry(&PanelCall { rows, output, output_stride, epilogue: epilogue(first), ..*call });
                for row in 0..rows.len() {
                    let to = call.output.add((first + row) * call.output_stride);
                    to.copy_from_nonoverlapping(output.add(row * output_stride), n * call.output_size);
                }
            }
        }
    }
}
