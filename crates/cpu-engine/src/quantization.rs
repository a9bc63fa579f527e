//! Quantization as the engine sees it, with uint8 shifted to int8.

use ulna_core::layers::Clamp;
use ulna_core::{DataType, QuantParams, TensorInfo};

use crate::Requantization;

pub fn is_8_bit(info: &TensorInfo) -> bool {
    matches!(info.data_type(), DataType::I8 | DataType::U8)
}

/// The parameters of numbers of a type, once those are in the engine.
pub fn signed(params: QuantParams, data_type: DataType) -> QuantParams {
    QuantParams { zero_point: params.zero_point - if data_type == DataType::U8 { 128 } else { 0 }, ..params }
}

pub fn signed_params(info: &TensorInfo) -> QuantParams {
    signed(info.quant_params(), info.data_type())
}

/// How results are requantized to an 8-bit tensor.
pub fn requantization(result: &TensorInfo, clamp: Clamp) -> Requantization {
    let params = signed_params(result);
    let stored = |value| params.quantize(value, DataType::I8) as i8;
    Requantization { zero_point: params.zero_point as i8, min: stored(clamp.min), max: stored(clamp.max) }
}
