//! The shape arithmetic within operators, where formats agree on it.

use std::ops::Add;

use ulna_core::dynamic::{all_agree, dimensions_mut, dimensions_of};
use ulna_core::layers::*;
use ulna_core::semantics::span;
use ulna_core::{DataType, Dim, Dims, Size, Tensor, TensorInfo, ValueId};

use crate::{Importer, Result};

impl Importer<'_> {
    /// The dimensions that a tensor is reshaped to, where one number of the target may be -1 for what is left.
    pub fn reshape_target(&mut self, shape: Dims, target: &[Dim]) -> Result<Vec<Size>> {
        let is_rest = |number: &Dim| number.fixed() == Some(-1);
        require!(target.iter().filter(|number| is_rest(number)).count() <= 1, "its shape has more than one -1");
        let given = self.sizes(target.iter().filter(|number| !is_rest(number)).cloned())?;
        if let Some(position) = target.iter().position(is_rest) {
            // Where both shapes are empty, the -1 is what makes their other dimensions match.
            let counted = if !given.contains(&0.into()) {
                shape.to_vec()
            } else {
                self.sizes(shape.iter().map(|&size| Dim::from(size).max(1)))?
            };
            let divisors: Vec<_> = given.iter().map(|&size| if size == 0 { 1.into() } else { size }).collect();
            let rest = dimensions_mut(&mut self.graph).quotient(&counted, &divisors);
            let rest = self.size(rest)?;
            return Ok([&given[..position], &[rest], &given[position..]].concat());
        }
        // A number that is computed may turn out to be -1.
        let may_be_rest = |size: Size| dimensions_of(&self.graph).may_be_negative(size, &shape);
        let rest = Dim::product(&shape) / (Dim::from(0) - Dim::product(&given)).max(1);
        let dims = given
            .iter()
            .map(|&size| if may_be_rest(size) { Dim::from(size).less(0).select(&rest, size) } else { size.into() });
        self.sizes(dims.collect::<Vec<_>>())
    }

    /// A box of a tensor, where a size of -1 reaches the end of its axis.
    pub fn slice(&mut self, shape: Dims, begin: Vec<Dim>, size: Vec<Dim>) -> Result<Slice> {
        let rank = shape.rank();
        require!(
            [begin.len(), size.len()] == [rank; 2],
            "{} starts and {} sizes do not fit {shape}",
            begin.len(),
            size.len()
        );
        let mut extents = Vec::new();
        for (axis, size) in size.into_iter().enumerate() {
            let rest = (shape[axis] - &begin[axis]).max(0);
            extents.push(match size.fixed() {
                Some(-1) if begin[axis].fixed() == Some(0) => shape[axis].into(),
                Some(-1) => rest,
                Some(_) => size,
                None if shape.iter().any(|&dim| size == dim.into()) => size,
                None => {
                    let is_minus_one = size.clone().less(0) - size.clone().less(-1);
                    is_minus_one.select(rest, size)
                }
            });
        }
        Ok(Slice::sized(self.sizes(begin)?, self.sizes(extents)?))
    }

    /// The part of an axis that holds `axis[begin:end:stride]` from its first element to its last, as start and size.
    pub fn strided_part(&mut self, [begin, end]: [Option<Dim>; 2], stride: i64, size: Size) -> Result<[Size; 2]> {
        let [start, count] = span(begin, end, stride, size.into());
        let reach = match stride.saturating_abs() {
            1 => count,
            step => ((count - 1) * step + 1).max(0),
        };
        let first = if stride > 0 { start } else { (start + 1 - &reach).min(size) };
        Ok([self.size(first)?, self.size(reach)?])
    }

    /// The layer that cuts a tensor into consecutive parts along an axis.
    pub fn splitter(&mut self, shape: Dims, axis: usize, parts: &[Size]) -> Result<Splitter> {
        let (mut start, mut views) = (Size::from(0), Vec::new());
        for &part in parts {
            let (mut begin, mut size) = (vec![0.into(); shape.rank()], shape.to_vec());
            (begin[axis], size[axis]) = (start, part);
            views.push(Slice::sized(begin, size));
            start = self.size(start + part)?;
        }
        Ok(Splitter::new(views))
    }

    /// A value whose axis must have a size. Where that is known only in a run, a reshape makes the run check it.
    pub fn with_size(&mut self, name: &str, value: ValueId, axis: usize, size: Size) -> Result<ValueId> {
        let shape = self.graph.info(value).dims();
        let mut dims = shape.to_vec();
        dims[axis] = size;
        require!(all_agree(&shape, &dims), "axis {axis} of {shape} must have size {size}");
        if *shape == *dims { Ok(value) } else { Ok(self.add(name, Reshape::sized(dims).into(), &[value], &[])?[0]) }
    }

    /// Has each run check that some pairs of numbers are equal, where the layers that follow are right only if they are.
    pub fn assume_equal(&mut self, name: &str, pairs: &[[Dim; 2]]) -> Result<()> {
        let mut equal = Vec::new();
        for [a, b] in pairs {
            equal.push([self.size(a)?, self.size(b)?]);
        }
        equal.retain(|[a, b]| a != b);
        if !equal.is_empty() {
            self.budget().layers(1)?;
            self.add(name, AssumeSizes::new(equal).into(), &[], &[])?;
        }
        Ok(())
    }

    /// The numbers from `start` up to `limit` at a distance of `delta`. Each of the three is a tensor of one element.
    pub fn range(&mut self, name: &str, bounds: [ValueId; 3], data_type: DataType) -> Result<ValueId> {
        let mut scalars = bounds;
        for scalar in &mut scalars {
            let info = self.graph.info(*scalar);
            require!(
                info.fixed_elements() == Some(1) && info.data_type() == data_type,
                "{info} is not one {data_type}"
            );
            *scalar = self.add(name, Reshape::new(Vec::new()).into(), &[*scalar], &[])?[0];
        }
        let count = self.range_count(name, scalars)?;
        let count = self.size(count)?;
        self.progression(name, [scalars[0], scalars[2]], count)
    }

    /// So many numbers from `start` on, at a distance of `delta`. Both are scalars of one type.
    pub fn progression(&mut self, name: &str, [start, delta]: [ValueId; 2], count: Size) -> Result<ValueId> {
        let data_type = self.graph.info(start).data_type();
        let (Some(first), Some(step), Some(count)) =
            (self.graph.constant_value(start), self.graph.constant_value(delta), count.fixed())
        else {
            let steps = self.add(name, BroadcastTo::sized(vec![count]).into(), &[delta], &[])?;
            let offsets = self.add(name, CumulativeSum::new(0).exclusive(true).into(), &steps, &[])?[0];
            return Ok(self.add(name, ElementwiseBinary::new(BinaryOperation::Add).into(), &[offsets, start], &[])?[0]);
        };
        let info = TensorInfo::new([count], data_type)?;
        self.budget().tensor(&info, 20)?;
        let mut values = Tensor::zeros(info)?;
        if data_type == DataType::F64 {
            values.set_f64(&running_sums(first.to_f64()[0], step.to_f64()[0], count))?;
        } else if data_type.is_float() {
            values.set_f32(&running_sums(first.to_f32()[0], step.to_f32()[0], count))?;
        } else {
            let (first, step) = (first.to_i64()[0], step.to_i64()[0]);
            values.set_i64(&Vec::from_iter((0..count as i64).map(|at| first.wrapping_add(at.wrapping_mul(step)))))?;
        }
        Ok(self.graph.constant(values))
    }

    /// How many numbers a range has, worked out in the type of its scalars. It is negative if `delta` points away from
    /// `limit`.
    pub fn range_count(&mut self, name: &str, [start, limit, delta]: [ValueId; 3]) -> Result<Dim> {
        require!(self.graph.constant_value(delta).is_none_or(|delta| delta.to_f64()[0] != 0.0), "its delta is zero");
        if self.graph.info(start).data_type().is_float() {
            let mut add = |layer: Layer, inputs: &[ValueId], encodings: &[_]| self.add(name, layer, inputs, encodings);
            let length = add(ElementwiseBinary::new(BinaryOperation::Sub).into(), &[limit, start], &[])?[0];
            let count = add(ElementwiseBinary::new(BinaryOperation::Div).into(), &[length, delta], &[])?;
            let count = add(ElementwiseUnary::new(UnaryOperation::Ceil).into(), &count, &[])?;
            let count = add(Cast::new().into(), &count, &[DataType::I64.into()])?[0];
            return Ok(self.numbers(count)?.remove(0));
        }
        let [start, limit, delta] =
            [self.numbers(start)?, self.numbers(limit)?, self.numbers(delta)?].map(|mut one| one.remove(0));
        Ok(if delta.fixed() == Some(1) { limit - start } else { Dim::from(0) - (start - limit) / delta })
    }
}

/// LiteRT and ONNX Runtime add the step again and again, and so round each time.
fn running_sums<T: Add<Output = T> + Copy>(first: T, step: T, count: usize) -> Vec<T> {
    std::iter::successors(Some(first), |&value| Some(value + step)).take(count).collect()
}
