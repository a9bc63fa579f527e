//! Operators that combine the elements along axes.

use ulna_core::layers::{ArgMinMax, ArgMinMaxFunction, CumulativeSum, ReduceOperation, TopK, UnaryOperation};
use ulna_core::{DataType, Dim};
use ulna_import::Result;

use crate::loops::{Loop, Outcome};
use crate::operator::Op;
use crate::value::{Value, listed, without};

/// For each axis, 1 if it is reduced and else 0.
pub struct Axes(Vec<Dim>);

impl Axes {
    /// The reduced axes stay, with size 1.
    fn reduce<'b>(&self, mut x: Value<'b>, operation: ReduceOperation) -> Result<Value<'b>> {
        if let Some(flags) = self.0.iter().map(Dim::fixed).collect::<Option<Vec<_>>>() {
            return x.reduce(operation, (0..flags.len()).filter(|&axis| flags[axis] == 1), true);
        }
        // Each axis becomes two, one of which has size 1, and the first of them is reduced.
        for (axis, flag) in self.0.iter().enumerate() {
            let size = x.size(axis as i64)?;
            let parts = vec![flag.clone().select(&size, 1), flag.clone().select(1, size)];
            x = x.split_axis(axis, parts)?.reduce(operation, [axis], false)?;
        }
        Ok(x)
    }

    pub fn sum<'b>(&self, x: Value<'b>) -> Result<Value<'b>> {
        self.reduce(x, ReduceOperation::Sum)
    }
}

pub fn reduce<'b>(op: &Op<'b>, operation: ReduceOperation) -> Result<Value<'b>> {
    reduce_with(op, |x, axes| axes.reduce(x, operation))
}

pub fn reduce_with<'b>(op: &Op<'b>, formula: impl Fn(Value<'b>, &Axes) -> Result<Value<'b>>) -> Result<Value<'b>> {
    let x = op.input(0)?;
    let given = op.list("axes", 1, if op.node.operator == "ReduceSum" { 13 } else { 18 })?;
    let mut axes = given.map_or(Ok(Vec::new()), |axes| axes.axes(x.rank()))?;
    if !op.flag("noop_with_empty_axes", false)? && axes.is_empty() {
        axes = (0..x.rank()).map(Dim::from).collect();
    }
    let flags = Axes(listed(&axes, x.rank()).into_iter().map(|flag| op.builder.settled(flag)).collect::<Result<_>>()?);
    let result = formula(x, &flags)?;
    if op.flag("keepdims", true)? {
        return Ok(result);
    }
    let count = flags.0.iter().map(Dim::fixed).sum::<Option<i64>>().map_or(axes.len(), |count| count as usize);
    result.reshape(without(&x.dims(), &flags.0, x.rank().checked_sub(count).ok_or("it lists an axis twice")?))
}

/// Like [`Value::in_float`], but integers that an `F32` would round are computed in `F64`.
pub fn in_exact_float<'b>(x: Value<'b>, formula: impl FnOnce(Value<'b>) -> Result<Value<'b>>) -> Result<Value<'b>> {
    if matches!(x.data_type(), DataType::I32 | DataType::I64) {
        return formula(x.cast(DataType::F64)?)?.cast(x.data_type());
    }
    x.in_float(formula)
}

/// What is subtracted before `exp` to avoid overflow: the greatest number, unless that is not finite.
fn shift_for(greatest: Value<'_>) -> Result<Value<'_>> {
    greatest.keep_if(greatest.abs()?.less(f32::INFINITY)?, 0)
}

pub fn log_sum_exp<'b>(x: Value<'b>, axes: &Axes) -> Result<Value<'b>> {
    in_exact_float(x, |x| {
        let shift = shift_for(axes.reduce(x, ReduceOperation::Max)?)?;
        axes.sum(x.sub(shift)?.exp()?)?.log()?.add(shift)
    })
}

