//! Writes small ONNX models in protobuf's wire format.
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

pub fn number(field: usize, value: usize) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

pub fn bytes(field: usize, contents: impl AsRef<[u8]>) -> Vec<u8> {
    let contents = contents.as_ref();
    [&varint(field << 3 | 2), &varint(contents.len()), contents].concat()
}

pub fn message(field: usize, fields: &[Vec<u8>]) -> Vec<u8> {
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

/// A model of one node from `x` to `y`, both declared as `[batch, 3]`, with further fields for the node.
pub fn one_node(operator: &str, opset: usize, fields: &[Vec<u8>]) -> Vec<u8> {
    let node = message(1, &[bytes(1, "x"), bytes(2, "y"), bytes(4, operator), fields.concat()]);
    let graph = message(7, &[node, declaration(11, "x"), declaration(12, "y")]);
    [number(1, 8), graph, bytes(8, number(2, opset))].concat()
}

/// A graph's field that declares a value as floats of `[batch, 3]`.
pub fn declaration(field: usize, name: &str) -> Vec<u8> {
    let shape = message(2, &[bytes(1, bytes(2, "batch")), bytes(1, number(1, 3))]);
    message(field, &[bytes(1, name), bytes(2, message(1, &[number(1, FLOAT), shape]))])
}

/// A node's attribute that is an integer.
pub fn integer_attribute(name: &str, value: usize) -> Vec<u8> {
    message(5, &[bytes(1, name), number(3, value), number(20, 2)])
}
