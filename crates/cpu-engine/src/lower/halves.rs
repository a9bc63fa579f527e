//! Float tensors that are held in `f16`, where the user allows that.
//!
//! GEMMs and depthwise filters take and give `f16`. Cheap layers follow their operands, so nothing is converted between
//! two of those. Any other layer asks for its operands as they are [stored](Builder::stored), and so computes in `f32`.

use ulna_core::layers::{ActivationFunction, BinaryOperation, Clamp, UnaryOperation};
use ulna_core::{DataType, Layer, NodeView, ValueId, f16};

use super::builder::Builder;
use crate::kernels::NO_HALVES;
use crate::lowered::Operand;
use crate::{ElementType, HalfKernels};

impl Builder<'_> {
    /// A float value in `f16`.
    pub fn halved(&mut self, value: ValueId) -> Operand {
        self.floats_as(value, ElementType::F16)
    }

    /// A float value in either width. It is converted at most once.
    pub fn floats_as(&mut self, value: ValueId, element_type: ElementType) -> Operand {
        let held = self.held(value);
        if held.element_type() == element_type {
            return held;
        }
        if let Some(&converted) = self.other_widths.get(&value) {
            return converted;
        }
        let halves = self.halves.expect(NO_HALVES);
        let converted = match element_type {
            ElementType::F16 => self.convert("f32 to f16", held, |from, to| halves.narrow(from, to)),
            _ => self.convert("f16 to f32", held, |from, to| halves.widen(from, to)),
        };
        *self.other_widths.entry(value).or_insert(converted)
    }

    /// The kernels in `f16`, if a layer of `f32` may use them, and its operands and bounds keep their meaning.
    pub fn halves_for(&mut self, node: NodeView<'_>) -> Option<&'static dyn HalfKernels> {
        let halves = self.halves?;
        if node.output(0).data_type() != DataType::F32 {
            return None;
        }
        let clamp = if let Layer::Activation(layer) = node.layer() { layer.as_clamp() } else { node.layer().clamp() };
        (clamp.is_none_or(bounds_fit_f16) && node.inputs.iter().all(|&input| self.fits_f16(input))).then_some(halves)
    }

    /// Whether a value may be rounded to `f16`.
    pub fn fits_f16(&mut self, value: ValueId) -> bool {
        let graph = self.graph;
        match graph.constant_value(value) {
            Some(constant) => self.cache.fits_f16(constant),
            None => {
                graph.info(value).data_type() == DataType::F32 && !graph.producer(value).is_some_and(has_wide_range)
            }
        }
    }

    /// The same, if one operand is held in `f16`, and so is each other that is computed and has at least `least` elements.
    pub fn following_halves(&mut self, node: NodeView<'_>, least: usize) -> Option<&'static dyn HalfKernels> {
        self.halves?;
        let is_large =
            |&position: &usize| node.constant(position).is_none() && node.input(position).elements() >= least;
        let large = (0..node.inputs.len()).filter(is_large);
        let are_half: Vec<_> =
            large.map(|position| self.held(node.inputs[position]).element_type() == ElementType::F16).collect();
        if are_half.is_empty() || are_half.contains(&false) { None } else { self.halves_for(node) }
    }
}

/// A bound such as 1e-10, which guards a logarithm, must not become zero.
pub fn bounds_fit_f16(clamp: Clamp) -> bool {
    [clamp.min, clamp.max].iter().all(|&bound| bound == 0.0 || bound.is_infinite() || f16::from_f32(bound).is_normal())
}

/// Squares, quotients and exponentials leave the range of `f16` for ordinary numbers, as in a normalization that is spelled out.
pub fn has_wide_range(node: NodeView<'_>) -> bool {
    match node.layer() {
        Layer::ElementwiseBinary(layer) => match layer.operation {
            BinaryOperation::Mul => node.inputs[0] == node.inputs[1],
            BinaryOperation::Div => node.constant(1).is_none(),
            operation => matches!(operation, BinaryOperation::Power | BinaryOperation::SqDiff),
        },
        Layer::ElementwiseUnary(layer) => matches!(layer.operation, UnaryOperation::Exp | UnaryOperation::Rsqrt),
        Layer::Activation(layer) => layer.function == ActivationFunction::Square,
        _ => false,
    }
}
