//! Evaluates the layers that compute shapes, on numbers that may be formulas.

use ulna_core::layers::{
    BinaryOperation, BroadcastTo, Clamp, ComparisonOperation, LogicalBinaryOperation, ReduceOperation, UnaryOperation,
};
use ulna_core::{DataType, Dim, Encoding, Layer, NodeView, Shape, Tensor, TensorInfo, ValueId};

use crate::{Importer, Result};

impl Importer<'_> {
    /// The results of a layer whose operands are all [known](Self::known), unless it has no rule here.
    pub(crate) fn fold_arithmetic(
        &mut self,
        layer: &Layer,
        inputs: &[ValueId],
        encodings: &[Encoding],
    ) -> Result<Option<Vec<ValueId>>> {
        if inputs.iter().all(|&input| self.graph.constant_value(input).is_some()) {
            return Ok(None);
        }
        let Some(operands) = inputs.iter().map(|&input| self.known(input)).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let Some(alone) = self.alone(layer, inputs.iter().map(|&input| self.graph.info(input)), encodings) else {
            return Ok(None);
        };
        let node = alone.node(0);
        let Some(shapes) = node.input_infos().map(TensorInfo::fixed_shape).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let Some(result_shapes) = node.output_infos().map(TensorInfo::fixed_shape).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let plain = |info: &TensorInfo| matches!(info.data_type(), DataType::I32 | DataType::I64 | DataType::Bool);
        if !node.output_infos().all(plain) {
            return Ok(None);
        }
        let results = match layer {
            Layer::Gather(_) if self.graph.constant_value(inputs[1]).is_some() => {
                self.moved(layer, &[(shapes[0], &operands[0])], self.graph.constant_value(inputs[1]))?
            }
            _ if layer.movement().is_some_and(|movement| !movement.has_indices()) => self.moved(
                layer,
                &shapes.into_iter().zip(operands.iter().map(Vec::as_slice)).collect::<Vec<_>>(),
                None,
            )?,
            Layer::Reduce(reduce) if result_shapes[0].elements() == 1 => {
                reduced(reduce.operation, &operands[0]).map(|total| vec![vec![total]])
            }
            _ => self.elementwise(node, &shapes, &operands)?.map(|result| vec![result]),
        };
        let Some(results) = results else { return Ok(None) };
        let mut values = Vec::new();
        for (position, (numbers, shape)) in results.iter().zip(&result_shapes).enumerate() {
            values.push(self.write(shape, numbers, node.output(position).data_type())?);
        }
        Ok(Some(values))
    }

    /// The results of a layer that only moves elements. It is run on their positions.
    fn moved(
        &self,
        layer: &Layer,
        operands: &[(Shape, &[Dim])],
        indices: Option<&Tensor>,
    ) -> Result<Option<Vec<Vec<Dim>>>> {
        let all: Vec<_> = operands.iter().flat_map(|operand| operand.1).collect();
        let mut next = 0..;
        let positions = operands.iter().map(|(shape, numbers)| {
            Tensor::from_values(shape, &Vec::<i32>::from_iter(next.by_ref().take(numbers.len())))
        });
        let positions = positions.collect::<Result<Vec<_>, _>>()?;
        let tensors: Vec<_> = positions.iter().chain(indices).collect();
        let Some(alone) = self.alone(layer, tensors.iter().map(|tensor| tensor.info()), &[]) else { return Ok(None) };
        let numbers = |positions: Tensor| positions.to_i64().into_iter().map(|at| all[at as usize].clone()).collect();
        Ok(self.evaluate(alone.node(0), &tensors)?.map(|results| results.into_iter().map(numbers).collect()))
    }

    fn elementwise(&mut self, node: NodeView<'_>, shapes: &[Shape], operands: &[Vec<Dim>]) -> Result<Option<Vec<Dim>>> {
        if !matches!(
            node.layer(),
            Layer::Cast(_)
                | Layer::Comparison(_)
                | Layer::ElementwiseBinary(_)
                | Layer::ElementwiseUnary(_)
                | Layer::LogicalBinary(_)
                | Layer::Select(_)
        ) {
            return Ok(None);
        }
        let Some(result) = node.output(0).fixed_shape() else { return Ok(None) };
        let mut stretched = Vec::new();
        for (&shape, numbers) in shapes.iter().zip(operands) {
            let layer = BroadcastTo::new(result.to_vec()).into();
            let Some(results) = self.moved(&layer, &[(shape, numbers)], None)? else { return Ok(None) };
            stretched.extend(results);
        }
        let mut elements = Vec::new();
        for at in 0..result.elements() {
            let operands: Vec<_> = stretched.iter().map(|numbers| numbers[at].clone()).collect();
            match self.of_sizes(node.layer(), &operands).or_else(|| apply(node, &operands)) {
                Some(element) => elements.push(element),
                None => return Ok(None),
            }
        }
        Ok(Some(elements))
    }

    /// A simpler result for operands that cannot be negative. Exporters compare each size of a shape with -1.
    fn of_sizes(&mut self, layer: &Layer, operands: &[Dim]) -> Option<Dim> {
        let [a, b] = operands else { return None };
        let is_natural = self.is_natural(a);
        match (layer, b.fixed()) {
            (Layer::Comparison(layer), Some(b @ ..0)) if is_natural => {
                Some(i64::from(layer.operation.evaluate(0, b)).into())
            }
            (Layer::ElementwiseBinary(layer), _) if is_natural && layer.clamp == Clamp::NONE && self.is_natural(b) => {
                match layer.operation {
                    _ if b.fixed() == Some(0) => None,
                    BinaryOperation::Div => Some(a.clone() / b),
                    BinaryOperation::TruncatedMod => Some(a.clone() % b),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}

/// One element of an element-wise layer's result. Bools are 1 and 0.
fn apply(node: NodeView<'_>, operands: &[Dim]) -> Option<Dim> {
    let not = |flag: Dim| Dim::from(1) - flag;
    let differ = |a: &Dim, b: &Dim| a.clone().less(b) + b.clone().less(a);
    Some(match (node.layer(), operands) {
        (Layer::Cast(_), [a]) if node.output(0).data_type() == DataType::Bool => differ(a, &0.into()),
        (Layer::Cast(_), [a]) => a.clone(),
        (Layer::ElementwiseUnary(layer), [a]) => match layer.operation {
            UnaryOperation::Abs => a.clone().max(Dim::from(0) - a),
            UnaryOperation::LogicalNot => not(a.clone()),
            UnaryOperation::Neg => Dim::from(0) - a,
            _ => return None,
        },
        (Layer::ElementwiseBinary(layer), [a, b]) if layer.clamp == Clamp::NONE => match layer.operation {
            BinaryOperation::Add => a.clone() + b,
            BinaryOperation::Sub => a.clone() - b,
            BinaryOperation::Mul => a.clone() * b,
            // `Div` rounds towards zero.
            BinaryOperation::Div if b.fixed().is_some_and(|b| b > 0) => {
                (a.clone() + a.clone().less(0) * (b.clone() - 1)) / b
            }
            BinaryOperation::FloorDiv => a.clone() / b,
            BinaryOperation::FloorMod => a.clone() % b,
            BinaryOperation::Maximum => a.clone().max(b),
            BinaryOperation::Minimum => a.clone().min(b),
            _ => return None,
        },
        (Layer::Comparison(layer), [a, b]) => match layer.operation {
            ComparisonOperation::Less => a.clone().less(b),
            ComparisonOperation::Greater => b.clone().less(a),
            ComparisonOperation::GreaterOrEqual => not(a.clone().less(b)),
            ComparisonOperation::LessOrEqual => not(b.clone().less(a)),
            ComparisonOperation::NotEqual => differ(a, b),
            ComparisonOperation::Equal => not(differ(a, b)),
            _ => return None,
        },
        (Layer::LogicalBinary(layer), [a, b]) if layer.operation == LogicalBinaryOperation::LogicalAnd => {
            a.clone().min(b)
        }
        (Layer::LogicalBinary(layer), [a, b]) if layer.operation == LogicalBinaryOperation::LogicalOr => {
            a.clone().max(b)
        }
        (Layer::Select(_), [condition, then, otherwise]) => condition.clone().select(then, otherwise),
        _ => return None,
    })
}

fn reduced(operation: ReduceOperation, numbers: &[Dim]) -> Option<Dim> {
    let combine: fn(Dim, Dim) -> Dim = match operation {
        ReduceOperation::Sum => |a, b| a + b,
        ReduceOperation::Prod => |a, b| a * b,
        ReduceOperation::Max | ReduceOperation::Any => Dim::max,
        ReduceOperation::Min | ReduceOperation::All => Dim::min,
        _ => return None,
    };
    numbers.iter().cloned().reduce(combine)
}
