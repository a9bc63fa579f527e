//! A GEMM with only the first rows and columns of a packed right-hand side.

use std::ptr::null;

use super::{Activation, Lhs, MISMATCH, PackedFormat, Panels, Rhs};
use crate::Prefetch;
use crate::element::ElementType;
use crate::kernels::gemm::{EntryPoint, FloatEpilogue, NO_BIASES, PanelCall};
use crate::task::{Part, Target};

/// Multiplies `lhs` by the first `k` rows of `rhs`, in `f32`. It computes the panels that hold the first `n` columns,
/// so later columns may be written too. Rows of results lie `stride` elements apart.
pub fn corner_gemm(lhs: Lhs<'_>, rhs: Rhs<'_>, [k, n]: [usize; 2], results: &mut [f32], stride: usize) {
    let Rhs { layout, packed, .. } = rhs;
    let (m, whole) = (lhs.m(), layout.shape());
    // In this format, a panel begins with its first rows.
    assert!(layout.format() == PackedFormat::F32 && whole.segments == 1 && (1..=whole.k).contains(&k));
    let (input, rows, segments) = lhs.checked(ElementType::F32, k);
    assert!(segments.len() == 1 && stride >= whole.n);
    assert!(packed.len() >= layout.bytes() && packed.as_ptr().cast::<f32>().is_aligned());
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
        output: Target::of(results).pointer(ElementType::F32, (m - 1) * stride + whole.n),
        output_stride: stride * size_of::<f32>(),
        output_size: size_of::<f32>(),
        prefetch: Prefetch { next: null(), stride: 0 },
        epilogue: (),
    };
    let panels = layout.panels_of(Part::WHOLE);
    let panels = &panels[..panels.partition_point(|panel| panel.column < n)];
    let wanted = Panels { layout, corrections: None, panels, call, may_overrun: stride == whole.n };
    let epilogue =
        |_| FloatEpilogue { biases: NO_BIASES.as_ptr().cast(), residual: null(), activation: Activation::None };
    let entry = |entry| if let EntryPoint::Float(entry) = entry { entry } else { panic!("{MISMATCH}") };
    // SAFETY: all bounds were checked above.
    unsafe { wanted.run(entry, epilogue) }
}
