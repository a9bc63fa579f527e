//! Any run of element-wise layers that starts from one tensor of bytes and ends in another is one table.

use std::collections::HashMap;
use std::sync::Arc;

use ulna_core::{DataType, Layer, NodeView, QuantParams, TensorInfo, ValueId};

use super::builder::Builder;
use super::elementwise::ties_to_even;
use super::fusion::Fusion;
use crate::kernels::elementwise::Function;
use crate::lowered::{LayerKinds, Operand};
use crate::quantization::{is_8_bit, signed_params};

/// A table may stand for any number of layers, but a profile names only the first and the last.
const MOST_NAMED_LAYERS: usize = 7;

/// A value whose elements follow from those of a tensor of bytes.
#[derive(Clone)]
struct Tabulated {
    source: Operand,
    /// The dequantized value for each byte of the source.
    floats: Arc<[f32; 256]>,
    /// The layers between the two.
    layers: LayerKinds,
}

/// The values that have a table so far.
#[derive(Default)]
pub struct Tables(HashMap<ValueId, Tabulated>);

impl Tables {
    /// Notes the layer's table if it has one, and lowers it as that table if its result is bytes. The fusion then
    /// names all layers of the table.
    pub fn lower(&mut self, builder: &mut Builder<'_>, node: NodeView<'_>, fusion: &mut Fusion) -> Option<Operand> {
        let result = node.output(0);
        // A cast gives the stored number, which is the dequantized one only without a quantization, and may truncate it.
        if matches!(node.layer(), Layer::Cast(_))
            && (node.input(0).is_quantized() || result.data_type() != DataType::F32)
        {
            return None;
        }
        if !node.inputs.iter().any(|value| is_8_bit(builder.graph.info(*value)) || self.0.contains_key(value)) {
            return None;
        }
        let mut source = None;
        let mut layers = LayerKinds::new();
        let mut operands = Vec::new();
        for (input, info) in node.input_infos().enumerate() {
            if let Some(constant) = node.constant(input)
                && info.elements() == 1
                && node.inputs.len() == 2
            {
                operands.push(Arc::new([constant.to_f32()[0]; 256]));
                continue;
            }
            let known = self.table_of(builder, node.inputs[input])?;
            if info.elements() != result.elements() || *source.get_or_insert(known.source) != known.source {
                return None;
            }
            operands.push(known.floats);
            layers = std::cmp::max_by_key(layers, known.layers, LayerKinds::len);
        }
        let source = source?;
        layers.truncate(MOST_NAMED_LAYERS);
        layers.extend_from_slice(&fusion.layers);

        let exact = |byte: usize| evaluate(node, fusion, operands[0][byte], operands[operands.len() - 1][byte]);
        if result.data_type() == DataType::I16 {
            return None;
        }
        if !is_8_bit(result) {
            self.0.insert(fusion.result, Tabulated { source, floats: Arc::new(std::array::from_fn(exact)), layers });
            return None;
        }
        let params = signed_params(result);
        let quantize = if ties_to_even(node) { QuantParams::quantize_to_even } else { QuantParams::quantize };
        let table: [u8; 256] = std::array::from_fn(|byte| quantize(params, exact(byte), DataType::I8) as u8);
        fusion.layers.clone_from(&layers);
        self.0.insert(
            fusion.result,
            Tabulated { source, floats: Arc::new(table.map(|byte| dequantized(result, byte))), layers },
        );
        Some(builder.look_up(source, table))
    }

    pub fn has(&self, value: ValueId) -> bool {
        self.0.contains_key(&value)
    }

    fn table_of(&self, builder: &mut Builder<'_>, value: ValueId) -> Option<Tabulated> {
        let info = builder.graph.info(value);
        self.0.get(&value).cloned().or_else(|| {
            let floats = || Arc::new(std::array::from_fn(|byte| dequantized(info, byte as u8)));
            is_8_bit(info).then(|| Tabulated {
                source: builder.stored(value),
                floats: floats(),
                layers: LayerKinds::new(),
            })
        })
    }
}

/// The number that one of the engine's bytes stands for.
fn dequantized(info: &TensorInfo, byte: u8) -> f32 {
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
