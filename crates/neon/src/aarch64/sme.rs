//! The `f32` and 8-bit GEMMs in the Scalable Matrix Extension, at any vector length. They need no SME2.
//!
//! Most of NEON is illegal in streaming mode, and the compiler may use it anywhere. So each loop is one piece of
//! assembly, which enters that mode and leaves it. A block has as many rows as two vectors have words.

use std::arch::aarch64::*;
use std::arch::asm;
use std::sync::OnceLock;

use ulna_cpu_engine::{FloatGemm, IntegerGemm, Microkernel, PackCall, Prefetch, Trials, UNIT_NR, UnitCall, UnitKernel};

use super::matrix::I8mm;
use super::{Accumulators, Plain, Tier, float};

pub static F32: UnitKernel = UnitKernel {
    block_rows,
    pack,
    multiply: multiply_f32,
    epilogue: Microkernel::float::<Plain, Stored, 4, { UNIT_NR / 4 }>(),
    vector_kernels: float::OUT_OF_ORDER,
    trials: Trials::new(),
};

pub static I8: UnitKernel = UnitKernel {
    block_rows: || block_rows().filter(|&rows| multiplies_bytes(rows)),
    pack,
    multiply: multiply_i8,
    epilogue: Microkernel::integer::<Plain, Stored, 4, { UNIT_NR / 4 }>(),
    vector_kernels: I8mm::MICROKERNELS,
    trials: Trials::new(),
};

/// Each thread has its own vector length. It may also have a caller whose matrices are still in the unit.
fn block_rows() -> Option<usize> {
    let (bytes, unsaved): (usize, usize);
    // SAFETY: the engine gets these kernels only on a processor that has SME. This only reads two registers.
    unsafe {
        asm!(
            ".arch_extension sme",
            "rdsvl {bytes}, #1",
            "mrs {unsaved}, tpidr2_el0",
            ".arch_extension nosme",
            bytes = out(reg) bytes,
            unsaved = out(reg) unsaved,
            options(nomem, nostack, preserves_flags),
        );
    }
    (unsaved == 0).then_some(2 * bytes / 4)
}

/// Whether `smopa` works. QEMU 7.2, which Debian 12 has and whose default processor has SME, leaves out every other row.
fn multiplies_bytes(block_rows: usize) -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *ANSWER.get_or_init(|| {
        const WORDS: usize = 2;
        let ones = vec![0x0101_0101u32; WORDS * block_rows.max(UNIT_NR)];
        let starts = [0; 2 * UNIT_NR];
        let mut accumulators = vec![0; 2 * block_rows * UNIT_NR];
        let call = UnitCall {
            packed: ones.as_ptr(),
            words: WORDS,
            weights: ones.as_ptr().cast(),
            panel_stride: 0,
            panels: 1,
            starts: starts.as_ptr(),
            accumulators: accumulators.as_mut_ptr(),
        };
        // SAFETY: the buffers have those sizes.
        unsafe { multiply_i8(&call) };
        accumulators.iter().all(|&sum| sum == 4 * WORDS as u32)
    })
}

/// Runs assembly in streaming mode, with the words of a vector in `x9`. It may overwrite `x0` to `x17`.
macro_rules! streaming {
    ($($line:literal,)* ; $($operands:tt)*) => {
        asm!(
            ".arch_extension sme",
            "smstart",
            "cntw x9",
            "ptrue p0.b",
            $($line,)*
            "smstop",
            ".arch_extension nosme",
            $($operands)*
            clobber_abi("C"),
            options(nostack),
        )
    };
}

