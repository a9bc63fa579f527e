//! Keeps the operations that need not change when a graph's sizes do.
//!
//! A dense layer, a layer normalization or an element-wise function treats each row alike, and an operation can compute
//! any range of its result. So one that was made for many rows serves fewer as it is. A transposition does change, but a
//! transformer's blocks can all use the first one's.

use std::collections::VecDeque;
use std::sync::Arc;

use smallvec::SmallVec;
use ulna_core::{DataType, Layer, NodeView, Tensor, ValueId};

use super::builder::Builder;
use super::fusion::Fusion;
use super::method::Method;
use crate::element::ElementType;
use crate::lowered::{Attribution, Location, LoweredOp, Operand};
use crate::operations::{Operation, Properties};

const MOST_RECENT: usize = 6;

/// What a step was lowered to, if that does not depend on the number of rows.
#[allow(clippy::large_enum_variant, reason = "a box would cost a cache miss for each step")]
pub enum Reusable {
    /// A reshape.
    View {
        input: ValueId,
        result: ValueId,
    },
    Rows(RowOperation),
}

pub struct RowOperation {
    operation: Arc<dyn Operation>,
    properties: Properties,
    inputs: SmallVec<[Input; 3]>,
    result: ValueId,
    element_type: ElementType,
    /// The results that it was made for.
    most_results: usize,
    /// With the multiply-adds of one result.
    attribution: Attribution,
}

enum Input {
    /// It has `len` elements for [`RowOperation::most_results`], and fewer in proportion.
    Rows { value: ValueId, len: usize },
    /// The same for each row.
    Constant(Arc<Tensor>),
}

impl Reusable {
    /// For a step that has just been lowered to the operations from `first_op` on.
    pub fn of(
        builder: &mut Builder<'_>,
        first_op: usize,
        node: NodeView<'_>,
        method: &Method<'_>,
        fusion: &Fusion,
    ) -> Option<Self> {
        let result = fusion.result;
        if matches!(node.layer(), Layer::Reshape(_)) && builder.op_count() == first_op {
            return Some(Self::View { input: node.inputs[0], result });
        }
        let values = row_operands(node, method, fusion)?;
        let op = single_op(builder, first_op, &values, result)?.clone();
        let output = builder.held(result);
        let mut inputs = SmallVec::new();
        for (&value, operand) in values.iter().zip(&op.inputs) {
            let is_constant = builder.graph.constant_value(value).is_some();
            inputs.push(match &builder.lowered.buffers[operand.buffer()].location {
                Location::Constant(tensor) if is_constant => Input::Constant(Arc::clone(tensor)),
                _ => Input::Rows { value, len: operand.len() },
            });
        }
        Some(Self::Rows(RowOperation {
            operation: op.operation,
            properties: op.properties,
            inputs,
            result,
            element_type: output.element_type(),
            most_results: output.len(),
            attribution: Attribution {
                multiply_adds: op.attribution.multiply_adds / output.len() as u64,
                ..op.attribution
            },
        }))
    }

    /// Adds the step to a graph at other sizes, and tells whether it could.
    pub fn add_to(&self, builder: &mut Builder<'_>) -> bool {
        match self {
            &Self::View { input, result } => {
                let operand = builder.held(input);
                builder.define(result, operand);
                operand.len() > 0
            }
            Self::Rows(operation) => operation.add_to(builder),
        }
    }
}

impl RowOperation {
    fn add_to(&self, builder: &mut Builder<'_>) -> bool {
        let results = builder.graph.info(self.result).elements();
        if results == 0 || results > self.most_results || !results.is_multiple_of(self.properties.grain.period) {
            return false;
        }
        let mut inputs = SmallVec::new();
        for input in &self.inputs {
            match *input {
                Input::Rows { value, len } => {
                    let operand = builder.held(value);
                    // If not, it is broadcast at these sizes.
                    if operand.len() as u64 * self.most_results as u64 != len as u64 * results as u64 {
                        return false;
                    }
                    inputs.push(operand);
                }
                Input::Constant(ref tensor) => inputs.push(builder.add_constant(Arc::clone(tensor))),
            }
        }
        let result = builder.lowered.add_buffer(self.element_type, results, Location::Intermediate);
        let multiply_adds = self.attribution.multiply_adds * results as u64;
        builder.lowered.ops.push(LoweredOp {
            operation: Arc::clone(&self.operation),
            properties: self.properties,
            inputs,
            output: result.buffer(),
            attribution: Attribution { multiply_adds, ..self.attribution.clone() },
        });
        builder.define(self.result, result);
        true
    }
}

