use std::collections::HashMap;

use super::operands::{axis, fixed, one_each, per_tensor, same_type};
use super::slicing::check_box;
use super::{Infer, Inferred, Movement, Operands, Slice};
use crate::dynamic::better_known;
use crate::error::RuleError;
use crate::{MAX_RANK, Shape, Size, TensorInfo};

descriptor! {
    /// Joins operands of one type. Those with another quantization than the result's are rescaled.
    Concat {
        /// The axis along which they follow each other.
        1 => axis: i32;
        /// Where each operand's first corner lies in the result. If given, the axis is not used, and the operands
        /// must fill the result without overlap.
        2 => origins: Option<Vec<Vec<usize>>> = None,
    }
}

impl Concat {
    /// Joins operands at the given corners.
    pub fn at(origins: Vec<Vec<usize>>) -> Self {
        Self::new(0).origins(Some(origins))
    }

    /// Where the first corner of each operand lies in the result.
    pub fn corners(&self, shapes: &[Shape]) -> Vec<Vec<usize>> {
        if let Some(origins) = &self.origins {
            return origins.clone();
        }
        let mut end = 0;
        let corner = |shape: &Shape| {
            let mut corner = vec![0; shape.rank()];
            if let Some(axis) = shape.axis(self.axis) {
                corner[axis] = end;
                end += shape[axis];
            }
            corner
        };
        shapes.iter().map(corner).collect()
    }
}

impl Infer for Concat {
    fn movement(&self) -> Option<Movement> {
        Some(Movement::Whole)
    }

    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let &first = operands.inputs.first().ok_or("it has no operands")?;
        if self.origins.is_none() && operands.inputs.iter().any(|input| !input.is_fixed()) {
            return operands.moved(end_to_end(operands, first, axis(first, self.axis)?)?, first);
        }
        let shapes = operands.inputs.iter().map(|input| fixed("an operand with an origin", input));
        let shapes = shapes.collect::<Result<Vec<_>, _>>()?;
        let corners = self.corners(&shapes);
        require!(corners.len() == shapes.len(), "{} origins do not fit {} operands", corners.len(), shapes.len());
        let mut dims = vec![0; first.rank()];
        for ((input, corner), shape) in operands.inputs.iter().zip(&corners).zip(&shapes) {
            same_type(first, input)?;
            require!(input.rank() == dims.len(), "operands differ in rank: {first} and {input}");
            one_each("coordinates", corner.len(), input)?;
            for (axis, dim) in dims.iter_mut().enumerate() {
                *dim = corner[axis].saturating_add(shape[axis]).max(*dim);
            }
        }
        let result = operands.moved(Vec::from_iter(dims.iter().map(|&dim| Size::from(dim))), first)?;
        let disjoint = match self.origins {
            Some(_) => tile(&corners, &shapes, &dims),
            None => axis(first, self.axis).map(|_| true)?,
        };
        let filled = result[0].fixed_elements() == Some(shapes.iter().map(Shape::elements).sum());
        require!(disjoint && filled, "operands of shapes {shapes:?} do not fit together");
        Ok(result)
    }
}

/// Whether boxes fill the whole without overlap. They do if their vertices, with alternating signs, cancel all but
/// those of the whole; comparing them pair by pair would take quadratic time.
fn tile(corners: &[Vec<usize>], sizes: &[Shape], whole: &[usize]) -> bool {
    let mut weights = HashMap::<[usize; MAX_RANK], isize>::new();
    let mut add = |corner: &[usize], size: &[usize], sign: isize| {
        for far in 0..1usize << size.len() {
            let vertex = std::array::from_fn(|at| size.get(at).map_or(0, |size| corner[at] + (far >> at & 1) * size));
            *weights.entry(vertex).or_default() += if far.count_ones() % 2 == 0 { sign } else { -sign };
        }
    };
    corners.iter().zip(sizes).for_each(|(corner, size)| add(corner, size, 1));
    add(&[0; MAX_RANK], whole, -1);
    weights.values().all(|&weight| weight == 0)
}

/// The shape of dynamic operands that are joined along an axis.
fn end_to_end(operands: &Operands<'_>, first: &TensorInfo, along: usize) -> Result<Vec<Size>, RuleError> {
    let mut dims = first.dims().to_vec();
    for input in &operands.inputs[1..] {
        same_type(first, input)?;
        require!(input.rank() == dims.len(), "operands differ in rank: {first} and {input}");
        for (axis, (dim, &size)) in dims.iter_mut().zip(&*input.dims()).enumerate() {
            require!(axis == along || operands.equal(*dim, size), "operands {first} and {input} do not fit together");
            *dim = if axis == along { operands.size(*dim + size)? } else { better_known(*dim, size) };
        }
    }
    Ok(dims)
}

descriptor! {
    /// Cuts boxes out of the input, which may overlap: one result for each.
    Splitter {
        /// The boxes.
        1 => views: Vec<Slice>;
    }
}

impl Splitter {
    /// Cuts a tensor of the given shape into consecutive pieces along an axis.
    pub fn along(shape: &[usize], axis: usize, sizes: &[usize]) -> Self {
        let mut start = 0usize;
        let view = |&piece: &usize| {
            let begin = (0..shape.len()).map(|at| if at == axis { start } else { 0 }).collect();
            start = start.saturating_add(piece);
            Slice::new(begin, (0..shape.len()).map(|at| if at == axis { piece } else { shape[at] }).collect())
        };
        Self::new(sizes.iter().map(view).collect())
    }
}

impl Infer for Splitter {
    fn movement(&self) -> Option<Movement> {
        Some(Movement::Part)
    }

    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        per_tensor(input)?;
        require!(!self.views.is_empty(), "it has no views");
        let result = |(position, view): (usize, &Slice)| {
            check_box(&view.begin, &view.size, input)?;
            operands.result(position, &view.size, input)
        };
        self.views.iter().enumerate().map(result).collect()
    }
}

descriptor! {
    /// Joins operands of one shape along a new axis.
    Stack {
        /// The new axis, among those of the result.
        1 => axis: i32;
    }
}

impl Infer for Stack {
    fn movement(&self) -> Option<Movement> {
        Some(Movement::Whole)
    }

    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let &first = operands.inputs.first().ok_or("it has no operands")?;
        for input in operands.inputs {
            same_type(first, input)?;
            require!(operands.all_equal(&input.dims(), &first.dims()), "operands differ in shape: {first} and {input}");
        }
        let mut dims = first.dims().to_vec();
        let position = axis(&super::operands::info(vec![1.into(); dims.len() + 1], first.data_type())?, self.axis)?;
        dims.insert(position, operands.inputs.len().into());
        operands.moved(dims, first)
    }
}
