//! Turns a graph's layers into operations.
//!
//! A quantized layer that has no 8-bit kernel is lowered *through float*: dequantize, compute, quantize. The scheduler
//! chains those three, so the floats never leave the cache.

mod cast;
mod convolution;
mod dynamic;
mod elementwise;
mod epilogue;
mod logic;
mod matrix;
mod movement;
mod recurrent;
mod reduction;
mod tables;
mod volume;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use ulna_core::layers::Clamp;
use ulna_core::semantics::Blend;
use ulna_core::{BackendOptions, DataType, Error, Graph, Layer, NodeView, QuantParams, Shape, TensorInfo, ValueId};

use self::convolution::FilterKey;
pub use self::convolution::spreads_one_channel;
use self::epilogue::Fusions;
pub use self::logic::is_plain_i32;
use self::tables::Tabulated;
use crate::Kernels;
use crate::listing::{Credit, Home, Instruction, Listing, Operand, Slot};
use crate::memory::Allocator;
use crate::operations::Operation;
use crate::operations::elementwise::Map;
use crate::operations::filter::Filter;
use crate::operations::weights::{narrowing, signed_params};

struct Lowering<'a> {
    widest: &'static dyn Kernels,
    /// Those for the layer at hand.
    kernels: &'static dyn Kernels,
    graph: &'a Graph,
    /// Whether float products may be in `f16`, and can.
    half: bool,
    allocator: Allocator,
    listing: Listing,
    /// Where each value is, once it has been lowered.
    operands: Vec<Option<Operand>>,
    tabulated: Vec<Option<Tabulated>>,
    fusions: Fusions,
    filters: HashMap<FilterKey, Arc<Filter>>,
    /// For the next operation.
    credit: Credit,
}

pub fn lower(kernels: &'static dyn Kernels, graph: &Graph, options: &BackendOptions) -> Result<Listing, Error> {
    let mut lowering = Lowering {
        widest: kernels,
        kernels,
        graph,
        half: options.allow_f16 && !kernels.half_tiles().is_empty(),
        allocator: Allocator::new(packed_bytes(graph), options.budget.clone()),
        listing: Listing { slots: Vec::new(), instructions: Vec::new() },
        operands: vec![None; graph.value_count()],
        tabulated: vec![None; graph.value_count()],
        fusions: Fusions::find(graph, kernels),
        filters: HashMap::new(),
        credit: Credit::default(),
    };
    for (index, input) in graph.inputs().iter().enumerate() {
        let info = graph.info(input.value);
        let given = lowering.slot(info.data_type().size(), info.elements(), Home::Input(index));
        lowering.operands[input.value.index()] = Some(lowering.shift_unsigned(given, info));
    }
    for node in graph.nodes() {
        options.budget.hold(table_bytes(node), node)?;
        lowering.node(node)?;
    }
    for (index, output) in graph.outputs().iter().enumerate() {
        lowering.deliver(index, output.value);
    }
    let listing = lowering.listing.without_dead_instructions();
    // Operands that are written out stretched or padded are held to the size that any tensor may have.
    listing.slots.iter().try_for_each(|slot| Shape::new([slot.len]).map(drop))?;
    Ok(listing)
}

/// Kernels with shorter vectors, if there are any and the layer's loops cannot fill one of the widest.
fn kernels_for(node: NodeView<'_>, widest: &'static dyn Kernels) -> &'static dyn Kernels {
    let last = |info: &TensorInfo| info.shape().last().copied().unwrap_or(1);
    let width = match node.layer() {
        Layer::Convolution2d(_) => last(node.output(0)) / (last(node.input(0)) / last(node.input(1))),
        Layer::BatchMatMul(_)
        | Layer::Convolution3d(_)
        | Layer::DepthwiseConvolution2d(_)
        | Layer::FullyConnected(_) => last(node.output(0)),
        Layer::ArgMinMax(_)
        | Layer::LogSoftmax(_)
        | Layer::Pooling2d(_)
        | Layer::Reduce(_)
        | Layer::Resize(_)
        | Layer::Softmax(_) => last(node.input(0)),
        _ => return widest,
    };
    widest.narrower().filter(|_| width < widest.lanes()).unwrap_or(widest)
}

/// About how much memory the packed weights will take.
fn packed_bytes(graph: &Graph) -> usize {
    let weighted = graph.nodes().filter(|node| node.multiply_adds() > 0 && node.constant(1).is_some());
    let bytes =
        |node: NodeView<'_>| node.input(1).elements() * if node.input(1).data_type().is_float() { 4 } else { 1 };
    weighted.map(|node| (node.inputs[1], bytes(node))).collect::<HashMap<_, _>>().values().sum()
}

