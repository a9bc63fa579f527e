//! Which models `f16` is too coarse for.
//!
//! In `f16`, logits are off by about a hundredth of their range, which is wide in a trained model. Of a map of
//! probabilities, such as a mask, some always lie where the sigmoid or softmax is steepest, and are then off by several
//! hundredths. Every layer has its share in that, so it does not help to keep only a few in `f32`.

use std::borrow::Cow;

use ulna_core::layers::{ActivationFunction, BinaryOperation};
use ulna_core::{Binding, Graph, Layer, NodeView, ValueId};

use crate::Options;

/// The options for a model of these graphs, and a warning if that takes `f16` away.
pub(crate) fn suit<'a, 'g>(
    options: &'a Options,
    graphs: impl IntoIterator<Item = &'g Graph>,
) -> (Cow<'a, Options>, Option<String>) {
    let Some(output) = graphs.into_iter().filter(|_| options.backend_options.allow_f16).find_map(probability_map)
    else {
        return (Cow::Borrowed(options), None);
    };
    let warning = format!("f16 is not used: it is too coarse for output {:?}, a map of probabilities", output.name);
    tracing::warn!("{warning}");
    let mut options = options.clone();
    options.backend_options.allow_f16 = false;
    (Cow::Owned(options), Some(warning))
}

/// An output that holds probabilities along two axes or more besides the batch.
fn probability_map(graph: &Graph) -> Option<&Binding> {
    let mut holds_probabilities = vec![false; graph.value_count()];
    for node in graph.nodes() {
        let holds = gives_probabilities(node, |value| holds_probabilities[value.index()]);
        node.outputs.iter().for_each(|result| holds_probabilities[result.index()] = holds);
    }
    graph.outputs().iter().find(|output| {
        let info = graph.info(output.value);
        let long_axes = info.shape().iter().skip(1).filter(|&&size| size > 1).count();
        holds_probabilities[output.value.index()] && info.data_type().is_float() && long_axes >= 2
    })
}

/// Whether a layer makes probabilities, or passes on those that its operands hold.
fn gives_probabilities(node: NodeView<'_>, holds: impl Fn(ValueId) -> bool) -> bool {
    match node.layer() {
        Layer::Softmax(_) => true,
        Layer::Activation(layer) => {
            layer.function == ActivationFunction::Sigmoid || layer.as_clamp().is_some() && holds(node.inputs[0])
        }
        Layer::ElementwiseBinary(layer) if layer.operation == BinaryOperation::Mul => {
            (0..2).any(|side| holds(node.inputs[side]) && node.constant(1 - side).is_some())
        }
        Layer::Concat(_) | Layer::Stack(_) => node.inputs.iter().copied().all(holds),
        Layer::Cast(_)
        | Layer::Gather(_)
        | Layer::Permute(_)
        | Layer::Reshape(_)
        | Layer::Resize(_)
        | Layer::Slice(_)
        | Layer::Splitter(_)
        | Layer::StridedSlice(_)
        | Layer::Transpose(_) => holds(node.inputs[0]),
        _ => false,
    }
}
