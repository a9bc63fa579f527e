use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::ops::Add;

use ulna_core::layers::{ArgMinMax, ArgMinMaxFunction, Clamp, CumulativeSum, Reduce, ReduceOperation, TopK};
use ulna_core::semantics::fixed_point::{Multiplier, Word32};
use ulna_core::{Shape, Tensor, TensorInfo};

use super::conversion::with_input_quantization;
use crate::Result;
use crate::positions::{take, transposed};
use crate::values::{
    axis, centered, from_centered, from_doubles, from_integers, is_float_or_quantized, map_lanes, scale,
};

/// Gives `combine` the values that belong to each element of a reduction's result.
fn map_groups<T: Copy, R>(values: Vec<T>, shape: Shape, reduced: &[bool], combine: impl Fn(&[T]) -> R) -> Vec<R> {
    let (inner, outer): (Vec<_>, Vec<_>) = (0..shape.rank()).partition(|&axis| reduced[axis]);
    let [count, size] = [&outer, &inner].map(|axes| axes.iter().map(|&axis| shape[axis]).product::<usize>());
    let grouped: Vec<_> = transposed(&shape, &[outer, inner].concat()).into_iter().map(|at| values[at]).collect();
    (0..count).map(|group| combine(&grouped[group * size..][..size])).collect()
}

pub fn reduce(layer: &Reduce, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    use ReduceOperation::*;
    let (shape, operation) = (input.shape(), layer.operation);
    let reduced = layer.reduced(shape);
    if output.data_type().is_float() {
        let combine = |group: &[f64]| {
            let values = group.iter().copied();
            match operation {
                Max => values.fold(f64::NEG_INFINITY, f64::max),
                Min => values.fold(f64::INFINITY, f64::min),
                Prod => values.product(),
                Mean => values.sum::<f64>() / group.len() as f64,
                _ => values.sum(),
            }
        };
        return from_doubles(output, map_groups(input.to_f64(), shape, &reduced, combine));
    }
    if output.is_quantized() && matches!(operation, Sum | Mean | Prod) {
        let [from, to] = [input.info(), output].map(scale);
        let combine = |group: &[i64]| match operation {
            _ if group.is_empty() => (f64::from(operation == Prod) / to).round() as i64,
            Sum => Multiplier::new(from / to).apply_unbounded(group.iter().sum()),
            Mean => divided(Multiplier::new(from / to), group.len()).apply_unbounded(group.iter().sum()),
            // Each factor takes an equal share of the result's scale, which keeps the running product in range.
            _ => {
                let share = Multiplier::new(from / to.powf(1.0 / group.len() as f64));
                share.apply_wide(
                    group[1..].iter().fold(group[0], |product, x| Word32::saturate(share.apply_wide(product * x))),
                )
            }
        };
        return from_centered(output, Clamp::NONE, map_groups(centered(input), shape, &reduced, combine));
    }
    let (least, greatest) = output.data_type().limits();
    let combine = |group: &[i64]| {
        let values = group.iter().copied();
        match operation {
            Max | Any => values.fold(least, i64::max),
            Min | All => values.fold(greatest, i64::min),
            Prod => values.fold(1, i64::wrapping_mul),
            Mean => values.fold(0, i64::wrapping_add) / group.len().max(1) as i64,
            _ => values.fold(0, i64::wrapping_add),
        }
    };
    with_input_quantization(input, output, |output| {
        from_integers(output, map_groups(input.to_i64(), shape, &reduced, combine))
    })
}

/// A multiplier over a count, with the fraction truncated.
fn divided(multiplier: Multiplier, count: usize) -> Multiplier {
    let shift = (count.ilog2() as i32).min(31 + multiplier.exponent);
    Multiplier { fraction: (multiplier.fraction << shift) / count as i64, exponent: multiplier.exponent - shift }
}

pub fn arg_min_max(layer: &ArgMinMax, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    fn first<T: PartialOrd>(group: &[T], wanted: Ordering) -> i64 {
        // A NaN is never the minimum or the maximum.
        let numbers = (0..group.len()).filter(|&at| group[at].partial_cmp(&group[at]).is_some());
        let best =
            numbers.reduce(|best, at| if group[at].partial_cmp(&group[best]) == Some(wanted) { at } else { best });
        best.unwrap_or(0) as i64
    }
    let shape = input.shape();
    let reduced: Vec<_> = (0..shape.rank()).map(|at| at == axis(shape, layer.axis)).collect();
    let wanted = if layer.function == ArgMinMaxFunction::Max { Ordering::Greater } else { Ordering::Less };
    let positions = match input.data_type().is_float() {
        true => map_groups(input.to_f64(), shape, &reduced, |group| first(group, wanted)),
        false => map_groups(input.to_i64(), shape, &reduced, |group| first(group, wanted)),
    };
    from_integers(output, positions)
}

pub fn cumulative_sum(layer: &CumulativeSum, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    if is_float_or_quantized(output) {
        from_doubles(output, accumulate(layer, input.to_f64(), input.shape(), f64::add))
    } else {
        from_integers(output, accumulate(layer, input.to_i64(), input.shape(), i64::wrapping_add))
    }
}

fn accumulate<T: Copy + Default>(layer: &CumulativeSum, values: Vec<T>, shape: Shape, add: fn(T, T) -> T) -> Vec<T> {
    map_lanes(values, shape, axis(shape, layer.axis), |lane| {
        let mut sum = T::default();
        let visit = |value: &mut T| {
            let before = sum;
            sum = add(sum, *value);
            *value = if layer.exclusive { before } else { sum };
        };
        if layer.reverse { lane.iter_mut().rev().for_each(visit) } else { lane.iter_mut().for_each(visit) }
    })
}

/// An integer that sorts as [`f64::total_cmp`] does, but with -0 equal to 0.
fn in_order(real: f64) -> i64 {
    real.abs().to_bits() as i64 * if real.is_sign_negative() { -1 } else { 1 }
}

pub fn top_k(layer: &TopK, input: &Tensor, outputs: &[&TensorInfo]) -> Result<Vec<Tensor>> {
    let keys = match input.data_type().is_float() {
        true => input.to_f64().into_iter().map(in_order).collect(),
        false => input.to_i64(),
    };
    let size = input.shape()[input.shape().rank() - 1].max(1);
    let mut positions = Vec::with_capacity(outputs[0].elements());
    for (row, keys) in keys.chunks(size).enumerate() {
        let mut candidates = keys.iter().map(Reverse).zip(row * size..);
        let mut best: BinaryHeap<_> = candidates.by_ref().take(layer.k.get()).collect();
        for candidate in candidates {
            if let Some(mut worst) = best.peek_mut().filter(|worst| candidate < **worst) {
                *worst = candidate;
            }
        }
        positions.extend(best.into_sorted_vec().into_iter().map(|(_, at)| at));
    }
    Ok(vec![
        take(input, &positions, outputs[0])?,
        from_integers(outputs[1], positions.iter().map(|at| (at % size) as i64))?,
    ])
}
