use ulna_core::layers::{BatchMatMul, BinaryOperation, Clamp, FullyConnected};
use ulna_core::semantics::Rearrangement;
use ulna_core::{Error, NodeView, Shape};

use super::convolution::weights;
use super::dynamic::is_dynamic_range;
use super::epilogue::Fusion;
use super::{Lowering, Operand};
use crate::operations::broadcast::{Broadcast, of_pairs};
use crate::operations::geometry::Geometry;
use crate::operations::matmul::MatMul;
use crate::operations::weights::Weights;

impl Lowering<'_> {
    pub(super) fn fully_connected(
        &mut self,
        node: NodeView<'_>,
        layer: &FullyConnected,
        fusion: &Fusion,
    ) -> Result<Operand, Error> {
        if node.constant(1).is_none() {
            return Ok(self.product_of_data(node, layer));
        }
        self.dense(node, weights(node, layer.inputs_first), layer.asymmetric_inputs, fusion)
    }

    /// A dense layer whose weights are computed, as converters write attention with a single head.
    fn product_of_data(&mut self, node: NodeView<'_>, layer: &FullyConnected) -> Operand {
        let kernels = self.kernels;
        let result = node.output(0).shape();
        let columns = result[result.rank() - 1];
        let operands: Vec<_> = node.inputs.iter().map(|&input| self.reals(input)).collect();
        let size = [result.elements() / columns, operands[1].len / columns, columns];
        let operation = MatMul::new(kernels, size, !layer.inputs_first, vec![0]);
        let mut reals = self.emit::<f32>(operation, &operands[..2], result.elements());
        if let Some(&biases) = operands.get(2) {
            let add = of_pairs(move |a, b, output| kernels.binary_f32(BinaryOperation::Add, Clamp::NONE, a, b, output));
            let shapes = [result, Shape::new([columns]).expect("it is an axis of the result")];
            let operation =
                Broadcast::new(kernels, "binary f32", &shapes.map(|shape| (shape, size_of::<f32>())), result, add);
            reals = self.emit::<f32>(operation, &[reals, biases], reals.len);
        }
        let stored = self.encode(reals, node.output(0));
        self.clamp(stored, node.output(0), layer.clamp)
    }

    fn dense(
        &mut self,
        node: NodeView<'_>,
        weights: Weights<'_>,
        asymmetric: bool,
        fusion: &Fusion,
    ) -> Result<Operand, Error> {
        let geometry = Geometry::dense(node.input(0).elements() / weights.depth(), weights.depth(), weights.rows);
        if is_dynamic_range(node, weights) {
            return self.dynamic_product(node, weights, geometry, asymmetric);
        }
        self.product(node, weights, geometry, fusion)
    }

    pub(super) fn batch_matmul(&mut self, node: NodeView<'_>, layer: &BatchMatMul) -> Result<Operand, Error> {
        let x = node.input(0).shape();
        let y = node.input(1).shape();
        let result = node.output(0).shape();
        let batch = &result[..result.rank() - 2];
        let matrices: usize = batch.iter().product();
        let rows = result[result.rank() - 2];
        let columns = result[result.rank() - 1];
        let depth = x[x.rank() - 1 - usize::from(layer.transpose_x)];
        if let Some(tensor) = node.constant(1).filter(|_| y.elements() == depth * columns && !layer.transpose_x) {
            let weights = Weights { tensor, rows: columns, transposed: !layer.transpose_y };
            return self.dense(node, weights, layer.asymmetric_inputs, &Fusion::alone(node));
        }
        let left = self.reals(node.inputs[0]);
        let right = self.reals(node.inputs[1]);
        // One row would not pay for transposing the right matrices. The product the other way round has the same order.
        if rows == 1
            && layer.transpose_y
            && [left.len, right.len] == [depth, depth * columns].map(|size| size * matrices)
        {
            let operation = MatMul::new(self.kernels, [columns, depth, 1], true, (0..matrices).collect());
            let reals = self.emit::<f32>(operation, &[right, left], result.elements());
            return Ok(self.encode(reals, node.output(0)));
        }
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
}
