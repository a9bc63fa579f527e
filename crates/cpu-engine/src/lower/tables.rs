//! Any run of element-wise layers that starts from one tensor of bytes and ends in another is one table.

use std::sync::Arc;

use ulna_core::{DataType, Layer, NodeView, TensorInfo, ValueId};

use super::epilogue::Fusion;
use super::{Lowering, Operand, is_8_bit};
use crate::kernels::elementwise::Function;
use crate::operations::elementwise::Map;
use crate::operations::weights::signed_params;

/// A table may stand for any number of layers, but a profile names only the first and the last.
const MOST_NAMED_LAYERS: usize = 7;

/// A value whose elements follow from those of a tensor of bytes.
#[derive(Clone)]
pub struct Tabulated {
    source: Operand,
    /// The real number for each byte of the source.
    reals: Arc<[f32; 256]>,
    /// The layers between the two.
    layers: Vec<&'static str>,
}

impl Lowering<'_> {
    /// Notes the layer's table if it has one, and lowers it as that table if its result is bytes.
    pub(super) fn tabulate(&mut self, node: NodeView<'_>, fusion: &Fusion) -> Option<Operand> {
        let result = node.output(0);
        // A cast gives the stored number, which is the real one only without a quantization, and may truncate it.
        if matches!(node.layer(), Layer::Cast(_))
            && (node.input(0).is_quantized() || result.data_type() != DataType::F32)
        {
            return None;
        }
        let mut source = None;
        let mut layers = Vec::new();
        let mut operands = Vec::new();
        for (input, info) in node.input_infos().enumerate() {
            if let Some(constant) = node.constant(input).filter(|_| info.elements() == 1 && node.inputs.len() == 2) {
                operands.push(Arc::new([constant.to_f32()[0]; 256]));
                continue;
            }
            let known = self.table_of(node.inputs[input]).filter(|_| info.elements() == result.elements())?;
            if *source.get_or_insert(known.source) != known.source {
                return None;
            }
            operands.push(known.reals);
            layers = std::cmp::max_by_key(layers, known.layers, Vec::len);
        }
        let source = source?;
        layers.truncate(MOST_NAMED_LAYERS);
        layers.extend(&self.credit.layers);

        let exact = |byte: usize| evaluate(node, fusion, operands[0][byte], operands[operands.len() - 1][byte]);
        if result.data_type() == DataType::I16 {
            return None;
        }
        if !is_8_bit(result) {
            self.tabulated[fusion.result.index()] =
                Some(Tabulated { source, reals: Arc::new(std::array::from_fn(exact)), layers });
            return None;
        }
        let grid = signed_params(result);
        let table: [u8; 256] = std::array::from_fn(|byte| grid.quantize(exact(byte), DataType::I8) as u8);
        self.credit.layers.clone_from(&layers);
        self.tabulated[fusion.result.index()] =
            Some(Tabulated { source, reals: Arc::new(table.map(|byte| real(result, byte))), layers });
        Some(self.look_up(source, table))
    }

    fn table_of(&mut self, value: ValueId) -> Option<Tabulated> {
        let info = self.graph.info(value);
        self.tabulated[value.index()].clone().or_else(|| {
            let reals = || Arc::new(std::array::from_fn(|byte| real(info, byte as u8)));
            is_8_bit(info).then(|| Tabulated { source: self.stored(value), reals: reals(), layers: Vec::new() })
        })
    }

    fn look_up(&mut self, source: Operand, table: [u8; 256]) -> Operand {
        if table.iter().copied().eq(0..=255) {
            return source;
        }
        let kernels = self.kernels;
        self.emit::<i8>(
            Map::elements("table i8", 0.4, move |input, output| kernels.table(&table, input, output)),
            &[source],
            source.len,
        )
    }

    /// Gives stored numbers of one encoding another of the same type.
    pub(super) fn requantize(&mut self, value: ValueId, to: &TensorInfo) -> Operand {
        let (from, stored) = (self.graph.info(value), self.stored(value));
        if from.encoding() == to.encoding() || !from.is_quantized() || !to.is_quantized() {
            stored
        } else if is_8_bit(to) {
            self.look_up(
                stored,
                std::array::from_fn(|byte| signed_params(to).quantize(real(from, byte as u8), DataType::I8) as u8),
            )
        } else {
            let reals = self.reals(value);
            self.encode(reals, to)
        }
    }
}

/// The number that one of the engine's bytes stands for.
fn real(info: &TensorInfo, byte: u8) -> f32 {
    signed_params(info).dequantize((byte as i8).into())
}

fn evaluate(node: NodeView<'_>, fusion: &Fusion, a: f32, b: f32) -> f32 {
    match node.layer() {
        Layer::Activation(_) if fusion.silu => Function::Silu.evaluate(a),
        Layer::Activation(layer) => layer.evaluate(a),
        Layer::ElementwiseUnary(layer) => layer.operation.evaluate(a),
        Layer::ElementwiseBinary(layer) => layer.clamp.apply(layer.operation.evaluate(a, b)),
        Layer::Prelu(_) if a < 0.0 => a * b,
        _ => a,
    }
}
