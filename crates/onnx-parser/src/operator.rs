//! The one checked view of a node, against which every translation is written. It notes what is read, so that an
//! attribute or an operand which a translation does not know is an error.

use std::cell::Cell;

use bytes::Bytes;
use ulna_core::{DataType, Dim, Tensor};
use ulna_import::Result;

use crate::builder::Builder;
use crate::item::Item;
use crate::model::text;
use crate::schema::attribute::Kind;
use crate::schema::{Attribute, Graph, Node};
use crate::scope::Context;
use crate::tensors;
use crate::value::Value;

pub struct Op<'b> {
    pub builder: &'b Builder<'b>,
    pub context: Context<'b>,
    pub node: &'b Node,
    /// The values around it that its subgraphs read.
    pub captured: Vec<(Bytes, Item<'b>)>,
    attributes: Vec<(&'b str, &'b Attribute, Cell<bool>)>,
    inputs: Vec<(Option<Item<'b>>, Cell<bool>)>,
}

impl<'b> Op<'b> {
    pub fn new(
        builder: &'b Builder<'b>,
        context: Context<'b>,
        node: &'b Node,
        attributes: Vec<(&'b str, &'b Attribute)>,
        inputs: Vec<Option<Item<'b>>>,
        captured: Vec<(Bytes, Item<'b>)>,
    ) -> Self {
        let attributes = attributes.into_iter().map(|(name, attribute)| (name, attribute, Cell::new(false))).collect();
        let inputs = inputs.into_iter().map(|item| (item, Cell::new(false))).collect();
        Self { builder, context, node, captured, attributes, inputs }
    }

    pub fn check_all_read(&self) -> Result<()> {
        if let Some((name, ..)) = self.attributes.iter().find(|(.., is_read)| !is_read.get()) {
            return Err(unsupported!("attribute {name:?} is unknown, or is not supported in this form"));
        }
        match self.inputs.iter().position(|(item, is_read)| item.is_some() && !is_read.get()) {
            Some(position) => Err(unsupported!("its operand {position} is not supported")),
            None => Ok(()),
        }
    }

    /// Whether the standard domain's opset is at least this one.
    pub fn since(&self, version: i64) -> bool {
        self.context.version.is_none_or(|own| own >= version)
    }

    /// Whether anything reads a result.
    pub fn wants(&self, position: usize) -> bool {
        self.node.outputs.get(position).is_some_and(|name| !name.is_empty())
    }
}

/// Operands, by their position.
impl<'b> Op<'b> {
    /// Whether an operand is given. That does not count as reading it.
    pub fn has(&self, position: usize) -> bool {
        self.inputs.get(position).is_some_and(|(item, _)| item.is_some())
    }

    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub fn optional_item(&self, position: usize) -> Option<&Item<'b>> {
        let (item, is_read) = self.inputs.get(position)?;
        is_read.set(true);
        item.as_ref()
    }

    pub fn item(&self, position: usize) -> Result<&Item<'b>> {
        Ok(self.optional_item(position).ok_or_else(|| format!("operand {position} is missing"))?)
    }

    pub fn input(&self, position: usize) -> Result<Value<'b>> {
        self.item(position)?.tensor()
    }

    /// The first operands, all of which must be there.
    pub fn inputs<const COUNT: usize>(&self) -> Result<[Value<'b>; COUNT]> {
        let values = (0..COUNT).map(|position| self.input(position)).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|position| values[position]))
    }

    pub fn optional(&self, position: usize) -> Result<Option<Value<'b>>> {
        self.optional_item(position).map(Item::tensor).transpose()
    }

    /// An optional operand that counts as absent if it is empty, as exporters write it so.
    pub fn non_empty(&self, position: usize) -> Result<Option<Value<'b>>> {
        Ok(self.optional(position)?.filter(|value| !value.shape().has_empty_axis()))
    }

    /// All operands from a position on.
    pub fn inputs_from(&self, first: usize) -> Result<Vec<Value<'b>>> {
        (first..self.inputs.len()).map(|position| self.input(position)).collect()
    }

    /// Integers that are an attribute in the opsets before `version`, and an operand from then on.
    pub fn list(&self, name: &str, position: usize, version: i64) -> Result<Option<Value<'b>>> {
        if self.since(version) {
            return self.optional(position);
        }
        let numbers = self.integers(name)?.map(|list| Vec::from_iter(list.iter().map(|&number| Dim::from(number))));
        numbers.map(|numbers| self.builder.list(&numbers)).transpose()
    }
}

