//! The lowered graph in the making.

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;
use ulna_core::{DataType, Error, Graph, NodeView, Tensor, ValueId};

use super::expressions::Expressions;
use crate::element::{ElementType, Scalar};
use crate::lowered::{Attribution, Location, LoweredGraph, LoweredOp, Operand};
use crate::memory::Vector;
use crate::operations::elementwise::Map;
use crate::operations::movement::Duplicate;
use crate::operations::strided::Strided;
use crate::operations::{Operation, Role};
use crate::weights::{PackedMatrices, WeightCache, Weights};
use crate::{HalfKernels, Kernels};

const TO_SIGNED: &str = "uint8 to int8";

pub struct Builder<'a> {
    /// Those for the layer at hand.
    pub kernels: &'static dyn Kernels,
    /// Those in `f16`, if they may be used.
    pub halves: Option<&'static dyn HalfKernels>,
    pub graph: &'a Graph,
    pub cache: &'a mut WeightCache,
    pub lowered: LoweredGraph,
    /// Where each value is, once it has been lowered.
    operands: Vec<Option<Operand>>,
    /// Float values in the width that they were not computed in.
    pub other_widths: HashMap<ValueId, Operand>,
    pub expressions: Expressions,
    /// The uint8 inputs, by the buffer that has each as int8.
    unsigned: HashMap<usize, Operand>,
}

impl<'a> Builder<'a> {
    /// A builder that has the graph's inputs.
    pub fn new(kernels: &'static dyn Kernels, graph: &'a Graph, cache: &'a mut WeightCache) -> Self {
        let operands = vec![None; graph.value_count()];
        let lowered =
            LoweredGraph { buffers: Vec::with_capacity(operands.len()), ops: Vec::with_capacity(graph.nodes().len()) };
        let mut builder = Self {
            kernels,
            halves: None,
            graph,
            cache,
            lowered,
            operands,
            other_widths: HashMap::new(),
            expressions: Expressions::default(),
            unsigned: HashMap::new(),
        };
        for (index, input) in graph.inputs().iter().enumerate() {
            let info = graph.info(input.value);
            let element_type = ElementType::external(info.data_type());
            let mut operand = builder.lowered.add_buffer(element_type, info.elements(), Location::Input(index));
            if info.data_type() == DataType::U8 {
                let signed = builder.shift::<u8, i8>(TO_SIGNED, operand);
                builder.unsigned.insert(signed.buffer(), std::mem::replace(&mut operand, signed));
            }
            builder.define(input.value, operand);
        }
        builder
    }

    pub fn define(&mut self, value: ValueId, operand: Operand) {
        let info = self.graph.info(value);
        let is_halved = info.data_type() == DataType::F32 && operand.element_type() == ElementType::F16;
        assert!(
            operand.len() == info.elements()
                && (is_halved || operand.element_type() == ElementType::internal(info.data_type()))
        );
        self.operands[value.index()] = Some(operand);
    }

    /// Where a value is, in its stored type.
    pub fn stored(&mut self, value: ValueId) -> Operand {
        match self.graph.info(value).data_type() {
            DataType::F32 => self.floats_as(value, ElementType::F32),
            _ => self.held(value),
        }
    }

    /// The same, but one of `f32` may be in `f16`.
    pub fn held(&mut self, value: ValueId) -> Operand {
        if let Some(operand) = self.operands[value.index()] {
            return operand;
        }
        let tensor = self.graph.constant_value(value).expect("all other values are lowered before their use");
        let tensor = if tensor.data_type() == DataType::U8 { self.cache.signed(tensor) } else { tensor.clone() };
        let operand = self.add_constant(tensor.into());
        *self.operands[value.index()].insert(operand)
    }

    pub fn add_constant(&mut self, tensor: Arc<Tensor>) -> Operand {
        let (element_type, len) = (ElementType::internal(tensor.data_type()), tensor.info().elements());
        self.lowered.add_buffer(element_type, len, Location::Constant(tensor))
    }

    /// Adds an operation whose result has `len` elements.
    pub fn emit<T: Scalar>(&mut self, operation: impl Operation + 'static, inputs: &[Operand], len: usize) -> Operand {
        self.emit_as(T::TYPE, operation, inputs, len)
    }

    /// The same for a type that is known only at run time.
    pub fn emit_as(
        &mut self,
        element_type: ElementType,
        operation: impl Operation + 'static,
        inputs: &[Operand],
        len: usize,
    ) -> Operand {
        self.push(element_type, Arc::new(operation), inputs, len)
    }

