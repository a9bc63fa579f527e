//! Writes some of a subgraph's nodes as a `.tflite` file.

use std::collections::BTreeSet;

use flatbuffers::{FlatBufferBuilder, WIPOffset};
use ulna::Buffer;
use ulna::tflite::internal::schema::*;

use crate::abi::{self, elements, slice};
use crate::options;
use crate::subgraph::{self, Node, present};

/// Some nodes, by their positions, with the tensors that they are given and that they give.
pub struct Piece {
    pub nodes: Vec<usize>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
}

/// A file in which tensors have LiteRT's numbers, and the buffers that its constants refer to.
pub struct Written {
    pub file: Buffer,
    pub buffers: Vec<Buffer>,
}

pub fn write(subgraph: &subgraph::Subgraph, piece: &Piece) -> Written {
    let (file, mut buffers) = (&mut FlatBufferBuilder::new(), Vec::new());
    let nodes = piece.nodes.iter().map(|&node| &subgraph.nodes[node]);
    let mut used: BTreeSet<_> = nodes.clone().flat_map(Node::tensors).collect();
    for tensor in used.clone() {
        if let subgraph::Quantization::Blocks(blocks) = subgraph.tensors[tensor].quantization {
            used.extend(present(&[blocks.scales, blocks.zero_points]));
        }
    }
    let unused = Tensor::create(file, &TensorArgs::default());
    let tensors = subgraph.tensors.iter().enumerate();
    let tensors: Vec<_> = tensors
        .map(|(index, own)| if used.contains(&index) { tensor(file, own, &mut buffers) } else { unused })
        .collect();
    let (kinds, operators): (Vec<_>, Vec<_>) = nodes.zip(0..).map(|(node, kind)| operator(file, node, kind)).unzip();

    let [inputs, outputs] = [&piece.inputs, &piece.outputs]
        .map(|ports| Some(file.create_vector_from_iter(ports.iter().map(|&tensor| tensor as i32))));
    let (tensors, operators) = (Some(file.create_vector(&tensors)), Some(file.create_vector(&operators)));
    let only = Subgraph::create(file, &SubgraphArgs { tensors, inputs, outputs, operators });
    let (operator_kinds, subgraphs) = (Some(file.create_vector(&kinds)), Some(file.create_vector(&[only])));
    let root = Model::create(file, &ModelArgs { version: 3, operator_kinds, subgraphs, ..ModelArgs::default() });
    finish_model_buffer(file, root);
    Written { file: file.finished_data().to_vec().into(), buffers }
}

fn operator<'a>(
    file: &mut FlatBufferBuilder<'a>,
    node: &Node,
    kind: u32,
) -> (WIPOffset<OperatorKind<'a>>, WIPOffset<Operator<'a>>) {
    let custom_name = node.custom_name.as_ref().map(|name| file.create_string(name));
    let (options_type, options) = options::write(file, node).unzip();
    let arguments = OperatorArgs {
        kind,
        inputs: Some(file.create_vector(node.inputs)),
        outputs: Some(file.create_vector(node.outputs)),
        intermediates: Some(file.create_vector(node.intermediates)),
        options_type: options_type.unwrap_or_default(),
        options,
        custom_options: Some(file.create_vector(node.custom_options)),
        ..OperatorArgs::default()
    };
    let kind = OperatorKindArgs { builtin: node.builtin, custom_name, small_builtin: 0 };
    (OperatorKind::create(file, &kind), Operator::create(file, &arguments))
}

fn tensor<'a>(
    file: &mut FlatBufferBuilder<'a>,
    tensor: &subgraph::Tensor,
    buffers: &mut Vec<Buffer>,
) -> WIPOffset<Tensor<'a>> {
    buffers.extend(tensor.constant.clone());
    let arguments = TensorArgs {
        shape: Some(file.create_vector(tensor.shape)),
        element: tensor.element.unwrap_or(Element::VARIANT),
        blob: if tensor.constant.is_some() { buffers.len() as u32 } else { 0 },
        name: Some(file.create_vector(tensor.name)),
        quantization: quantization(file, &tensor.quantization),
        is_variable: tensor.is_variable,
        sparsity: tensor.sparsity.map(|stored| sparsity(file, stored)),
        dynamic_shape: Some(file.create_vector(tensor.dynamic_shape)),
        has_rank: true,
    };
    Tensor::create(file, &arguments)
}

fn quantization<'a>(
    file: &mut FlatBufferBuilder<'a>,
    quantization: &subgraph::Quantization,
) -> Option<WIPOffset<Quantization<'a>>> {
    let arguments = match *quantization {
        subgraph::Quantization::None | subgraph::Quantization::Unknown => return None,
        subgraph::Quantization::Affine { scales, zero_points, axis } => {
            let zero_points: Vec<_> =
                zero_points.iter().map(|&number| Long::new(number as u32, number >> 31)).collect();
            let (scales, zero_points) = (Some(file.create_vector(scales)), Some(file.create_vector(&zero_points)));
            QuantizationArgs { scales, zero_points, axis, ..QuantizationArgs::default() }
        }
        subgraph::Quantization::Blocks(&abi::BlockwiseQuantization { scales, zero_points, size }) => {
            let blocks = Blocks::create(file, &BlocksArgs { scales, zero_points, size, shape: None });
            let scheme = Some(blocks.as_union_value());
            QuantizationArgs { scheme_type: Scheme::Blocks, scheme, ..QuantizationArgs::default() }
        }
    };
    Some(Quantization::create(file, &arguments))
}

fn sparsity<'a>(file: &mut FlatBufferBuilder<'a>, sparsity: &abi::Sparsity) -> WIPOffset<Sparsity<'a>> {
    // SAFETY: its pointers are LiteRT's.
    let list = |file: &mut FlatBufferBuilder<'a>, array| Some(file.create_vector(unsafe { elements(array) }));
    let mut levels = Vec::new();
    // SAFETY: likewise.
    for level in unsafe { slice(sparsity.levels, sparsity.level_count) } {
        let [starts, children] = [level.starts, level.children].map(|array| {
            let arguments = WideIndicesArgs { values: list(file, array) };
            Some(WideIndices::create(file, &arguments).as_union_value())
        });
        let (compressed, wide) = (level.compressed != 0, Indices::WideIndices);
        let arguments =
            LevelArgs { compressed, size: level.size, starts_type: wide, starts, children_type: wide, children };
        levels.push(Level::create(file, &arguments));
    }
    let arguments = SparsityArgs {
        level_axes: list(file, sparsity.level_axes),
        blocked_axes: list(file, sparsity.blocked_axes),
        levels: Some(file.create_vector(&levels)),
    };
    Sparsity::create(file, &arguments)
}