/// An upper bound on what a layer's operations keep on the heap: tables of positions, and copies of small operands.
fn table_bytes(node: NodeView<'_>) -> u64 {
    let result = node.output(0).shape();
    let constants = (0..node.inputs.len()).filter_map(|input| node.constant(input));
    let channels = result.last().copied().unwrap_or(1);
    let bytes = match node.layer() {
        Layer::Resize(_) => size_of::<Blend>() * (result[1] + result[2]),
        Layer::Pooling2d(_) => size_of::<Range<usize>>() * result[2],
        Layer::Convolution2d(_) | Layer::Convolution3d(_) => 4 * result[result.rank() - 2] + 64 * channels,
        Layer::DepthwiseConvolution2d(_) => {
            let input = node.input(0).shape();
            (4 * input[1].max(input[2])).saturating_mul(channels.max(16))
        }
        Layer::TransposeConvolution2d(_) => 8 * node.input(1).elements(),
        Layer::BatchMatMul(_) => 24 * result[..result.rank() - 2].iter().product::<usize>() + 64 * channels,
        Layer::FullyConnected(_) => 64 * channels,
        Layer::Lstm(_) => 128 * node.input(2).elements(),
        // Such constants are copied as int8.
        _ => constants.filter(|tensor| tensor.data_type() == DataType::U8).map(|tensor| tensor.bytes().len()).sum(),
    };
    bytes as u64
}

