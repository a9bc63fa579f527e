//! Dense layers with weights in blocks, alone and as language models combine them.

use ulna_core::layers::*;
use ulna_core::semantics::tolerance::DYNAMIC_RANGE;
use ulna_core::{DataType, ValueId};

use super::{FLOAT, Kind};
use crate::Tolerance;
use crate::sketch::Sketch;

pub const KINDS: &[Kind] = &[
    ("BlockFullyConnected", FLOAT, 96, alone),
    ("graph:block_siblings", FLOAT, 16, siblings),
    ("graph:gated_blocks", FLOAT, 24, gated),
    ("graph:block_residual", FLOAT, 12, with_residual),
];

/// An input, and what the layers that read it have in common.
struct Blocks {
    input: ValueId,
    layer: BlockFullyConnected,
    blocks: usize,
    block_size: usize,
}

impl Blocks {
    fn new(s: &Sketch) -> Self {
        let (blocks, block_size) = (s.int(1..=3), s.pick(&[8, 16, 24, 32, 32, 32, 48, 64, 128]));
        let k = blocks * block_size - s.pick(&[0, 0, 5]);
        let input = s.feed(s.numbers([s.pick(&[1, 1, 3, 4, 9, 70]), k], DataType::F32, [-2.0, 2.0]));
        let layer = BlockFullyConnected::new(s.pick(&[2, 4, 4, 8, 8])).quantize_inputs(s.one_in(2)).signed(s.one_in(2));
        if layer.quantize_inputs {
            s.tolerance.set(Tolerance { float: DYNAMIC_RANGE as f32, ..s.tolerance.get() });
        }
        Self { input, layer, blocks, block_size }
    }

    /// The operands of a layer with new weights.
    fn operands(&self, s: &Sketch, outputs: usize) -> Vec<ValueId> {
        let (bits, each_block) = (self.layer.bits, [outputs, self.blocks]);
        let range = (1 << bits) as f32;
        let weights = s.numbers([outputs, self.blocks, self.block_size * bits / 8], DataType::U8, [0.0, 255.0]);
        // A backend may keep scales in 16 bits if they lose nothing.
        let scales = s.numbers(each_block, s.pick(&[DataType::F32, DataType::F16]), [-1.0 / range, 1.0 / range]);
        let mut operands = vec![self.input, s.constant(weights), s.constant(scales)];
        if s.one_in(2) {
            let data_type = s.pick(&[DataType::U8, DataType::F32]);
            operands.push(s.constant(s.numbers(each_block, data_type, [0.0, range - 1.0])));
        }
        operands
    }

    fn product(&self, s: &Sketch, outputs: usize) -> ValueId {
        s.compute(self.layer.clone(), &self.operands(s, outputs))
    }
}

fn alone(s: &Sketch) {
    let blocks = Blocks::new(s);
    s.add(blocks.layer.clone(), &blocks.operands(s, s.channels()));
}

fn siblings(s: &Sketch) {
    let blocks = Blocks::new(s);
    for _ in 0..s.int(2..=3) {
        s.output(blocks.product(s, s.channels()));
    }
    // This one may be encoded otherwise.
    let other = Blocks { layer: blocks.layer.clone().signed(s.one_in(2)), ..blocks };
    s.output(other.product(s, s.channels()));
}

fn gated(s: &Sketch) {
    use ActivationFunction::{Gelu, GeluTanH, Sigmoid};
    let (blocks, outputs) = (Blocks::new(s), s.channels());
    let multiply = ElementwiseBinary::new(BinaryOperation::Mul);
    let gate = blocks.product(s, outputs);
    let up = blocks.product(s, if s.one_in(8) { 1 } else { outputs });
    let function = s.pick(&[Sigmoid, Sigmoid, Gelu, GeluTanH]);
    let mut activated = s.compute(Activation::new(function), &[gate]);
    if function == Sigmoid && !s.one_in(5) {
        activated = s.compute(multiply.clone(), &[gate, activated]);
    }
    let factors = s.pick(&[[activated, up], [up, activated]]);
    s.output(s.compute(multiply, &factors));
    if s.one_in(4) {
        s.output(s.pick(&[gate, up, activated]));
    }
}

fn with_residual(s: &Sketch) {
    let product = Blocks::new(s).product(s, s.channels());
    let residual = s.input(s.shape(product));
    s.output(s.compute(ElementwiseBinary::new(BinaryOperation::Add).clamp(s.clamp()), &[residual, product]));
}