pub fn position<'b>(op: &Op<'b>, function: ArgMinMaxFunction) -> Result<Value<'b>> {
    let x = op.input(0)?;
    let axis = op.axis(x, 0)?;
    let layer = ArgMinMax::new(function).axis(axis as i32);
    let found = match op.flag("select_last_index", false)? {
        true => x.reverse(axis)?.apply_as(layer, DataType::I64)?.sub_from(x.size(axis as i64)? - 1)?,
        false => x.apply_as(layer, DataType::I64)?,
    };
    if op.flag("keepdims", true)? { found.unsqueeze(axis) } else { Ok(found) }
}

pub fn top_k<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    op.ignore(&["sorted"]);
    let x = op.input(0)?;
    let (axis, last, is_largest) = (op.axis(x, -1)?, x.axis(-1)?, op.flag("largest", true)?);
    let count = if op.since(10) { op.input(1)?.number()? } else { op.required("k")?.into() };
    let rows = if is_largest { x } else { reverse_order(x)? }.move_axis(axis, last)?;
    let encodings = [x.data_type().into(), DataType::I64.into()];
    let found = op.builder.add(TopK::sized(op.builder.size(count)?), &[rows], &encodings)?;
    let values = if is_largest { found[0] } else { reverse_order(found[0])? };
    Ok(vec![values.move_axis(last, axis)?, found[1].move_axis(last, axis)?])
}

/// Makes the least numbers the greatest. It is its own inverse.
fn reverse_order(x: Value<'_>) -> Result<Value<'_>> {
    if x.data_type().is_float() { x.neg() } else { super::elementwise::complement(x) }
}

/// The first operand as the elements before, along and after the axis that the second one gives.
fn around_given_axis<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let x = op.input(0)?;
    x.around(&op.input(1)?.scalar()?.axes(x.rank())?[0])
}

pub fn running_sum<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let layer = CumulativeSum::new(1).exclusive(op.flag("exclusive", false)?).reverse(op.flag("reverse", false)?);
    around_given_axis(op)?.apply(layer)?.reshape(op.input(0)?.dims())
}

pub fn running_product<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let is_reversed = op.flag("reverse", false)?;
    let mut x = around_given_axis(op)?;
    if is_reversed {
        x = x.reverse(1)?;
    }
    if op.flag("exclusive", false)? {
        x = x.pad(1, [1.into(), 0.into()], 1.0)?.slice(1, 0, x.size(1)?)?;
    }
    let mut products = accumulate(x, 1.0, |a, b| a.mul(b))?;
    if is_reversed {
        products = products.reverse(1)?;
    }
    products.reshape(op.input(0)?.dims())
}

pub fn running_log_sum_exp<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    fn add_exponentials<'i>(a: Value<'i>, b: Value<'i>) -> Result<Value<'i>> {
        // Two equal infinities have no difference.
        let gap = a.sub(b)?.abs()?.replace_if(a.equal(b)?, 0)?;
        a.max(b)?.add(gap.neg()?.exp()?.unary(UnaryOperation::Log1p)?)
    }
    let x = op.input(0)?;
    x.around(&op.axis(x, 0)?.into())?
        .in_float(|x| accumulate(x, f32::NEG_INFINITY, add_exponentials))?
        .reshape(x.dims())
}

/// The running results along the middle one of three axes.
fn accumulate(
    x: Value<'_>,
    first: f32,
    combine: for<'i> fn(Value<'i>, Value<'i>) -> Result<Value<'i>>,
) -> Result<Value<'_>> {
    let first = x.builder.scalar(first, x.data_type())?.broadcast(vec![x.size(0)?, x.size(2)?])?;
    let results = Loop::counted(x.size(1)?, vec![first], vec![x], x.builder)?.add(|round| {
        let next = combine(round.carried[0], round.shared[0].gather(1, round.index)?)?;
        Ok(Outcome { condition: None, carried: vec![next], scanned: vec![next] })
    })?;
    results[1].transpose([1, 0, 2])
}
