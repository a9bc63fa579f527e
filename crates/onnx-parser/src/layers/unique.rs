//! Unique, of elements or of the slices along an axis.

use ulna_core::DataType;
use ulna_core::layers::{ScatterNdFunction, TopK, Unique};
use ulna_import::Result;

use crate::operator::Op;
use crate::value::Value;

/// Its results are the distinct values, their first positions, each element's place among them, and their counts.
pub fn unique<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    let (x, is_sorted) = (op.input(0)?, op.flag("sorted", true)?);
    let Some(axis) = op.optional_integer("axis")? else { return of_list(x.flatten()?, is_sorted) };
    let axis = x.axis(axis)?;
    let rows = x.move_axis(axis, 0)?.merge_axes(1..x.rank())?;
    let mut results = of_list(row_keys(rows)?, is_sorted)?;
    results[0] = x.gather(axis, results[1])?;
    Ok(results)
}

/// The results of the layer.
fn distinct(list: Value<'_>) -> Result<Vec<Value<'_>>> {
    list.builder.add(Unique::new(), &[list], &[list.data_type(), DataType::I64, DataType::I32].map(Into::into))
}

/// The positions of a list's elements from the least to the greatest, and the place of each element in that order.
fn sort(list: Value<'_>) -> Result<[Value<'_>; 2]> {
    let (builder, [length]) = (list.builder, list.sizes()?);
    let order = builder.add(TopK::sized(length), &[list], &[])?[1].reverse(0)?;
    let (zeros, places) = (builder.zeros(dims![length], DataType::I64)?, builder.iota(length, DataType::I64)?);
    Ok([order, zeros.scatter(order.unsqueeze(1)?, places, ScatterNdFunction::Update)?])
}

fn of_list(list: Value<'_>, is_sorted: bool) -> Result<Vec<Value<'_>>> {
    let (builder, found) = (list.builder, distinct(list)?);
    let (count, length) = (found[2].number()?, list.size(0)?);
    let (mut values, mut places) = (found[0].slice(0, 0, &count)?, found[1]);
    if is_sorted {
        let [order, sorted_places] = sort(values)?;
        (values, places) = (values.gather(0, order)?, sorted_places.gather(0, places)?);
    }
    let zeros = builder.zeros(vec![count], DataType::I64)?;
    let (rows, positions) = (places.unsqueeze(1)?, builder.iota(&length, DataType::I64)?);
    let firsts = zeros.add(&length)?.scatter(rows, positions, ScatterNdFunction::Min)?;
    let ones = builder.number(1, DataType::I64)?.broadcast(vec![length])?;
    Ok(vec![values, firsts, places, zeros.scatter(rows, ones, ScatterNdFunction::Add)?])
}

/// A number for each row of a matrix, which compare as the rows do in lexicographic order.
///
/// Each step makes one column of two neighbours: their ranks among all elements become the digits of one number.
fn row_keys(mut rows: Value<'_>) -> Result<Value<'_>> {
    let (count, mut columns) = (rows.size(0)?, rows.builder.fixed(rows.size(1)?)?);
    if columns == 0 {
        return rows.builder.zeros(vec![count], DataType::I64);
    }
    while columns > 1 {
        let found = distinct(rows.flatten()?)?;
        let [_, sorted_places] = sort(found[0])?;
        let ranks = sorted_places.gather(0, found[1])?.reshape(rows.dims())?;
        let radix = count.clone() * columns;
        columns = columns.div_ceil(2);
        let pairs = ranks.fit(1, (2 * columns).into(), 0.0)?.split_axis(1, dims![columns, 2])?;
        rows = pairs.index(2, 0)?.mul(radix)?.add(pairs.index(2, 1)?)?;
    }
    rows.flatten()
}
