//! Writes an ONNX model that must be read again for each batch size, in protobuf's wire format.
#![allow(dead_code, reason = "each test program uses a part")]

const FLOAT: usize = 1;

fn varint(mut value: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn number(field: usize, value: usize) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

fn bytes(field: usize, contents: impl AsRef<[u8]>) -> Vec<u8> {
    let contents = contents.as_ref();
    [&varint(field << 3 | 2), &varint(contents.len()), contents].concat()
}

fn message(field: usize, fields: &[Vec<u8>]) -> Vec<u8> {
    bytes(field, fields.concat())
}

/// The fields of a square matrix `w`, without its data.
fn matrix(width: usize) -> Vec<u8> {
    [number(1, width), number(1, width), number(2, FLOAT), bytes(8, "w")].concat()
}

pub fn inline_weights(width: usize, data: &[u8]) -> Vec<u8> {
    [matrix(width), bytes(9, data)].concat()
}

/// Weights in `float_data`, which each reading copies.
pub fn listed_weights(width: usize, data: &[u8]) -> Vec<u8> {
    [matrix(width), bytes(4, data)].concat()
}

pub fn external_weights(width: usize, location: &str) -> Vec<u8> {
    [matrix(width), message(13, &[bytes(1, "location"), bytes(2, location)]), number(14, 1)].concat()
}

/// `Squeeze(MatMul(x, w))` for `x` of `[batch, width]`. The result's rank depends on the batch.
pub fn squeezed_dense(width: usize, weights: &[u8]) -> Vec<u8> {
    let product = message(1, &[bytes(1, "x"), bytes(1, "w"), bytes(2, "product"), bytes(4, "MatMul")]);
    let squeeze = message(1, &[bytes(1, "product"), bytes(2, "y"), bytes(4, "Squeeze")]);
    let shape = message(2, &[bytes(1, bytes(2, "batch")), bytes(1, number(1, width))]);
    let input = message(11, &[bytes(1, "x"), bytes(2, message(1, &[number(1, FLOAT), shape]))]);
    let output = message(12, &[bytes(1, "y"), bytes(2, message(1, &[number(1, FLOAT)]))]);
    let graph = message(7, &[product, squeeze, bytes(5, weights), input, output]);
    let (ir_version, opset) = (number(1, 8), bytes(8, number(2, 17)));
    [ir_version, graph, opset].concat()
}
