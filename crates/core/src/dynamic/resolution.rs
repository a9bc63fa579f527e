use std::sync::Arc;

use super::{Size, Sizes, dimensions_of};
use crate::layers::{If, While};
use crate::{Error, Graph, Layer, NodeView, Shape, Tensor, TensorInfo};

/// A copy of a graph for inputs of some shapes, with real sizes in the place of its symbols. All shape rules run again,
/// so this is where a size that the graph cannot take is refused. A layer that only tells sizes becomes a constant.
///
/// The graph has no layer that [measures dimensions](NodeView::measures_dimensions).
pub fn resolve(graph: &Graph, inputs: &[Shape], sizes: &mut Sizes) -> Result<Graph, Error> {
    // First, since a shape rule may fail only because an assumption does.
    check_assumptions(graph, sizes)?;
    let mut fixed = Graph::with_room_for(graph);
    let mut given = graph.inputs().iter().zip(inputs);
    let mut states = graph.states().iter().peekable();
    // Each value keeps its number, so operands need no translation.
    for value in graph.values() {
        if let Some(tensor) = graph.constant_value(value) {
            fixed.constant(tensor.clone());
        } else if let Some(node) = graph.producer(value) {
            if node.outputs[0] == value {
                add(node, sizes, &mut fixed)?;
            }
        } else if let Some(state) = states.next_if(|state| state.before == value) {
            fixed.state(&state.name, state.initial.clone())?;
        } else {
            let (input, shape) = given.next().ok_or_else(|| Error::Binding("an input has no shape".into()))?;
            fixed.input(&input.name, graph.info(value).with_shape(shape)?);
        }
    }
    graph.outputs().iter().try_for_each(|output| fixed.output(&output.name, output.value))?;
    graph.states().iter().try_for_each(|state| fixed.update_state(state.before, state.after))?;
    Ok(fixed)
}

fn check_assumptions(graph: &Graph, sizes: &mut Sizes) -> Result<(), Error> {
    for node in graph.nodes() {
        if matches!(node.layer(), Layer::AssumeSizes(layer) if !assumptions_hold(&layer.equal, sizes)) {
            return Err(Error::Assumption(node.to_string()));
        }
    }
    Ok(())
}

pub(super) fn assumptions_hold(equal: &[[Size; 2]], sizes: &mut Sizes) -> bool {
    equal.iter().all(|&[a, b]| matches!((sizes.number(a), sizes.number(b)), (Ok(a), Ok(b)) if a == b))
}

fn add(node: NodeView<'_>, sizes: &mut Sizes, fixed: &mut Graph) -> Result<(), Error> {
    let refusal = |reason| node.refusal(reason);
    let inner = |graph: &Graph| resolve_subgraph(node, graph, fixed);
    let layer = match node.layer() {
        layer if node.is_fixed() => layer.clone(),
        Layer::If(layer) => If::new(inner(&layer.then_branch)?, inner(&layer.else_branch)?).into(),
        Layer::While(layer) => While::new(inner(&layer.condition)?, inner(&layer.body)?).into(),
        Layer::ShapeOf(_) => {
            let dims = fixed.info(node.inputs[0]).dims();
            fixed.constant(tensor_of_sizes(node.output(0), &dims, sizes).map_err(refusal)?);
            return Ok(());
        }
        Layer::WriteSizes(layer) => {
            fixed.constant(tensor_of_sizes(node.output(0), &layer.sizes, sizes).map_err(refusal)?);
            return Ok(());
        }
        layer => {
            let (mut layer, mut outcome) = (layer.clone(), Ok(()));
            layer.for_each_size(|size| match sizes.size(*size) {
                Ok(number) => *size = number.into(),
                Err(reason) => outcome = Err(reason),
            });
            outcome.map_err(refusal)?;
            layer
        }
    };
    fixed.add_like(node, layer, &node.inputs).map_err(|error| node.refusal_by_rule(error))?;
    if fixed.is_fixed() { Ok(()) } else { Err(refusal("its shapes depend on the data".into())) }
}

/// A graph that a layer holds. It takes the last of the layer's operands, which are in `outer` already.
fn resolve_subgraph(node: NodeView<'_>, graph: &Graph, outer: &Graph) -> Result<Arc<Graph>, Error> {
    let skipped = node.inputs.len() - graph.inputs().len();
    let arguments: Vec<_> = node.inputs[skipped..].iter().map(|&value| outer.info(value).shape()).collect();
    let mut sizes = Sizes::new(dimensions_of(graph));
    let declared = graph.inputs().iter().map(|input| graph.info(input.value).dims());
    if let Err((position, _)) = sizes.bind_all(declared.zip(arguments.iter().copied())) {
        return Err(node.refusal(format!("operand {} does not fit its graphs", position + skipped)));
    }
    match resolve(graph, &arguments, &mut sizes) {
        Ok(resolved) => Ok(Arc::new(resolved)),
        Err(Error::Assumption(layer)) => Err(Error::Assumption(format!("{node}: {layer}"))),
        Err(error) => Err(node.refusal(error.to_string())),
    }
}

pub(super) fn tensor_of_sizes(info: &TensorInfo, held: &[Size], sizes: &mut Sizes) -> Result<Tensor, String> {
    let numbers = held.iter().map(|&size| sizes.number(size)).collect::<Result<Vec<_>, _>>()?;
    let mut tensor = Tensor::zeros(info.clone()).map_err(|error| error.to_string())?;
    tensor.set_i64(&numbers).map_err(|error| error.to_string())?;
    Ok(tensor)
}

/// The sizes in a layer's descriptor that may be dynamic.
pub fn sizes_of(layer: &Layer) -> Vec<Size> {
    let mut sizes = Vec::new();
    layer.clone().for_each_size(|size| sizes.push(*size));
    sizes
}

/// A layer in which each of those sizes is replaced.
pub fn with_sizes(layer: &Layer, mut replacement: impl FnMut(Size) -> Size) -> Layer {
    let mut layer = layer.clone();
    layer.for_each_size(|size| *size = replacement(*size));
    layer
}
