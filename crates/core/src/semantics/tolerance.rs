//! How far a backend's result for one layer may lie from the reference's. Plain integers and bools must be equal.
//!
//! The error of floats is a share of the result's largest magnitude. That of quantized numbers is in LSBs.

/// Floats, whose terms a backend may add up in any order.
pub const FLOAT: f64 = 2e-4;
/// Floats on a GPU, whose divisions and transcendental functions are coarser.
pub const GPU_FLOAT: f64 = 1e-3;
/// Floats computed from 8-bit weights, where a backend may quantize the input differently or not at all.
pub const DYNAMIC_RANGE: f64 = 3e-2;
/// Results that are stored as `f16`: four units in their last place.
pub const F16_STORAGE: f64 = 4e-3;
/// Results that may also be computed in `f16`.
pub const F16_ARITHMETIC: f64 = 1e-2;
/// Quantized int8 and uint8, which a backend may requantize with one rounding where LiteRT has two.
pub const INT8_LSBS: u64 = 1;
/// Quantized int16.
pub const INT16_LSBS: u64 = 8;
/// Quantized int16, of a function that LiteRT interpolates from a table.
pub const INT16_TABLE_LSBS: u64 = 32;
