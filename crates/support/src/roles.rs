//! Which of a detector's outputs is which. Converters differ in their order.

use std::collections::HashMap;

use ulna_core::{Graph, Layer, ValueId};

use crate::detections::BoxLayout;
use crate::{Role, TensorMetadata};

/// By the layer that gives them, or else by their names.
pub(crate) fn of_outputs(graph: &Graph) -> Vec<TensorMetadata> {
    let mut roles: HashMap<ValueId, Role> = HashMap::new();
    for node in graph.nodes() {
        match node.layer() {
            Layer::DetectionPostProcess(_) => {
                roles.extend(node.outputs.iter().copied().zip([Role::Boxes, Role::Classes, Role::Scores, Role::Count]));
            }
            Layer::Cast(_) | Layer::Quantize(_) | Layer::Reshape(_) => {
                roles.extend(roles.get(&node.inputs[0]).map(|&role| (node.outputs[0], role)));
            }
            _ => {}
        }
    }
    let describe = |name: &str, value| {
        let role = roles.get(&value).copied().or_else(|| by_name(name));
        let is_tensorflows = roles.contains_key(&value) || name.starts_with("detection_");
        let boxes = (role == Some(Role::Boxes) && is_tensorflows).then_some(BoxLayout::TENSORFLOW);
        TensorMetadata { role, boxes, ..TensorMetadata::default() }
    };
    graph.outputs().iter().map(|output| describe(&output.name, output.value)).collect()
}

/// The names that TensorFlow's and PyTorch's detectors give their outputs, and those of TFLite's metadata.
pub(crate) fn by_name(name: &str) -> Option<Role> {
    match name.trim_end_matches(":0").trim_start_matches("detection_") {
        "boxes" => Some(Role::Boxes),
        "classes" | "labels" | "category" => Some(Role::Classes),
        "scores" | "score" => Some(Role::Scores),
        "num_detections" | "number of detections" => Some(Role::Count),
        _ => None,
    }
}
