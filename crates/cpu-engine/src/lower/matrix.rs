//! Matrix multiplications whose operands are both data.

use ulna_core::layers::{BatchMatMul, BinaryOperation, Clamp, FullyConnected};
use ulna_core::semantics::Rearrangement;
use ulna_core::{NodeView, Shape};

use super::builder::Builder;
use super::method::DynamicRange;
use crate::ElementType;
use crate::lowered::Operand;
use crate::operations::broadcast::{Broadcast, SliceFunction};
use crate::operations::matmul::MatMul;

impl Builder<'_> {
    pub fn dense_of_data(&mut self, node: NodeView<'_>, layer: &FullyConnected) -> Operand {
        let kernels = self.kernels;
        let result = node.output(0).shape();
        let columns = result[result.rank() - 1];
        let mut operands: Vec<_> = node.inputs.iter().map(|&input| self.floats(input)).collect();
        let size = [result.elements() / columns, operands[1].len() / columns, columns];
        let dynamic_range = DynamicRange::PerRow { length: size[1], asymmetric: layer.asymmetric_inputs };
        operands[0] = self.fake_quantized(node, operands[0], dynamic_range);
        // With one row the other way round, the results have the same order and can be cut after any.
        let mut floats = if size[0] == 1 && !layer.inputs_first {
            let operation = MatMul::new(kernels, [columns, size[1], 1], true, vec![0]);
            self.emit::<f32>(operation, &[operands[1], operands[0]], columns)
        } else {
            let operation = MatMul::new(kernels, size, !layer.inputs_first, vec![0]);
            self.emit::<f32>(operation, &operands[..2], result.elements())
        };
        if let Some(&biases) = operands.get(2) {
            let add = SliceFunction::binary("binary", move |a, b, output| {
                kernels.floats().binary(BinaryOperation::Add, Clamp::NONE, a, b, output)
            });
            let shapes = [result, Shape::new([columns]).expect("it is an axis of the result")];
            let operation = Broadcast::new(kernels, &shapes.map(|shape| (shape, ElementType::F32)), result, add);
            floats = self.emit::<f32>(operation, &[floats, biases], floats.len());
        }
        let stored = self.quantize(floats, node.output(0));
        self.clamp(stored, node.output(0), layer.clamp)
    }

    pub fn batch_matmul(&mut self, node: NodeView<'_>, layer: &BatchMatMul) -> Operand {
        let x = node.input(0).shape();
        let y = node.input(1).shape();
        let result = node.output(0).shape();
        let batch = &result[..result.rank() - 2];
        let matrices: usize = batch.iter().product();
        let rows = result[result.rank() - 2];
        let columns = result[result.rank() - 1];
        let k = x[x.rank() - 1 - usize::from(layer.transpose_x)];
        let left = self.floats(node.inputs[0]);
        let right = self.floats(node.inputs[1]);
        let dynamic_range = DynamicRange::PerRow { length: k, asymmetric: layer.asymmetric_inputs };
        // The other way round, the results have the same order and can be cut after any.
        if rows == 1 && layer.transpose_y && [left.len(), right.len()] == [k, k * columns].map(|size| size * matrices) {
            let left = self.fake_quantized(node, left, dynamic_range);
            let operation = MatMul::new(self.kernels, [columns, k, 1], true, (0..matrices).collect());
            let floats = self.emit::<f32>(operation, &[right, left], result.elements());
            return self.quantize(floats, node.output(0));
        }
        let mut axes = Rearrangement::broadcast(&x[..x.rank() - 2], batch).axes;
        axes.iter_mut().for_each(|(_, stride)| *stride *= (rows * k) as isize);
        axes.extend(if layer.transpose_x { [(rows, 1), (k, rows as isize)] } else { [(rows, k as isize), (k, 1)] });
        let left = self.rearrange(left, 0, &axes);
        let left = self.fake_quantized(node, left, dynamic_range);

        let walk = |found: Vec<usize>, (size, stride): (usize, isize)| {
            found.into_iter().flat_map(|start| (0..size).map(move |at| start + at * stride as usize)).collect()
        };
        let partners = Rearrangement::broadcast(&y[..y.rank() - 2], batch).axes.into_iter().fold(vec![0], walk);
        let operation = MatMul::new(self.kernels, [rows, k, columns], layer.transpose_y, partners);
        let floats = self.emit::<f32>(operation, &[left, right], result.elements());
        self.quantize(floats, node.output(0))
    }
}
