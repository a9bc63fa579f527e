//! Concatenation and stacking.

use ulna_core::{Encoding, Layer, NodeView};

use super::{Lowered, Lowering};
use crate::layout::Layout;
use crate::lowered::Operand;
use crate::shader::{Shader, kernel};

/// An operand, and what its stored numbers stand for.
type Piece = (Operand, Encoding);

impl Lowering<'_> {
    pub(super) fn join(&mut self, node: NodeView<'_>) -> Lowered {
        let (result, shape) = (node.output(0), node.output(0).shape());
        let (axis, stacks) = match node.layer() {
            Layer::Concat(layer) => (layer.axis, false),
            Layer::Stack(layer) => (layer.axis, true),
            other => unreachable!("{} joins nothing", other.kind()),
        };
        let axis = shape.axis(axis).expect("the graph has checked the axis");
        // Along any other axis than the channels, the pieces take turns in runs of rows.
        let runs = (axis + 1 < shape.rank()).then(|| shape.around(axis)[0]);
        let rescales = !stacks
            && node.input_infos().chain([result]).all(|info| info.is_quantized())
            && node.input_infos().any(|input| input.quant_params() != result.quant_params());
        let meaning = |encoding: &Encoding| if rescales { encoding.clone() } else { encoding.data_type.into() };

        let mut pieces = Vec::new();
        for (&input, info) in node.inputs.iter().zip(node.input_infos()) {
            let mut operand = self.operand(input);
            if stacks && runs.is_none() {
                operand = self.aside(|lowering| lowering.reshaped(operand, 1))?;
            }
            pieces.push((operand, meaning(info.encoding())));
        }
        // A kernel binds only a few pieces, so many are joined in rounds.
        let most = self.gpu.bindings() - 1;
        let encoding = meaning(result.encoding());
        while pieces.len() > most {
            let join = |group| self.aside(|lowering| Ok((lowering.joined(group, runs, &encoding)?, encoding.clone())));
            pieces = pieces.chunks(most).map(join).collect::<Lowered<_>>()?;
        }
        self.operands[node.outputs[0].index()] = Some(self.joined(&pieces, runs, &encoding)?);
        Ok(())
    }

    fn joined(&mut self, pieces: &[Piece], runs: Option<usize>, encoding: &Encoding) -> Lowered<Operand> {
        let mut shader = Shader::new("join", &[kernel!("joining")]);
        let (mut starts, mut cases) = (vec![0], String::new());
        for (position, (operand, encoding)) in pieces.iter().enumerate() {
            starts.push(starts[position] + runs.map_or(operand.layout.channels, |runs| operand.layout.rows / runs));
            shader.read(&format!("piece{position}"), *operand, encoding);
            cases += &format!("if piece == {position} {{ return load_piece{position}(slice, row); }} ");
        }
        let (first, total) = (pieces[0].0.layout, starts[pieces.len()]);
        let layout = match runs {
            Some(runs) => Layout { rows: runs * total, ..first },
            None => Layout { channels: total, ..first },
        };
        let result = self.variable(layout)?;
        shader.declare(format_args!(
            "fn load_piece(piece: u32, slice: u32, row: u32) -> Value {{ {cases}return Value(); }}"
        ));
        shader.count("PIECES", pieces.len()).list("STARTS", starts).flag("ALONG_CHANNELS", runs.is_none());
        shader.for_each(self.tuning, layout.rows, layout.slices()).write(result, encoding);
        self.emit(shader);
        Ok(result)
    }
}