impl Lowering<'_> {
    fn node(&mut self, node: NodeView<'_>) -> Result<(), Error> {
        // A fused group is lowered in the place of its last layer, when all its operands are there.
        let Some((node, fusion)) = self.fusions.take(self.graph, node) else { return Ok(()) };
        self.kernels = kernels_for(node, self.widest);
        self.credit = Credit {
            layers: [node.layer().kind()].into_iter().chain(fusion.layers.iter().copied()).collect(),
            multiply_adds: node.multiply_adds(),
            integer: false,
        };
        let result = match node.layer() {
            Layer::Convolution2d(layer) => self.convolution(node, layer, &fusion)?,
            Layer::Convolution3d(layer) => self.convolution_3d(node, layer, &fusion)?,
            Layer::DepthwiseConvolution2d(layer) => self.depthwise(node, layer)?,
            Layer::TransposeConvolution2d(layer) => self.transposed_convolution(node, layer)?,
            Layer::FullyConnected(layer) => self.fully_connected(node, layer, &fusion)?,
            Layer::BatchMatMul(layer) => self.batch_matmul(node, layer)?,
            Layer::Lstm(layer) => return self.lstm(node, layer),
            Layer::Pooling2d(layer) => self.pooling(node, layer)?,
            Layer::Resize(layer) => self.resize(node, layer),
            Layer::L2Normalization(_) | Layer::LogSoftmax(_) | Layer::Normalization(_) | Layer::Softmax(_) => {
                self.normalize(node)
            }
            Layer::Reduce(layer) => self.reduce(node, layer),
            Layer::ArgMinMax(layer) => self.arg_min_max(node, layer),
            Layer::Comparison(_) | Layer::LogicalBinary(_) | Layer::Select(_) => self.logic(node),
            Layer::ElementwiseBinary(_) if is_plain_i32(node.input(0)) => self.logic(node),
            Layer::ElementwiseUnary(_) if node.input(0).data_type() == DataType::Bool => self.logic(node),
            Layer::Activation(_)
            | Layer::Cast(_)
            | Layer::Dequantize(_)
            | Layer::ElementwiseBinary(_)
            | Layer::ElementwiseUnary(_)
            | Layer::Prelu(_)
            | Layer::Quantize(_) => self.elementwise(node, &fusion),
            _ => return self.movement(node),
        };
        self.operands[fusion.result.index()] = Some(result);
        Ok(())
    }

    fn slot(&mut self, element_size: usize, len: usize, home: Home) -> Operand {
        self.listing.slots.push(Slot { element_size, len, home });
        Operand { slot: self.listing.slots.len() - 1, start: 0, len }
    }

    fn element_size(&self, operand: Operand) -> usize {
        self.listing.slots[operand.slot].element_size
    }

    /// Adds an operation whose result has `len` elements.
    fn emit<Element>(&mut self, operation: impl Operation + 'static, inputs: &[Operand], len: usize) -> Operand {
        self.emit_sized(operation, inputs, size_of::<Element>(), len)
    }

    /// The same for an operation that takes elements of any type.
    fn emit_sized(
        &mut self,
        operation: impl Operation + 'static,
        inputs: &[Operand],
        element_size: usize,
        len: usize,
    ) -> Operand {
        let result = self.slot(element_size, len, Home::Engine);
        let operation = Box::new(operation);
        let credit = std::mem::take(&mut self.credit);
        self.listing.instructions.push(Instruction { operation, inputs: inputs.to_vec(), output: result.slot, credit });
        result
    }

    /// Adds an operation that only converts elements, and so leaves the credit for a layer to the one that computes it.
    fn convert<I: bytemuck::Pod, O: bytemuck::Pod>(
        &mut self,
        name: &'static str,
        input: Operand,
        function: impl Fn(&[I], &mut [O]) + Send + Sync + 'static,
    ) -> Operand {
        let credit = std::mem::take(&mut self.credit);
        let result = self.emit::<O>(Map::elements(name, 0.2, function), &[input], input.len);
        self.credit = credit;
        result
    }

    /// Where a value is, in its stored type.
    fn stored(&mut self, value: ValueId) -> Operand {
        if let Some(operand) = self.operands[value.index()] {
            return operand;
        }
        let mut tensor =
            self.graph.constant_value(value).expect("all other values are lowered before their use").clone();
        if tensor.data_type() == DataType::U8 {
            tensor.bytes_mut().iter_mut().for_each(|byte| *byte ^= 0x80);
        }
        let operand = self.slot(tensor.data_type().size(), tensor.info().elements(), Home::Constant(tensor));
        *self.operands[value.index()].insert(operand)
    }

    /// The floats that a value stands for.
    fn reals(&mut self, value: ValueId) -> Operand {
        let stored = self.stored(value);
        self.dequantize(stored, signed_params(self.graph.info(value)))
    }

    /// Floats stay as they are.
    fn dequantize(&mut self, input: Operand, grid: QuantParams) -> Operand {
        let kernels = self.kernels;
        match self.element_size(input) {
            1 => self.convert("dequantize i8", input, move |input, output| kernels.dequantize_i8(grid, input, output)),
            2 => {
                self.convert("dequantize i16", input, move |input, output| kernels.dequantize_i16(grid, input, output))
            }
            _ => input,
        }
    }

    /// Rounds floats to a tensor's encoding.
    fn encode(&mut self, reals: Operand, info: &TensorInfo) -> Operand {
        let (kernels, grid) = (self.kernels, signed_params(info));
        match info.data_type() {
            DataType::F32 => reals,
            DataType::I16 => {
                self.convert("quantize i16", reals, move |input, output| kernels.quantize_i16(grid, input, output))
            }
            _ => {
                let narrowing = narrowing(info, Clamp::NONE);
                self.convert("quantize i8", reals, move |input, output| {
                    kernels.quantize_i8(grid.scale, narrowing, input, output)
                })
            }
        }
    }

    /// From uint8 to the engine's int8, or back.
    fn shift_unsigned(&mut self, operand: Operand, info: &TensorInfo) -> Operand {
        let kernels = self.kernels;
        if info.data_type() != DataType::U8 {
            return operand;
        }
        self.convert("shift between uint8 and int8", operand, move |input, output| {
            kernels.flip_sign_bits(input, output)
        })
    }

    /// Has an output computed in the caller's tensor, or else copied there.
    fn deliver(&mut self, index: usize, value: ValueId) {
        let stored = self.stored(value);
        let mut operand = self.shift_unsigned(stored, self.graph.info(value));
        let Slot { element_size, len, ref home } = self.listing.slots[operand.slot];
        if operand.len != len || !matches!(home, Home::Engine) {
            operand = match element_size {
                1 => self.copy::<u8>(operand),
                2 => self.copy::<u16>(operand),
                4 => self.copy::<u32>(operand),
                _ => self.copy::<u64>(operand),
            };
        }
        self.listing.slots[operand.slot].home = Home::Output(index);
    }

    fn copy<T: bytemuck::Pod>(&mut self, operand: Operand) -> Operand {
        self.convert("copy", operand, |input: &[T], output: &mut [T]| output.copy_from_slice(input))
    }
}

fn is_8_bit(info: &TensorInfo) -> bool {
    matches!(info.data_type(), DataType::I8 | DataType::U8)
}
