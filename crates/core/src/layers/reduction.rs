use super::operands::{axis, info, numbers, of_type};
use super::{Infer, Inferred, Operands};
use crate::dynamic::may_fit;
use crate::{DataType, Dims, Size};

choice! {
    /// What a [`Reduce`] makes of many elements.
    ReduceOperation {
        /// Their sum.
        1 => Sum,
        /// The greatest.
        2 => Max,
        /// Their mean.
        3 => Mean,
        /// The least.
        4 => Min,
        /// Their product.
        5 => Prod,
        /// Whether any bool is true.
        6 => Any,
        /// Whether all bools are true.
        7 => All,
    }
}

descriptor! {
    /// Combines the elements along some axes.
    Reduce {
        /// What is made of them.
        1 => operation: ReduceOperation;
        /// The axes, in any order and perhaps repeated. `None` is all of them.
        2 => axes: Option<Vec<i32>> = None,
        /// Whether those axes stay, with size 1.
        3 => keep_dims: bool = false,
    }
}

impl Reduce {
    /// Whether each axis of an input is reduced.
    pub fn reduced(&self, shape: impl Into<Dims>) -> Vec<bool> {
        let shape = shape.into();
        let listed = |position, axes: &Vec<i32>| axes.iter().any(|&axis| shape.axis(axis) == Some(position));
        (0..shape.rank()).map(|position| self.axes.as_ref().is_none_or(|axes| listed(position, axes))).collect()
    }
}

impl Infer for Reduce {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        self.axes.iter().flatten().try_for_each(|&listed| axis(input, listed).map(drop))?;
        let shape = input.dims();
        let size =
            |(&dim, reduced): (&Size, bool)| if reduced { self.keep_dims.then_some(1.into()) } else { Some(dim) };
        let dims: Vec<_> = shape.iter().zip(self.reduced(shape)).filter_map(size).collect();
        if matches!(self.operation, ReduceOperation::Any | ReduceOperation::All) {
            of_type("input", input, DataType::Bool)?;
        }
        if input.data_type() == DataType::Bool && self.operation != ReduceOperation::Mean {
            return operands.moved(dims, input);
        }
        operands.computed(dims, input)
    }
}

choice! {
    /// Whether an [`ArgMinMax`] looks for the minimum or the maximum.
    ArgMinMaxFunction {
        /// The least.
        1 => Min,
        /// The greatest.
        2 => Max,
    }
}

descriptor! {
    /// The first position of the minimum or the maximum along an axis, as `I32` unless `I64` is asked for.
    ArgMinMax {
        /// Which of the two.
        1 => function: ArgMinMaxFunction;
        /// The axis, which the result lacks.
        2 => axis: i32 = -1,
    }
}

impl Infer for ArgMinMax {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        if input.data_type() != DataType::Bool {
            numbers(input)?;
        }
        let mut dims = input.dims().to_vec();
        require!(dims.remove(axis(input, self.axis)?) != 0, "axis {} of {input} is empty", self.axis);
        operands.positions(dims)
    }
}

descriptor! {
    /// Running sums along an axis.
    CumulativeSum {
        /// The axis.
        1 => axis: i32;
        /// Whether each sum leaves out the element at its own position.
        2 => exclusive: bool = false,
        /// Whether the sums run from the end.
        3 => reverse: bool = false,
    }
}

impl Infer for CumulativeSum {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        axis(input, self.axis)?;
        operands.computed(input.dims(), input)
    }
}

descriptor! {
    /// The greatest values along the last axis, in falling order, and their positions. Equal values keep their order.
    TopK {
        /// How many.
        1 => k: Size as usize;
    }
}

impl Infer for TopK {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        numbers(input)?;
        let mut dims = input.dims().to_vec();
        require!(
            dims.pop().is_some_and(|last| may_fit(self.k, last)),
            "the last axis of {input} is shorter than {}",
            self.k
        );
        dims.push(self.k);
        let asked = operands.encodings.get(1).map(|encoding| encoding.data_type);
        let positions = asked.filter(|data_type| data_type.is_integer()).unwrap_or(DataType::I32);
        Ok(vec![operands.result(0, &dims, input)?, info(&dims, positions)?])
    }
}
