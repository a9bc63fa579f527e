use std::sync::Arc;

use super::{Size, Sizes, dimensions_of};
use crate::layers::{If, While};
use crate::{Error, Graph, Layer, NodeView, Shape, Tensor};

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
        let Layer::AssumeSizes(layer) = node.layer() else { continue };
        for &[a, b] in &layer.equal {
            if !matches!((sizes.number(a), sizes.number(b)), (Ok(a), Ok(b)) if a == b) {
                return Err(Error::Assumption(node.to_string()));
            }
        }
    }
    Ok(())
}

fn add(node: NodeView<'_>, sizes: &mut Sizes, fixed: &mut Graph) -> Result<(), Error> {
    let refusal = |reason| node.refusal(reason);
    let inner = |graph: &Graph| resolve_subgraph(node, graph, fixed);
    let layer = match node.layer() {
        layer if node.is_fixed() => layer.clone(),
        Layer::If(layer) => If::new(inner(&layer.then_branch)?, inner(&layer.else_branch)?).into(),
        Layer::While(layer) => While::new(inner(&layer.condition)?, inner(&layer.body)?).into(),
        Layer::ShapeOf(_) => {
            let shape = fixed.info(node.inputs[0]).shape();
            return add_constant(node, shape.iter().map(|&size| Ok(size as i64)), fixed).map_err(refusal);
        }
        Layer::WriteSizes(layer) => {
            return add_constant(node, layer.sizes.iter().map(|&size| sizes.number(size)), fixed).map_err(refusal);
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
    fixed.add_like(node, layer, &node.inputs).map_err(refusal)?;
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

fn add_constant(
    node: NodeView<'_>,
    numbers: impl Iterator<Item = Result<i64, String>>,
    fixed: &mut Graph,
) -> Result<(), String> {
    let numbers = numbers.collect::<Result<Vec<_>, _>>()?;
    let constant =
        Tensor::zeros(node.output(0).clone()).and_then(|mut tensor| tensor.set_i64(&numbers).map(|()| tensor));
    fixed.constant(constant.map_err(|error| error.to_string())?);
    Ok(())
}

/// The dynamic sizes in a layer's descriptor.
pub fn symbols_of(layer: &Layer) -> Vec<Size> {
    let mut symbols = Vec::new();
    layer.clone().for_each_size(|size| symbols.extend(size.is_dynamic().then_some(*size)));
    symbols
}