    fn push(
        &mut self,
        element_type: ElementType,
        operation: Arc<dyn Operation>,
        inputs: &[Operand],
        len: usize,
    ) -> Operand {
        let result = self.lowered.add_buffer(element_type, len, Location::Intermediate);
        self.lowered.ops.push(LoweredOp {
            properties: operation.properties(),
            operation,
            inputs: SmallVec::from_slice(inputs),
            output: result.buffer(),
            attribution: Attribution::default(),
        });
        result
    }

    /// Adds a cheap function of each element.
    pub fn convert<I: Scalar, O: Scalar>(
        &mut self,
        name: &'static str,
        input: Operand,
        function: impl Fn(&[I], &mut [O]) + Send + Sync + 'static,
    ) -> Operand {
        self.emit::<O>(Map::elements(name, 0.2, function).into_conversion(), &[input], input.len())
    }

    /// The elements at strides from `start`: each of the result's axes has its size, and the input's stride along it.
    pub fn rearrange(&mut self, input: Operand, start: usize, axes: &[(usize, isize)]) -> Operand {
        let operation = Strided::new(self.kernels, input.element_type().size(), input.len(), start, axes);
        let len = axes.iter().map(|axis| axis.0).fold(1, usize::saturating_mul);
        match operation.as_view() {
            Some(elements) => input.view(elements),
            None => self.emit_as(input.element_type(), operation, &[input], len),
        }
    }

    /// Has `pick` take `len` elements of an operand. Of a uint8 input only those are converted, or else a loop over a
    /// sequence would convert all of it in each round.
    pub fn pick(&mut self, input: Operand, len: usize, pick: impl FnOnce(&mut Self, Operand) -> Operand) -> Operand {
        match self.unsigned.get(&input.buffer()) {
            Some(unsigned) if len < input.len() / 2 => {
                let picked = pick(self, unsigned.view(input.range()));
                self.shift::<u8, i8>(TO_SIGNED, picked)
            }
            _ => pick(self, input),
        }
    }

    /// The biases of a layer whose `weights` have been `packed`.
    pub fn float_biases(
        &mut self,
        node: NodeView<'_>,
        weights: Weights<'_>,
        packed: &Arc<PackedMatrices>,
    ) -> Result<Vector<f32>, Error> {
        let biases = || weights.float_biases(node.constant(2), node.input(0).quant_params().scale);
        self.cache.epilogue(node, packed, |cache| cache.columns(biases()))
    }

    pub fn op_count(&self) -> usize {
        self.lowered.ops.len()
    }

    /// Attributes layers to the operations from `first_op` on, except for conversions around others. The main operation
    /// gets the multiply-adds. A view has no operation.
    pub fn attribute(&mut self, first_op: usize, attribution: Attribution) {
        let ops = &mut self.lowered.ops[first_op..];
        for op in ops.iter_mut().filter(|op| op.properties.role > Role::Conversion) {
            op.attribution = Attribution { multiply_adds: 0, ..attribution.clone() };
        }
        if let Some(main) = ops.iter_mut().max_by_key(|op| op.properties.role) {
            main.attribution = attribution;
        }
    }

    /// Has an output computed in the caller's tensor, or else copied there.
    pub fn deliver(&mut self, index: usize, value: ValueId) {
        let mut operand = self.stored(value);
        if self.graph.info(value).data_type() == DataType::U8 {
            operand = self.shift::<i8, u8>("int8 to uint8", operand);
        }
        let buffer = &self.lowered.buffers[operand.buffer()];
        if operand.len() != buffer.len || !matches!(buffer.location, Location::Intermediate) {
            operand = self.emit_as(operand.element_type(), Duplicate, &[operand], operand.len());
        }
        self.lowered.buffers[operand.buffer()].location = Location::Output(index);
    }

    pub fn finish(mut self) -> LoweredGraph {
        self.lowered.remove_dead_ops();
        self.lowered
    }

    /// Between uint8 and the engine's int8.
    fn shift<I: Scalar, O: Scalar>(&mut self, name: &'static str, operand: Operand) -> Operand {
        let kernels = self.kernels;
        self.convert(name, operand, move |input: &[I], output: &mut [O]| {
            kernels.flip_sign_bits(bytemuck::cast_slice(input), bytemuck::cast_slice_mut(output));
        })
    }
}