/// Loads rows into two tiles, and stores their columns.
unsafe fn pack(call: &PackCall<'_>) {
    // SAFETY: the caller vouches for the addresses. Loads are cut to the segment, and the last row stands in for missing ones.
    unsafe {
        streaming!(
            // For each segment, at x7:
            "2:",
            "ldr w7, [x3], #4",
            "add x7, x0, x7",
            "mov x8, #0",
            // For each vector of it, from word x8 on:
            "3:",
            "whilelo p1.s, x8, x5",
            "mov x12, #0",
            // For each row of both tiles:
            "4:",
            "cmp x12, x2",
            "csel x10, x12, x2, lo",
            "add x11, x12, x9",
            "cmp x11, x2",
            "csel x11, x11, x2, lo",
            "ldr w10, [x1, x10, lsl #2]",
            "ldr w11, [x1, x11, lsl #2]",
            "add x10, x7, x10",
            "add x11, x7, x11",
            "ld1w {{za0h.s[w12, 0]}}, p1/z, [x10, x8, lsl #2]",
            "ld1w {{za1h.s[w12, 0]}}, p1/z, [x11, x8, lsl #2]",
            "add x12, x12, #1",
            "cmp x12, x9",
            "b.lo 4b",
            "mov x12, #0",
            // For each word that was loaded:
            "5:",
            "st1w {{za0v.s[w12, 0]}}, p0, [x6]",
            "st1w {{za1v.s[w12, 0]}}, p0, [x6, x9, lsl #2]",
            "add x6, x6, x9, lsl #3",
            "add x12, x12, #1",
            "add x8, x8, #1",
            "cmp x8, x5",
            "b.hs 6f",
            "cmp x12, x9",
            "b.lo 5b",
            "b 3b",
            "6:",
            "subs x4, x4, #1",
            "b.ne 2b",;
            in("x0") call.input,
            in("x1") call.rows.as_ptr(),
            in("x2") call.rows.len() - 1,
            in("x3") call.segments.as_ptr(),
            in("x4") call.segments.len(),
            in("x5") call.words,
            in("x6") call.packed,
        );
    }
}

/// The loops around one step along K. The four tiles are both halves of the block by a vector of each of two panels.
///
/// The step multiplies the packed words at `x13` with the weights at `x14` and `x15`, from column `x8` on, and moves all
/// three on. It counts its words off `x16`.
macro_rules! multiply {
    ($call:ident, $($step:literal,)*) => {
        streaming!(
            "mov x7, #16",
            // For each two panels:
            "2:",
            "mov x8, #0",
            // For each vector of their columns, from x8 on:
            "3:",
            "whilelo p1.s, x8, x7",
            "add x10, x5, #64",
            "ld1w {{z0.s}}, p1/z, [x5, x8, lsl #2]",
            "ld1w {{z1.s}}, p1/z, [x10, x8, lsl #2]",
            "mov x12, #0",
            // Each row starts at those values.
            "4:",
            "mova za0h.s[w12, 0], p0/m, z0.s",
            "mova za1h.s[w12, 0], p0/m, z0.s",
            "mova za2h.s[w12, 0], p0/m, z1.s",
            "mova za3h.s[w12, 0], p0/m, z1.s",
            "add x12, x12, #1",
            "cmp x12, x9",
            "b.lo 4b",
            "mov x13, x0",
            "mov x14, x2",
            "mov x16, x1",
            // A last panel without a partner is multiplied twice.
            "add x15, x2, x3",
            "cmp x4, #1",
            "csel x15, x2, x15, eq",
            "5:",
            $($step,)*
            "b.ne 5b",
            "mov x12, #0",
            "mov x13, x6",
            // Each row is stored. A row has 64 bytes, so a tile has 64 times x9.
            "6:",
            "add x14, x13, x9, lsl #6",
            "add x15, x14, x9, lsl #6",
            "add x16, x15, x9, lsl #6",
            "st1w {{za0h.s[w12, 0]}}, p1, [x13, x8, lsl #2]",
            "st1w {{za1h.s[w12, 0]}}, p1, [x14, x8, lsl #2]",
            "st1w {{za2h.s[w12, 0]}}, p1, [x15, x8, lsl #2]",
            "st1w {{za3h.s[w12, 0]}}, p1, [x16, x8, lsl #2]",
            "add x13, x13, #64",
            "add x12, x12, #1",
            "cmp x12, x9",
            "b.lo 6b",
            "add x8, x8, x9",
            "cmp x8, x7",
            "b.lo 3b",
            "add x2, x2, x3, lsl #1",
            "add x5, x5, #128",
            "add x6, x6, x9, lsl #8",
            "subs x4, x4, #2",
            "b.gt 2b",;
            in("x0") $call.packed,
            in("x1") $call.words,
            in("x2") $call.weights,
            in("x3") $call.panel_stride,
            in("x4") $call.panels,
            in("x5") $call.starts,
            in("x6") $call.accumulators,
        )
    };
}

