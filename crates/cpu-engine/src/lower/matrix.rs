use ulna_core::layers::{BatchMatMul, Clamp, FullyConnected, Lstm};
use ulna_core::{DataType, Error, NodeView, Rearrangement, Tensor};

use super::convolution::{release_weights, weights};
use super::epilogue::Fusion;
use super::{Lowering, Operand, is_8_bit};
use crate::operations::dynamic::{DynamicDense, coarsen_row};
use crate::operations::elementwise::Map;
use crate::operations::geometry::Geometry;
use crate::operations::lstm::{Gate, Matrix, Recurrence};
use crate::operations::matmul::MatMul;
use crate::operations::weights::Weights;

/// Sums of more products of bytes could leave 32 bits.
const DEEPEST_DYNAMIC: usize = 1 << 16;

impl Lowering<'_> {
    pub(super) fn fully_connected(
        &mut self,
        node: NodeView<'_>,
        layer: &FullyConnected,
        fusion: &Fusion,
    ) -> Result<Operand, Error> {
        self.dense(node, weights(node, layer.inputs_first), layer.asymmetric_inputs, fusion)
    }

    fn dense(
        &mut self,
        node: NodeView<'_>,
        weights: Weights<'_>,
        asymmetric: bool,
        fusion: &Fusion,
    ) -> Result<Operand, Error> {
        let dynamic = node.input(0).data_type() == DataType::F32
            && is_8_bit(node.input(1))
            && weights.depth() <= DEEPEST_DYNAMIC
            && (0..weights.rows).all(|row| weights.grid(row).zero_point == 0);
        if !dynamic {
            let geometry = Geometry::dense(node.input(0).elements() / weights.depth(), weights.depth(), weights.rows);
            return self.product(node, weights, geometry, fusion);
        }
        let biases = weights.real_biases(node.constant(2), 1.0);
        let clamp = fusion.clamp().unwrap_or(Clamp::NONE);
        let operation = DynamicDense::new(self.kernels, &mut self.allocator, weights, biases, asymmetric, clamp)?;
        release_weights(node);
        let input = self.stored(node.inputs[0]);
        self.credit.integer = true;
        Ok(self.emit::<f32>(operation, &[input], node.output(0).elements()))
    }

    pub(super) fn batch_matmul(&mut self, node: NodeView<'_>, layer: &BatchMatMul) -> Result<Operand, Error> {
        let x = node.input(0).shape();
        let y = node.input(1).shape();
        let result = node.output(0).shape();
        let batch = &result[..result.rank() - 2];
        let rows = result[result.rank() - 2];
        let columns = result[result.rank() - 1];
        let depth = x[x.rank() - 1 - usize::from(layer.transpose_x)];
        if let Some(tensor) = node.constant(1).filter(|_| y.elements() == depth * columns && !layer.transpose_x) {
            let weights = Weights { tensor, rows: columns, transposed: !layer.transpose_y };
            return self.dense(node, weights, layer.asymmetric_inputs, &Fusion::alone(node));
        }
        let left = self.reals(node.inputs[0]);
        let right = self.reals(node.inputs[1]);
        let credit = std::mem::take(&mut self.credit);
        let mut axes = Rearrangement::broadcast(&x[..x.rank() - 2], batch).axes;
        axes.iter_mut().for_each(|(_, stride)| *stride *= (rows * depth) as isize);
        axes.extend(if layer.transpose_x {
            [(rows, 1), (depth, rows as isize)]
        } else {
            [(rows, depth as isize), (depth, 1)]
        });
        let left = self.rearrange(left, 0, &axes);

        let walk = |found: Vec<usize>, (size, stride): (usize, isize)| {
            found.into_iter().flat_map(|start| (0..size).map(move |at| start + at * stride as usize)).collect()
        };
        let partners = Rearrangement::broadcast(&y[..y.rank() - 2], batch).axes.into_iter().fold(vec![0], walk);
        self.credit = credit;
        let operation = MatMul::new(self.kernels, [rows, depth, columns], layer.transpose_y, partners);
        let reals = self.emit::<f32>(operation, &[left, right], result.elements());
        Ok(self.encode(reals, node.output(0)))
    }

    pub(super) fn lstm(&mut self, node: NodeView<'_>, layer: &Lstm) -> Result<(), Error> {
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
        let all = self.emit::<f32>(operation, &[products, output_state, cell_state], len);
        let mut start = 0;
        for (value, info) in node.outputs.iter().zip(node.output_infos()) {
            self.operands[value.index()] = Some(all.view(start..start + info.elements()));
            start += info.elements();
        }
        Ok(())
    }
}
