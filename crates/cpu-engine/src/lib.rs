//! All of a fast CPU backend but its instructions. This crate is internal to Ulna and has no stable interface.
//!
//! `ulna-neon`, `ulna-avx` and `ulna-portable` each implement [`Floats`], [`Simd`] and [`Isa`]: a vector type and the
//! innermost loops. The rest is written once, here:
//!
//! 1. `lower` turns layers into *operations*, whose `weights` are packed once for the whole model.
//! 2. `schedule` joins operations into *chains* that hand each other bands of rows within the cache, and cuts those
//!    into tasks.
//! 3. `arena` places what is left between the chains by lifetime. The result is a `program`.
//! 4. `executor` runs its chains in the session's `workspace`, on the session's `workers`.
//!
//! Operations are safe code over typed slices. Raw pointers start in `gemm` and `kernels`, after a check of the bounds.
//! Inside the engine there is no uint8: such tensors are shifted to int8 at the edges of a partition.
//!
//! ```
//! use ulna_core::Backend;
//!
//! let backend = ulna_cpu_engine::CpuBackend::new("sve", Err("this processor lacks SVE".into()));
//! assert!(backend.availability().is_err());
//! ```
#![allow(unsafe_code)]
// Tiles are arrays of registers. Loops over their constant bounds unroll where iterators and closures may not.
#![allow(clippy::needless_range_loop)]

mod arena;
mod backend;
mod blocking;
mod chain;
#[cfg(feature = "checks")]
pub mod checks;
mod cores;
mod element;
mod executor;
mod floats;
mod gemm;
mod isa;
mod kernels;
mod lower;
mod lowered;
mod memory;
mod operations;
mod pairing;
mod processor;
mod profile;
mod program;
mod quantization;
mod route;
mod run;
mod schedule;
mod simd;
mod task;
mod weights;
mod workers;
mod workspace;

pub use backend::CpuBackend;
pub use element::{ElementType, Scalar};
pub use floats::{Float, Floats};
pub use gemm::{MatrixUnit, PackCall, Trials, UNIT_NR, UnitCall, UnitKernel};
pub use isa::{BlockDot, FloatGemm, HalfIsa, IntegerGemm, Isa, Prefetch};
pub use kernels::Kernels;
pub use kernels::blocks::{BlockKernel, NibblePairs, PROMPT_ROWS, PromptTile, TileInputs, broadcast_dot};
pub use kernels::depthwise::DepthwiseKernel;
pub use kernels::float::{HalfKernels, half_kernels};
pub use kernels::gemm::Microkernel;
pub use kernels::math::ROUNDER;
pub use kernels::splat_gemm::{Broadcast, GemmInstructions, Pairs, WidenedBroadcast};
pub use kernels::taps::{ConvertedTaps, TapFormat, TapWeights, Taps};
pub use processor::{CoreKind, Processor};
pub use simd::{MAX_LANES, Requantization, Simd, opaque, opaque_add};
