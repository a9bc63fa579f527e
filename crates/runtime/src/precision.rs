//! Which models `f16` is too coarse for.
//!
//! In `f16`, logits are off by about a hundredth of their range, which is wide in a trained model. Of a map of
//! probabilities, such as a mask, some always lie where the sigmoid or softmax is steepest, and are then off by several
//! hundredths. Every layer has its share in that, so it does not help to keep only a few in `f32`.

use std::borrow::Cow;

use ulna_core::layers::ActivationFunction;
use ulna_core::{Graph, Layer, ValueId};

use crate::Options;

/// The options for a model of these graphs, and a warning if that takes `f16` away.
pub(crate) fn suit<'a, 'g>(
    options: &'a Options,
    graphs: impl IntoIterator<Item = &'g Graph>,
) -> (Cow<'a, Options>, Option<String>) {
    let find_map = |graph: &'g Graph| graph.outputs().iter().find(|output| is_probability_map(graph, output.value));
    let Some(output) = options.backend_options.allow_f16.then(|| graphs.into_iter().find_map(find_map)).flatten()
    else {
        return (Cow::Borrowed(options), None);
    };
    let warning = format!("f16 is not used: it is too coarse for output {:?}, a map of probabilities", output.name);
    tracing::warn!("{warning}");
    let mut options = options.clone();
    options.backend_options.allow_f16 = false;
    (Cow::Owned(options), Some(warning))
}

/// Whether a value holds the results of a sigmoid or a softmax, along two axes or more besides the batch.
fn is_probability_map(graph: &Graph, value: ValueId) -> bool {
    let info = graph.info(value);
    let long_axes = info.shape().iter().skip(1).filter(|&&size| size > 1).count();
    info.data_type().is_float() && long_axes >= 2 && holds_probabilities(graph, value)
}

fn holds_probabilities(graph: &Graph, mut value: ValueId) -> bool {
    while let Some(producer) = graph.producer(value) {
        match producer.layer() {
            Layer::Softmax(_) => return true,
            Layer::Activation(activation) => return activation.function == ActivationFunction::Sigmoid,
            Layer::Cast(_)
            | Layer::Gather(_)
            | Layer::Permute(_)
            | Layer::Reshape(_)
            | Layer::Resize(_)
            | Layer::Slice(_)
            | Layer::Splitter(_)
            | Layer::StridedSlice(_)
            | Layer::Transpose(_) => value = producer.inputs[0],
            _ => break,
        }
    }
    false
}
