use std::sync::Arc;

use super::{Sizes, dimensions_of};
use crate::layers::{If, While};
use crate::{Error, Graph, Layer, NodeView, Shape, Tensor};

/// A copy of a graph for inputs of some shapes, with real sizes in the place of its symbols. All shape rules run again,
/// so this is where a size that the graph cannot take is refused. A layer that only tells sizes becomes a constant.
///
/// The graph has no layer that [measures dimensions](NodeView::measures_dimensions).
pub fn resolve(graph: &Graph, inputs: &[Shape], sizes: &mut Sizes) -> Result<Graph, Error> {
    let mut fixed = Graph::with_room_for(graph);
    let mut given = graph.inputs().iter().zip(inputs);
    let mut states = graph.states().iter().peekable();
    // Each value keeps its number, so operands need no translation.
    for value in graph.values() {
        if let Some(tensor) = graph.constant_value(value) {
            fixed.constant(tensor.clone());
        } else if let Some(node) = graph.producer(value) {
            if node.outputs[0] == value {
                add(node, sizes, &mut fixed).map_err(|reason| node.refusal(reason))?;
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

fn add(node: NodeView<'_>, sizes: &mut Sizes, fixed: &mut Graph) -> Result<(), String> {
    let inner = |graph: &Graph, skipped: usize| {
        let arguments: Vec<_> = node.inputs[skipped..].iter().map(|&value| fixed.info(value).shape()).collect();
        let mut sizes = Sizes::new(dimensions_of(graph));
        let declared = graph.inputs().iter().map(|input| graph.info(input.value).shape());
        sizes
            .bind_all(declared.zip(arguments.iter().copied()))
            .map_err(|(at, _)| format!("operand {} does not fit its graphs", at + skipped))?;
        resolve(graph, &arguments, &mut sizes).map(Arc::new).map_err(|error| error.to_string())
    };
    let layer = match node.layer() {
        layer if node.is_fixed() => layer.clone(),
        Layer::If(layer) => If::new(inner(&layer.then_branch, 1)?, inner(&layer.else_branch, 1)?).into(),
        Layer::While(layer) => While::new(inner(&layer.condition, 0)?, inner(&layer.body, 0)?).into(),
        Layer::ShapeOf(_) => {
            return add_constant(node, fixed.info(node.inputs[0]).shape().iter().map(|&size| Ok(size as i64)), fixed);
        }
        Layer::WriteSizes(layer) => {
            return add_constant(node, layer.sizes.iter().map(|&size| sizes.number(size)), fixed);
        }
        layer => {
            let (mut layer, mut outcome) = (layer.clone(), Ok(()));
            layer.for_each_size(|size| match sizes.size(*size) {
                Ok(number) => *size = number,
                Err(reason) => outcome = Err(reason),
            });
            outcome.map(|()| layer)?
        }
    };
    fixed.add_like(node, layer, &node.inputs)?;
    if fixed.is_fixed() { Ok(()) } else { Err("its shapes depend on the data".into()) }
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

/// The symbols in a layer's descriptor.
pub fn symbols_of(layer: &Layer) -> Vec<usize> {
    let mut symbols = Vec::new();
    layer.clone().for_each_size(|size| symbols.extend(super::position(*size).map(super::symbol)));
    symbols
}
