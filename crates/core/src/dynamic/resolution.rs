use super::Sizes;
use crate::{Error, Graph, Layer, NodeView, Tensor, ValueId};

/// Adds a layer of a dynamic graph to a fixed one, with real sizes in the place of its symbols, and gives its results.
/// A layer that only tells sizes becomes a constant. An error names the layer as its own graph does.
pub fn resolve<'a>(
    node: NodeView<'_>,
    operands: &[ValueId],
    sizes: &mut Sizes,
    fixed: &'a mut Graph,
) -> Result<impl Iterator<Item = ValueId> + use<'a>, Error> {
    let first = fixed.value_count();
    add(node, operands, sizes, fixed).map_err(|reason| node.refusal(reason))?;
    Ok(fixed.values().skip(first))
}

fn add(node: NodeView<'_>, operands: &[ValueId], sizes: &mut Sizes, fixed: &mut Graph) -> Result<(), String> {
    let numbers: Vec<_> = match node.layer() {
        Layer::WriteSizes(layer) => layer.sizes.iter().map(|&size| sizes.number(size)).collect::<Result<_, _>>()?,
        Layer::ShapeOf(_) => fixed.info(operands[0]).shape().iter().map(|&size| size as i64).collect(),
        layer => {
            let (mut layer, mut outcome) = (layer.clone(), Ok(()));
            layer.for_each_size(|size| match sizes.size(*size) {
                Ok(number) => *size = number,
                Err(reason) => outcome = Err(reason),
            });
            return outcome.and_then(|()| fixed.add_like(node, layer, operands));
        }
    };
    let constant = Tensor::zeros(node.output(0).clone()).and_then(|mut tensor| tensor.set_i64(&numbers).map(|()| tensor));
    fixed.constant(constant.map_err(|error| error.to_string())?);
    Ok(())
}

/// The symbols in a layer's descriptor.
pub fn symbols_of(layer: &Layer) -> Vec<usize> {
    let mut symbols = Vec::new();
    layer.clone().for_each_size(|size| symbols.extend(super::position(*size).map(super::symbol)));
    symbols
}
