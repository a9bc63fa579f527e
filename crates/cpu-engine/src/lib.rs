//! All of a fast CPU backend but its instructions. This crate is internal to Ulna and has no stable interface.
//!
//! `ulna-neon` and `ulna-avx` each implement [`Simd`] and [`Isa`]: a vector type and the innermost loops. The rest is
//! written once, here:
//!
//! 1. `lower` turns layers into *operations*, with weights packed and activations folded in.
//! 2. `schedule` chains operations that can hand each other bands of rows within the cache, and cuts them into tasks.
//! 3. `arena` places what is left between the chains by lifetime.
//! 4. `executor` runs the flat list of chains, on the threads of a `team`.
//!
//! Operations are safe code over slices. Raw pointers start at the door of `kernels`, which checks the bounds.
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
#[cfg(feature = "checks")]
pub mod checks;
mod cores;
mod executor;
mod isa;
mod kernels;
mod listing;
mod lower;
mod memory;
mod operations;
mod program;
mod run;
mod schedule;
mod simd;
mod support;
mod team;

pub use backend::CpuBackend;
pub use isa::{FloatProduct, IntegerProduct, Isa, Prefetch};
pub use kernels::Kernels;
pub use kernels::taps::{ConvertedTaps, TapFormat, Taps};
pub use kernels::tile::Tile;
pub use simd::{Narrowing, Simd, opaque, stepped};