/// Attributes, by their name.
impl<'b> Op<'b> {
    pub fn attribute(&self, name: &str, kind: Kind) -> Result<Option<&'b Attribute>> {
        let Some((_, attribute, is_read)) = self.attributes.iter().find(|(own, ..)| *own == name) else {
            return Ok(None);
        };
        is_read.set(true);
        require!(
            attribute.kind() == kind,
            "attribute {name:?} must be of the kind {}",
            kind.as_str_name().to_lowercase()
        );
        Ok(Some(attribute))
    }

    /// Accepts attributes that cannot change a result.
    pub fn ignore(&self, names: &[&str]) {
        for (name, _, is_read) in &self.attributes {
            if names.contains(name) {
                is_read.set(true);
            }
        }
    }

    pub fn optional_integer(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.attribute(name, Kind::Integer)?.map(|attribute| attribute.integer))
    }

    pub fn integer(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_integer(name)?.unwrap_or(default))
    }

    pub fn required(&self, name: &str) -> Result<i64> {
        Ok(self.optional_integer(name)?.ok_or_else(|| missing(name))?)
    }

    /// A positive number, which must be given unless it has a default.
    pub fn count(&self, name: &str, default: Option<i64>) -> Result<usize> {
        let number = self.optional_integer(name)?.or(default).ok_or_else(|| missing(name))?;
        require!((1..=i32::MAX.into()).contains(&number), "attribute {name:?} cannot be {number}");
        Ok(number as usize)
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.integer(name, default.into())? != 0)
    }

    /// Refuses a model in which some flags are set.
    pub fn require_unset(&self, names: &[&str]) -> Result<()> {
        for name in names {
            supported_if!(!self.flag(name, false)?, "attribute {name:?} is supported only as 0");
        }
        Ok(())
    }

    /// The axis of a value that the attribute `axis` names.
    pub fn axis(&self, value: Value<'_>, default: i64) -> Result<usize> {
        value.axis(self.integer("axis", default)?)
    }

    pub fn optional_float(&self, name: &str) -> Result<Option<f32>> {
        Ok(self.attribute(name, Kind::Float)?.map(|attribute| attribute.float))
    }

    pub fn float(&self, name: &str, default: f32) -> Result<f32> {
        Ok(self.optional_float(name)?.unwrap_or(default))
    }

    pub fn integers(&self, name: &str) -> Result<Option<&'b [i64]>> {
        Ok(self.attribute(name, Kind::Integers)?.map(|attribute| &*attribute.integers))
    }

    /// A list of so many sizes. An empty one is absent.
    pub fn sizes(&self, name: &str, count: usize) -> Result<Option<Vec<usize>>> {
        let Some(list) = self.integers(name)?.filter(|list| !list.is_empty()) else { return Ok(None) };
        require!(list.len() == count, "attribute {name:?} must have {count} numbers, but has {}", list.len());
        let sizes = list.iter().map(|&number| tensors::size(number)).collect::<Result<_>>();
        sizes.map(Some).map_err(|reason| reason.within(format_args!("attribute {name:?}")))
    }

    pub fn floats(&self, name: &str) -> Result<Option<&'b [f32]>> {
        Ok(self.attribute(name, Kind::Floats)?.map(|attribute| &*attribute.floats))
    }

    pub fn text(&self, name: &str) -> Result<Option<String>> {
        let found = self.attribute(name, Kind::Text)?;
        self.builder.budget.text(found.map_or(0, |attribute| attribute.text.len()))?;
        Ok(found.map(|attribute| text(&attribute.text).into()))
    }

    /// A list of strings, as a vector.
    pub fn strings(&self, name: &str) -> Result<Option<Tensor>> {
        let found = self.attribute(name, Kind::Texts)?;
        found
            .map(|attribute| tensors::strings(&[attribute.texts.len()], &attribute.texts, self.builder.budget))
            .transpose()
    }

    /// One string, as a scalar.
    pub fn string(&self, name: &str) -> Result<Option<Tensor>> {
        let found = self.attribute(name, Kind::Text)?;
        found
            .map(|attribute| tensors::strings(&[], std::slice::from_ref(&attribute.text), self.builder.budget))
            .transpose()
    }

    /// What one of some words stands for. The first is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let Some(word) = self.text(name)? else { return Ok(choices[0].1) };
        let found = choices.iter().find(|(known, _)| *known == word).map(|&(_, choice)| choice);
        let words = || Vec::from_iter(choices.iter().map(|(word, _)| word));
        Ok(found.ok_or_else(|| format!("attribute {name:?} is {word:?}, but must be one of {:?}", words()))?)
    }

    /// The type that an attribute names, unless it is absent or zero.
    pub fn data_type(&self, name: &str) -> Result<Option<DataType>> {
        let number = self.optional_integer(name)?.filter(|&number| number != 0);
        number.map(|number| tensors::data_type(tensors::element(number)?)).transpose()
    }

    pub fn tensor(&self, name: &str) -> Result<Option<Item<'b>>> {
        let Some(stored) = self.attribute(name, Kind::Tensor)?.and_then(|attribute| attribute.tensor.as_deref()) else {
            return Ok(None);
        };
        Item::of(tensors::read(stored, self.context.model, self.builder.budget)?, self.builder).map(Some)
    }

    pub fn graph(&self, name: &str) -> Result<&'b Graph> {
        let graph = self.attribute(name, Kind::Graph)?.and_then(|attribute| attribute.graph.as_deref());
        Ok(graph.ok_or_else(|| missing(name))?)
    }
}

pub fn missing(name: &str) -> String {
    format!("attribute {name:?} is missing")
}
