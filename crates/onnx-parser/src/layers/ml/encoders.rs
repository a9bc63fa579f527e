//! The operators that look up labels and categories, or read or make maps.

use ulna_core::layers::{ItemShapes, Lookup, UnzipMap, ZipMap};
use ulna_core::{DataType, Tensor, TensorInfo};
use ulna_import::{Result, SortedTable};

use super::attributes::tensor;
use crate::item::{Container, Item};
use crate::operator::{Op, missing};
use crate::types::Type;
use crate::value::{Value, concat};

fn integers(op: &Op<'_>, name: &str) -> Result<Option<Tensor>> {
    Ok(op.integers(name)?.map(|list| Tensor::from_values([list.len()], list)).transpose()?)
}

fn floats(op: &Op<'_>, name: &str) -> Result<Option<Tensor>> {
    Ok(op.floats(name)?.map(|list| Tensor::from_values([list.len()], list)).transpose()?)
}

/// Exporters write the lists that they do not use as empty ones.
fn first_filled<const COUNT: usize>(lists: [Option<Tensor>; COUNT], name: &str) -> Result<Tensor> {
    let given = Vec::from_iter(lists.into_iter().flatten());
    let filled = given.iter().find(|list| list.elements() > 0);
    Ok(filled.or(given.first()).cloned().ok_or_else(|| missing(name))?)
}

/// What a key that is not listed stands for.
fn default_value(op: &Op<'_>, data_type: DataType) -> Result<Tensor> {
    let (text, integer, float) =
        (op.string("default_string")?, op.integer("default_int64", -1)?, op.float("default_float", -0.0)?);
    if let Some(given) = tensor(op, "default_tensor")? {
        return Ok(given);
    }
    if data_type == DataType::String {
        return Ok(text.map_or_else(|| Tensor::from_strings([], ["_Unused"]), Ok)?);
    }
    let mut number = Tensor::zeros(TensorInfo::new([], data_type)?)?;
    if data_type.is_float() {
        number.set_f32(&[float])?
    } else {
        number.set_i64(&[integer])?
    }
    Ok(number)
}

fn look_up<'b>(queries: Value<'b>, table: SortedTable, default: Tensor) -> Result<Value<'b>> {
    let builder = queries.builder;
    let table = table.with_default(&default)?;
    builder.constant(table.values)?.gather(0, builder.layer(Lookup::new(), &[builder.constant(table.keys)?, queries])?)
}

fn counting(count: usize) -> Result<Tensor> {
    Ok(Tensor::from_values([count], &Vec::from_iter(0..count as i64))?)
}

pub fn encode_labels<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    if let Some(classes) = op.strings("classes_strings")? {
        let numbers = counting(classes.elements())?;
        return map_categories(op, classes, numbers);
    }
    let [keys, values] = ["keys", "values"].map(|role| {
        let name = |kind: &str| format!("{role}_{kind}");
        let lists = [
            op.strings(&name("strings"))?,
            integers(op, &name("int64s"))?,
            floats(op, &name("floats"))?,
            tensor(op, &name("tensor"))?,
        ];
        first_filled(lists, &name("tensor"))
    });
    let table = SortedTable::first_of_each(&keys?, &values?, op.builder.budget)?;
    let default = default_value(op, table.values.data_type())?;
    look_up(op.input(0)?, table, default)
}

pub fn categories<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let (strings, numbers) = (op.strings("cats_strings")?, integers(op, "cats_int64s")?);
    map_categories(op, strings.ok_or_else(|| missing("cats_strings"))?, numbers.ok_or_else(|| missing("cats_int64s"))?)
}

/// From strings to integers, or the other way round.
fn map_categories<'b>(op: &Op<'b>, strings: Tensor, numbers: Tensor) -> Result<Value<'b>> {
    let x = op.input(0)?;
    let (keys, values) = if x.data_type() == DataType::String { (strings, numbers) } else { (numbers, strings) };
    look_up(x, SortedTable::last_of_each(&keys, &values, op.builder.budget)?, default_value(op, values.data_type())?)
}

