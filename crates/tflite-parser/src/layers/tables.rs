//! Hash tables. One is filled once, from constants, so it is sorted as the model loads.

use ulna_core::layers::{Comparison, ComparisonOperation, Gather, Lookup, Select};
use ulna_core::{DataType, Tensor, TensorInfo};
use ulna_import::{Result, SortedTable};

use super::control::handle;
use crate::builder::Value;
use crate::operator::Op;
use crate::schema::Operator;

pub fn table(op: &mut Op<'_, '_>) -> Result<()> {
    let id = op.options(Operator::options_as_table_options)?.id();
    op.finish([Value::Handle(format!("hash table {id}").into())])
}

/// The names of the variables that hold a table's keys and its values.
fn variables(table: &str) -> [String; 2] {
    ["keys", "values"].map(|part| format!("{table} {part}"))
}

/// As in LiteRT, only the first import counts.
pub fn import(op: &mut Op<'_, '_>) -> Result<()> {
    let [keys_name, values_name] = variables(&handle(op)?);
    if op.builder.assigned_constant(&keys_name).is_some() {
        return Ok(());
    }
    let (keys, values) = (op.constant(1)?.clone(), op.constant(2)?.clone());
    // A key that is missing points past the others, and must find a value there.
    let spare = Tensor::zeros(TensorInfo::new([], values.data_type())?)?;
    let sorted = SortedTable::first_of_each(&keys, &values, op.builder.budget())?.with_default(&spare)?;
    for (name, tensor) in [(keys_name, sorted.keys), (values_name, sorted.values)] {
        let constant = op.builder.graph.constant(tensor);
        op.builder.assigned.insert(name, constant);
    }
    Ok(())
}

fn contents(op: &mut Op<'_, '_>) -> Result<[Tensor; 2]> {
    let name = handle(op)?;
    match variables(&name).map(|part| op.builder.assigned_constant(&part)) {
        [Some(keys), Some(values)] => Ok([keys, values]),
        _ => Err(unsupported!("{name} is not filled as the model loads")),
    }
}

pub fn find(op: &mut Op<'_, '_>) -> Result<()> {
    let ([keys, values], queries, default) = (contents(op)?, op.input(1)?, op.input(2)?);
    let count = keys.elements() as i64;
    let [keys, values] = [keys, values].map(|tensor| op.builder.graph.constant(tensor));
    let positions = op.add(Lookup::new(), &[keys, queries])?;
    let count = op.integer_constant(&[], DataType::I32, |_| count)?;
    let is_found = op.add(Comparison::new(ComparisonOperation::Less), &[positions, count])?;
    let (found, default) = (op.add(Gather::new(), &[values, positions])?, op.reshape_fixed(default, [])?);
    op.emit(Select::new(), &[is_found, found, default])
}

pub fn size(op: &mut Op<'_, '_>) -> Result<()> {
    let [keys, _] = contents(op)?;
    op.emit_numbers(&[1], &[keys.elements().into()])
}
