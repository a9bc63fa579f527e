//! A tensor of a graph that is being built. Its methods add layers, so that an operator reads as its formula.

mod arithmetic;
mod axes;
mod movement;

use ulna_core::{DataType, Dim, Dims, Encoding, Layer, Size, Tensor, TensorInfo, ValueId};

pub use self::arithmetic::Operand;
pub use self::axes::{listed, pick, resolve, same, without};
pub use self::movement::{Border, concat, stack};
use crate::builder::Builder;
use crate::{Reason, Result};

/// The most numbers in an operand that lists axes or sizes.
const LONGEST_LIST: usize = 1 << 12;
/// The most values that are gone through to tell whether one is made of constants.
const MOST_FOLDABLE_VALUES: usize = 128;

/// A tensor of the graph that a [`Builder`] holds.
#[derive(Clone, Copy)]
pub struct Value<'b> {
    /// The builder that its methods add layers to.
    pub builder: &'b Builder<'b>,
    /// Its place in the graph.
    pub id: ValueId,
}

impl Value<'_> {
    /// Its shape and encoding.
    pub fn info(self) -> TensorInfo {
        self.builder.graph().info(self.id).clone()
    }

    /// Its sizes.
    pub fn shape(self) -> Dims {
        self.builder.graph().info(self.id).dims()
    }

    /// Whether none of its sizes is dynamic.
    pub fn is_fixed(self) -> bool {
        self.shape().is_fixed()
    }

    /// Whether it has one element, whatever the dynamic dimensions are.
    pub fn is_single(self) -> bool {
        self.shape().iter().all(|&size| size == 1)
    }

    /// The number of its axes.
    pub fn rank(self) -> usize {
        self.shape().rank()
    }

    /// The type of its elements.
    pub fn data_type(self) -> DataType {
        self.builder.graph().info(self.id).data_type()
    }

    /// Its shape, to compute with.
    pub fn dims(self) -> Vec<Dim> {
        self.shape().iter().map(|&size| size.into()).collect()
    }

    /// The sizes of a tensor that must have a rank.
    pub fn sizes<const RANK: usize>(self) -> Result<[Size; RANK]> {
        let shape = self.shape();
        require!(
            shape.rank() == RANK,
            "expected {RANK} dimensions, found {}",
            self.builder.graph().describe(&self.info())
        );
        Ok(std::array::from_fn(|axis| shape[axis]))
    }

    /// The position of an axis that may count from the end.
    pub fn axis(self, axis: i64) -> Result<usize> {
        resolve(axis, self.rank())
    }

    /// The size of an axis that may count from the end.
    pub fn size(self, axis: i64) -> Result<Dim> {
        Ok(self.shape()[self.axis(axis)?].into())
    }

    /// Its contents, if it is a constant.
    pub fn constant(self) -> Option<Tensor> {
        self.builder.graph().constant_value(self.id).cloned()
    }

    /// Whether a few layers make it of constants alone, so that it will be one after constant folding.
    pub fn is_foldable(self) -> bool {
        let (graph, foldable_inputs) = (self.builder.graph(), self.builder.foldable_inputs.borrow());
        let mut pending = vec![self.id];
        for _ in 0..MOST_FOLDABLE_VALUES {
            let Some(value) = pending.pop() else { return true };
            match graph.producer(value) {
                Some(node) if node.is_fixed() && node.inputs.len() < MOST_FOLDABLE_VALUES => {
                    pending.extend(&node.inputs)
                }
                None if graph.constant_value(value).is_some() || foldable_inputs.contains(&value) => {}
                _ => return false,
            }
        }
        false
    }

    /// The one number of a constant, if an `f32` holds it exactly.
    pub fn as_float(self) -> Option<f32> {
        let number = self.constant().filter(|tensor| tensor.elements() == 1)?.to_f64()[0];
        (f64::from(number as f32) == number || number.is_nan()).then_some(number as f32)
    }

    /// Its integers, which may depend on dimensions or on the data.
    pub fn numbers(self) -> Result<Vec<Dim>> {
        let info = self.info();
        supported_if!(
            info.fixed_elements().is_none_or(|elements| elements <= LONGEST_LIST),
            "expected a short list, found {info}"
        );
        self.builder.with(|importer| importer.numbers(self.id))
    }

    /// The integer in a tensor of one element.
    pub fn number(self) -> Result<Dim> {
        self.scalar()?.numbers().map(|mut numbers| numbers.remove(0))
    }

    /// The integer in a scalar that must be constant. `what` names the scalar in an error.
    pub fn integer(self, what: &str) -> Result<i64> {
        self.builder.with(|importer| importer.constant(self.id, what).map(drop))?;
        self.number()?.fixed().ok_or_else(|| Reason::not_constant(what))
    }

    /// Applies a layer with one operand and one result, which keeps the encoding.
    pub fn apply(self, layer: impl Into<Layer>) -> Result<Self> {
        self.builder.layer(layer, &[self])
    }

    /// Applies a layer with one operand and one result, which has the given encoding.
    pub fn apply_as(self, layer: impl Into<Layer>, encoding: impl Into<Encoding>) -> Result<Self> {
        Ok(self.builder.add(layer, &[self], &[encoding.into()])?[0])
    }

    /// The layer that gives it, with its operands.
    pub fn source(self) -> Option<(Layer, Vec<Self>)> {
        let graph = self.builder.graph();
        let node = graph.producer(self.id)?;
        Some((node.layer().clone(), node.inputs.iter().map(|&id| self.builder.value(id)).collect()))
    }
}