pub fn one_hot<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let categories = first_filled([op.strings("cats_strings")?, integers(op, "cats_int64s")?], "cats_int64s")?;
    let (x, count) = (op.input(0)?, categories.elements());
    let queries = match x.data_type() {
        DataType::String => x,
        // NaN, a missing value, is no category.
        other if other.is_float() => x.cast(DataType::I64)?.keep_if(x.equal(x)?, i64::MIN)?,
        _ => x.cast(DataType::I64)?,
    };
    let table = SortedTable::last_of_each(&categories, &counting(count)?, op.builder.budget)?;
    let mut positions = look_up(queries, table, Tensor::from_values([], &[count as i64])?)?;
    let columns = op.builder.iota(count, DataType::I64)?;
    if !op.flag("zeros", true)? {
        // An unknown category must fail the run, as an index out of range does.
        positions = columns.gather(0, positions)?;
    }
    positions.unsqueeze(x.rank())?.equal(columns)?.to_f32()
}

pub fn zip_map<'b>(op: &Op<'b>) -> Result<Item<'b>> {
    let labels =
        first_filled([op.strings("classlabels_strings")?, integers(op, "classlabels_int64s")?], "classlabels_int64s")?;
    let (x, count) = (op.input(0)?, labels.elements());
    let mut rows = if x.rank() == 1 { x.unsqueeze(0)? } else { x };
    let kind = Type::Sequence(Type::Map(labels.data_type(), x.data_type()).into());
    // ONNX Runtime's maps are in the order of their keys.
    let sorted = SortedTable::last_of_each(&labels, &counting(count)?, op.builder.budget)?;
    if sorted.keys != labels {
        rows = rows.split_axis(1, dims![count])?.gather(1, op.builder.constant(sorted.values)?)?;
    }
    Ok(Item::unpacked(op.builder.layer(ZipMap::new(), &[op.builder.constant(sorted.keys)?, rows])?, &kind))
}

/// The keys of the operand in ascending order, and their values.
fn entries<'b>(op: &Op<'b>) -> Result<[Value<'b>; 2]> {
    let &Item::Container(Container { value: map, kind: Type::Map(keys, values) }) = op.item(0)? else {
        return Err("its operand is no map".into());
    };
    let count = op.builder.size(map.apply(ItemShapes::new(1))?.number()?)?;
    let results = op.builder.add(UnzipMap::sized(count), &[map], &[keys.into(), values.into()])?;
    Ok([results[0], results[1]])
}

/// A row of the values for some keys, with `default` for those that are missing.
fn row_of<'b>([keys, values]: [Value<'b>; 2], wanted: Value<'b>, default: Value<'b>) -> Result<Value<'b>> {
    let positions = keys.builder.layer(Lookup::new(), &[keys, wanted])?;
    concat(&[values, default.unsqueeze(0)?], 0)?.gather(0, positions)?.unsqueeze(0)
}

pub fn vectorize<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let vocabulary =
        first_filled([op.strings("string_vocabulary")?, integers(op, "int64_vocabulary")?], "string_vocabulary")?;
    let [keys, values] = entries(op)?;
    let zero = op.builder.zeros(Vec::new(), values.data_type())?;
    row_of([keys, values], op.builder.constant(vocabulary)?, zero)
}

pub fn cast_map<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let to = op.choice(
        "cast_to",
        &[("TO_FLOAT", DataType::F32), ("TO_STRING", DataType::String), ("TO_INT64", DataType::I64)],
    )?;
    let (is_sparse, length) =
        (op.choice("map_form", &[("DENSE", false), ("SPARSE", true)])?, op.integer("max_map", 1)?);
    let [keys, values] = entries(op)?;
    if !is_sparse {
        return values.cast(to)?.unsqueeze(0);
    }
    let zero = match to {
        DataType::String => op.builder.constant(Tensor::from_strings([], ["0.f"])?)?,
        _ => op.builder.scalar(0.0, to)?,
    };
    row_of([keys, values.cast(to)?], op.builder.iota(crate::tensors::size(length)?, DataType::I64)?, zero)
}
