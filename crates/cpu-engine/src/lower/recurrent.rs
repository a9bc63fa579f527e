use ulna_core::layers::Lstm;
use ulna_core::semantics::fixed_point::{Multiplier, Word16};
use ulna_core::{DataType, Error, NodeView, Tensor};

use super::convolution::release_weights;
use super::{Lowering, Operand, is_8_bit};
use crate::kernels::elementwise::each;
use crate::kernels::recurrent::{GATE_BITS, IntegerCell};
use crate::operations::dynamic::coarsen_row;
use crate::operations::elementwise::Map;
use crate::operations::geometry::Geometry;
use crate::operations::integer_lstm::{GateWeights, IntegerLstm};
use crate::operations::lstm::{Gate, Matrix, Recurrence};
use crate::operations::weights::Weights;

impl Lowering<'_> {
    /// One operation gives the three results, one after the other.
    pub(super) fn lstm(&mut self, node: NodeView<'_>, layer: &Lstm) -> Result<(), Error> {
        let all = if is_8_bit(node.input(0)) { self.integer_lstm(node, layer)? } else { self.float_lstm(node, layer)? };
        let mut start = 0;
        for (value, info) in node.outputs.iter().zip(node.output_infos()) {
            let mut result = all.view(start..start + info.elements());
            if info.data_type() == DataType::I8 {
                result = self.convert("narrow to int8", result, |wide: &[i16], narrow| each(wide, narrow, |x| x as i8));
            }
            self.operands[value.index()] = Some(result);
            start += info.elements();
        }
        Ok(())
    }

    fn float_lstm(&mut self, node: NodeView<'_>, layer: &Lstm) -> Result<Operand, Error> {
        let named = layer.operands(0..node.inputs.len()).expect("the graph has checked the operands");
        let constant = |input: usize| node.constant(input).expect("weights are constants");
        let matrix = |input: usize| Weights::new(constant(input), false);
        let gates: Vec<_> = named.gates.into_iter().flatten().collect();
        let (batch, steps) = layer.batch_and_steps(&node.input(0).shape());
        let cells = node.input(2).elements() / batch;
        let outputs = node.input(1).elements() / batch;

        let [mut input, output_state, cell_state] = [0, 1, 2].map(|input| self.stored(node.inputs[input]));
        let credit = std::mem::take(&mut self.credit);
        let geometry = Geometry::dense(batch * steps, input.len / (batch * steps), gates.len() * cells);
        let kernels = self.kernels;
        let dynamic_range = is_8_bit(node.input(3));
        let asymmetric = layer.asymmetric_inputs;
        if dynamic_range {
            let coarsen = move |input: &[f32], output: &mut [f32]| {
                let rows = input.chunks_exact(geometry.channels).zip(output.chunks_exact_mut(geometry.channels));
                rows.for_each(|(row, coarse)| coarsen_row(kernels, asymmetric, row, coarse));
            };
            input = self.emit::<f32>(
                Map::rows("round to 8 bits", 4.0, [geometry.channels; 2], coarsen),
                &[input],
                input.len,
            );
        }
        let products = self.plain_product(input, geometry, |column, reals| {
            matrix(gates[column / cells].input_weights).reals(column % cells, reals)
        })?;

        let vector = |input: Option<usize>| input.map(constant).map(Tensor::to_f32);
        let recurrent: Vec<_> = gates.iter().map(|gate| matrix(gate.recurrent_weights)).collect();
        let operation = Recurrence {
            kernels,
            dynamic_range,
            layer: layer.clone(),
            batch,
            steps,
            cells,
            outputs,
            gates: gates
                .iter()
                .map(|gate| Gate {
                    bias: constant(gate.bias).to_f32(),
                    peephole: vector(gate.peephole),
                    norm: vector(gate.norm),
                })
                .collect(),
            recurrent: Matrix::new(self.kernels, &mut self.allocator, &recurrent, None)?,
            projection: named
                .projection
                .map(|weights| {
                    Matrix::new(self.kernels, &mut self.allocator, &[matrix(weights)], vector(named.projection_bias))
                })
                .transpose()?,
        };
        release_weights(node);
        self.credit = credit;
        let len = operation.result_len();
        Ok(self.emit::<f32>(operation, &[products, output_state, cell_state], len))
    }

    fn integer_lstm(&mut self, node: NodeView<'_>, layer: &Lstm) -> Result<Operand, Error> {
        let named = layer.operands(0..node.inputs.len()).expect("the graph has checked the operands");
        let constant = |input: usize| node.constant(input).expect("weights are constants");
        let matrix = |input: usize| Weights::new(constant(input), false);
        let gates = || named.gates.iter().flatten();
        let direct: Vec<_> = gates().map(|gate| (matrix(gate.input_weights), constant(gate.bias).to_i64())).collect();
        let recurrent: Vec<_> = gates().map(|gate| (matrix(gate.recurrent_weights), Vec::new())).collect();
        let (batch, steps) = layer.batch_and_steps(&node.input(0).shape());
        let operation = IntegerLstm {
            kernels: self.kernels,
            batch,
            steps,
            time_major: layer.time_major,
            direct: GateWeights::new(self.kernels, &mut self.allocator, &direct, node.input(0).quant_params())?,
            recurrent: GateWeights::new(self.kernels, &mut self.allocator, &recurrent, node.input(1).quant_params())?,
            cell: integer_cell(node, layer),
        };
        release_weights(node);
        let inputs = [0, 1, 2].map(|input| self.stored(node.inputs[input]));
        let len = operation.result_len();
        self.credit.integer = true;
        Ok(self.emit::<i16>(operation, &inputs, len))
    }
}

fn integer_cell(node: NodeView<'_>, layer: &Lstm) -> IntegerCell {
    let named = layer.operands(node.input_infos().map(|info| f64::from(info.quant_params().scale)));
    let scales = named.expect("the graph has checked the operands");
    let to_gate = |product: f64| Multiplier::new(product * f64::from(1 << (15 - GATE_BITS)));
    let gates = scales.gates.iter().flatten().map(|gate| {
        [to_gate(gate.input_weights * scales.input), to_gate(gate.recurrent_weights * scales.output_state)]
    });
    let limit = Word16::saturate((f64::from(layer.cell_clip) / scales.cell_state) as i64) as i32;
    let output = layer.hidden_grid.unwrap_or(node.input(1).quant_params());
    IntegerCell {
        gates: gates.collect(),
        cell_bits: 15 + scales.cell_state.log2().round() as i32,
        cell_limit: (limit > 0).then_some(limit),
        output_factor: Multiplier::new(0.5f64.powi(30) / f64::from(output.scale)),
        output_zero_point: output.zero_point,
    }
}