const _: () = assert!(UNIT_NR == 16, "the assembly has it in its offsets");

/// `fmopa` is fused and rounds as `fmla` does.
unsafe fn multiply_f32(call: &UnitCall) {
    // SAFETY: the caller vouches for the addresses, and loads of weights are cut to the panel's columns.
    unsafe {
        multiply!(
            call,
            "ld1w {{z0.s}}, p0/z, [x13]",
            "ld1w {{z1.s}}, p0/z, [x13, #1, mul vl]",
            "ld1w {{z2.s}}, p1/z, [x14, x8, lsl #2]",
            "ld1w {{z3.s}}, p1/z, [x15, x8, lsl #2]",
            "fmopa za0.s, p0/m, p0/m, z0.s, z2.s",
            "fmopa za1.s, p0/m, p0/m, z1.s, z2.s",
            "fmopa za2.s, p0/m, p0/m, z0.s, z3.s",
            "fmopa za3.s, p0/m, p0/m, z1.s, z3.s",
            "add x13, x13, x9, lsl #3",
            "add x14, x14, #64",
            "add x15, x15, #64",
            "subs x16, x16, #1",
        );
    }
}

/// The panels are those of `smmla`, with two words of each column side by side. `ld2w` parts them.
unsafe fn multiply_i8(call: &UnitCall) {
    // SAFETY: likewise. K is padded to blocks of two words.
    unsafe {
        multiply!(
            call,
            "lsl x10, x8, #1",
            "ld1w {{z0.s}}, p0/z, [x13]",
            "ld1w {{z1.s}}, p0/z, [x13, #1, mul vl]",
            "ld1w {{z2.s}}, p0/z, [x13, #2, mul vl]",
            "ld1w {{z3.s}}, p0/z, [x13, #3, mul vl]",
            "ld2w {{z4.s, z5.s}}, p1/z, [x14, x10, lsl #2]",
            "ld2w {{z6.s, z7.s}}, p1/z, [x15, x10, lsl #2]",
            "smopa za0.s, p0/m, p0/m, z0.b, z4.b",
            "smopa za1.s, p0/m, p0/m, z1.b, z4.b",
            "smopa za2.s, p0/m, p0/m, z0.b, z6.b",
            "smopa za3.s, p0/m, p0/m, z1.b, z6.b",
            "smopa za0.s, p0/m, p0/m, z2.b, z5.b",
            "smopa za1.s, p0/m, p0/m, z3.b, z5.b",
            "smopa za2.s, p0/m, p0/m, z2.b, z7.b",
            "smopa za3.s, p0/m, p0/m, z3.b, z7.b",
            "add x13, x13, x9, lsl #4",
            "add x14, x14, #128",
            "add x15, x15, #128",
            "subs x16, x16, #2",
        );
    }
}

/// In the place of an inner loop, loads what the unit has computed. See [`UnitKernel::epilogue`].
struct Stored;

// SAFETY: it is only an `epilogue`, whose rows have a panel's accumulators.
unsafe impl FloatGemm<Plain> for Stored {
    #[inline(always)]
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        _: Plain,
        acc: &mut [[float32x4_t; VECTORS]; ROWS],
        rows: [*const f32; ROWS],
        weights: *const f32,
        _: usize,
        _: &mut Prefetch,
    ) -> *const f32 {
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                // SAFETY: the caller vouches for the rows.
                acc[row][vector] = unsafe { vld1q_f32(rows[row].add(4 * vector)) };
            }
        }
        weights
    }
}

// SAFETY: likewise.
unsafe impl IntegerGemm<Plain> for Stored {
    const K_BLOCK: usize = 1;
    type Input = i32;

    #[inline(always)]
    unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(
        _: Plain,
        acc: &mut Accumulators<ROWS, VECTORS>,
        rows: [*const i32; ROWS],
        weights: *const i8,
        _: usize,
        _: &mut Prefetch,
    ) -> *const i8 {
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                // SAFETY: the caller vouches for the rows.
                acc[row][vector] = unsafe { vaddq_s32(acc[row][vector], vld1q_s32(rows[row].add(4 * vector))) };
            }
        }
        weights
    }
}
