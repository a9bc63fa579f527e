//! Replaces an attention's bias of queries by keys with a causal mask and rows that all queries share.

use ulna_core::dynamic::dimensions_of;
use ulna_core::layers::{Reshape, WriteSizes};
use ulna_core::{DataType, Layer, Node, Size, ValueId};

use super::diagonals::{BandReader, Bands};
use super::{Replacement, Rewriter, only_if};

/// The keys that a query does not see keep the bias that the model gives them, so the answer is the same for any data,
/// also where all keys of a query are padding.
pub(super) fn drop_dense_mask(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let (Layer::Attention(layer), &[queries, keys, values, bias]) = (&node.layer, &node.inputs[..]) else {
        return None;
    };
    // At fixed sizes a mask is mostly a constant, which costs no run anything to build.
    only_if(!layer.causal && rewriter.info(bias).dims()[2].is_dynamic())?;
    let matrix = [0, 1].map(|operand| layer.sizes(operand, &rewriter.info(node.inputs[operand]).dims())[2]);
    let mut reader = BandReader::new(rewriter, node);
    let Bands { edges, rows } = reader.read(bias, matrix)?;

    let (visible, hidden, window) = match rows[..] {
        [only] => {
            let bias = with_four_axes(&mut reader, only)?;
            return rewriter.add_like(node, layer.clone(), &[queries, keys, values, bias]);
        }
        [visible, hidden] => (visible, hidden, 0),
        [earlier, visible, hidden] if earlier == hidden => {
            let width = reader.distance(edges[0], edges[1]);
            let width = dimensions_of(reader.rewriter).load(width).fixed()?;
            (visible, hidden, usize::try_from(width).ok().filter(|&width| width > 0)?)
        }
        _ => return None,
    };
    let start = reader.add(WriteSizes::sized(vec![1], vec![*edges.last()?]), &[], DataType::I32)?;
    let (visible, hidden) = (with_four_axes(&mut reader, visible)?, with_four_axes(&mut reader, hidden)?);
    let causal = layer.clone().causal(true).window(window).hidden_bias(true);
    rewriter.add_like(node, causal, &[queries, keys, values, visible, hidden, start])
}

fn with_four_axes(reader: &mut BandReader<'_>, row: ValueId) -> Option<ValueId> {
    let mut dims = [&[Size::from(1); 4][..], &reader.rewriter.info(row).dims()].concat();
    let last_four = dims.split_off(dims.len() - 4);
    only_if(dims.iter().all(|&size| size == 1))?;
    reader.add(Reshape::sized(last_four), &[row], DataType::F32)
}