/// The last few layers without weights that were lowered at the present sizes, each with its one operation.
#[derive(Default)]
pub struct Recent<'a>(VecDeque<(NodeView<'a>, usize)>);

impl<'a> Recent<'a> {
    /// Notes a layer that has just been lowered to the operations from `first_op` on.
    pub fn note(&mut self, builder: &mut Builder<'_>, first_op: usize, node: NodeView<'a>) {
        if is_shared_with_twins(node) && single_op(builder, first_op, &node.inputs, node.outputs[0]).is_some() {
            self.0.truncate(MOST_RECENT - 1);
            self.0.push_front((node, first_op));
        }
    }

    /// Adds a layer with the operation of one that computes the same, and tells whether there was one.
    pub fn add_twin(&self, builder: &mut Builder<'_>, node: NodeView<'_>) -> bool {
        let twin = self
            .0
            .iter()
            .find(|(other, _)| other.layer() == node.layer() && other.input_infos().eq(node.input_infos()));
        let Some(&(_, op)) = twin else { return false };
        let inputs = node.inputs.iter().map(|&value| builder.held(value)).collect();
        let (element_type, len) = (builder.lowered.output_of(op).element_type, builder.lowered.output_of(op).len);
        let result = builder.lowered.add_buffer(element_type, len, Location::Intermediate);
        let op = LoweredOp { inputs, output: result.buffer(), ..builder.lowered.ops[op].clone() };
        builder.lowered.ops.push(op);
        builder.define(node.outputs[0], result);
        true
    }
}

/// Whether a layer's operation follows from its descriptor and its operands' shapes alone.
fn is_shared_with_twins(node: NodeView<'_>) -> bool {
    matches!(node.layer(), Layer::RotaryEmbedding(_) | Layer::Transpose(_))
}

/// The operation at `first_op`, if it is the last, reads just these values and gives that result.
fn single_op<'b>(
    builder: &'b mut Builder<'_>,
    first_op: usize,
    inputs: &[ValueId],
    result: ValueId,
) -> Option<&'b LoweredOp> {
    let operands: SmallVec<[Operand; 4]> = inputs.iter().map(|&value| builder.held(value)).collect();
    let output = builder.held(result);
    let [op] = &builder.lowered.ops[first_op..] else { return None };
    let is_whole = op.output == output.buffer() && builder.lowered.output_of(first_op).len == output.len();
    (is_whole && op.inputs[..] == operands[..]).then_some(op)
}

/// The values that a step's operation should read, if the step treats each row alike.
fn row_operands(node: NodeView<'_>, method: &Method<'_>, fusion: &Fusion) -> Option<SmallVec<[ValueId; 3]>> {
    let is_constant = |input: usize| node.constant(input).is_some();
    let mut constants = (0..node.inputs.len()).filter_map(|input| node.constant(input)).map(Tensor::info);
    // Plain integers may be sizes, which change.
    if constants.any(|info| matches!(info.data_type(), DataType::I32 | DataType::I64) && info.quantization().is_none())
    {
        return None;
    }
    match method {
        Method::Gemm(_) | Method::BlockDense(..) if node.layer().layout().is_none() && !is_constant(0) => {
            if fusion.residual.is_some_and(|residual| node.graph().constant_value(residual).is_some()) {
                return None;
            }
            Some([node.inputs[0]].into_iter().chain(fusion.residual).collect())
        }
        Method::LayerNormalization(_) if !is_constant(0) && (1..node.inputs.len()).all(is_constant) => {
            Some(SmallVec::from_slice(&node.inputs))
        }
        Method::Elementwise if is_plain_elementwise(node) => Some(SmallVec::from_slice(&node.inputs)),
        _ => None,
    }
}

/// Whether each operand is floats, and either has the result's size or is a constant that repeats from row to row.
fn is_plain_elementwise(node: NodeView<'_>) -> bool {
    if node.input_infos().chain(node.output_infos()).any(|info| info.data_type() != DataType::F32) {
        return false;
    }
    (0..node.inputs.len()).all(|input| match node.constant(input) {
        Some(constant) => constant.shape().iter().skip_while(|&&size| size == 1).all(|&size| size > 1),
        None => node.input(input).elements() == node.output(0).elements(),
    })
}
