//! Recognizes loops whose number of rounds is known before they run.

use ulna_core::layers::{BinaryOperation, Clamp, ComparisonOperation, LogicalBinaryOperation, While};
use ulna_core::{DataType, Graph, Layer, Node, ValueId};

/// How often a loop goes round whose condition is `i < n`, or two of those, for counters that go up by one.
pub fn rounds(outer: &Graph, node: &Node, layer: &While) -> Option<usize> {
    let last = layer.condition.producer(layer.condition.outputs()[0].value)?;
    match last.layer() {
        Layer::LogicalBinary(both) if both.operation == LogicalBinaryOperation::LogicalAnd => {
            let first = rounds_while(last.inputs[0], outer, node, layer)?;
            Some(first.min(rounds_while(last.inputs[1], outer, node, layer)?))
        }
        _ => rounds_while(last.outputs[0], outer, node, layer),
    }
}

/// For how many rounds one flag of the condition holds, if it compares a counter with a constant. That may be an operand
/// which the body passes through.
fn rounds_while(flag: ValueId, outer: &Graph, node: &Node, layer: &While) -> Option<usize> {
    let While { condition, body, .. } = layer;
    let less = condition.producer(flag)?;
    let Layer::Comparison(test) = less.layer() else { return None };
    let counter = position(condition, less.inputs[0])?;
    let next = body.producer(body.outputs()[counter].value)?;
    let Layer::ElementwiseBinary(step) = next.layer() else { return None };
    let goes_up_by_one = (step.operation, step.clamp) == (BinaryOperation::Add, Clamp::NONE)
        && next.inputs[0] == body.inputs()[counter].value
        && integer(body, next.inputs[1]) == Some(1);
    if test.operation != ComparisonOperation::Less || !goes_up_by_one {
        return None;
    }
    let start = integer(outer, node.inputs[counter])?;
    let end = match position(condition, less.inputs[1]) {
        Some(operand) if body.outputs()[operand].value == body.inputs()[operand].value => {
            integer(outer, node.inputs[operand])?
        }
        _ => integer(condition, less.inputs[1])?,
    };
    usize::try_from(end.checked_sub(start)?).ok()
}

/// Which of a graph's inputs a value is. The inputs are in the order of their values.
pub fn position(graph: &Graph, value: ValueId) -> Option<usize> {
    graph.inputs().binary_search_by_key(&value.index(), |input| input.value.index()).ok()
}

fn integer(graph: &Graph, value: ValueId) -> Option<i64> {
    let constant = graph.constant_value(value)?;
    let plain =
        matches!(constant.data_type(), DataType::I32 | DataType::I64) && constant.info().quantization().is_none();
    (plain && constant.info().elements() == 1).then(|| constant.to_i64()[0])
}
