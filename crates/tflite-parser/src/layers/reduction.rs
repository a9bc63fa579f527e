use ulna_core::layers::{ArgMinMax, ArgMinMaxFunction, CumulativeSum, Reduce, ReduceOperation};
use ulna_import::Result;

use crate::operator::Op;

pub fn reduce(op: &mut Op<'_, '_>, operation: ReduceOperation) -> Result<()> {
    let keep_dims = op.table.options_as_reduce_options().is_some_and(|options| options.keep_dims());
    // LiteRT takes any axes for a scalar.
    let axes = if op.shape(0)?.is_empty() { Vec::new() } else { op.axes(1)? };
    op.emit_first(Reduce::new(operation).axes(Some(axes)).keep_dims(keep_dims), 1)
}

pub fn arg_min_max(op: &mut Op<'_, '_>, function: ArgMinMaxFunction) -> Result<()> {
    let layer = ArgMinMax::new(function).axis(op.axis(1)?);
    op.emit_first(layer, 1)
}

pub fn cumulative_sum(op: &mut Op<'_, '_>) -> Result<()> {
    let [exclusive, reverse] =
        op.table.options_as_cumsum_options().map_or([false; 2], |options| [options.exclusive(), options.reverse()]);
    let layer = CumulativeSum::new(op.axis(1)?).exclusive(exclusive).reverse(reverse);
    op.emit_first(layer, 1)
}
