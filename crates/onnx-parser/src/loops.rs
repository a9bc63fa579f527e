//! Builds `While` layers: for Loop and Scan, and for the operators that are recurrences.

use std::collections::{BTreeSet, HashMap};
use std::marker::PhantomData;

use ulna_core::dynamic::{dimensions_mut, dimensions_of};
use ulna_core::layers::{DynamicUpdateSlice, While};
use ulna_core::{DataType, Dim, Graph, Size};
use ulna_import::Result;

use crate::builder::Builder;
use crate::value::{Value, concat};

/// Passes values from a graph into one that a layer of it holds.
pub struct Passage<'i, 'b> {
    pub inner: &'i Builder<'i>,
    /// The layer's operand for each input of the inner graph.
    pub operands: Vec<Value<'b>>,
    /// The inner dimension for each outer one.
    dimensions: HashMap<Size, Size>,
}

impl<'i, 'b> Passage<'i, 'b> {
    pub fn new(inner: &'i Builder<'i>) -> Self {
        Self { inner, operands: Vec::new(), dimensions: HashMap::new() }
    }

    /// A value that the inner graph only reads. It has its own copy of a constant, which can then be packed.
    pub fn share(&mut self, value: Value<'b>) -> Result<Value<'i>> {
        match value.constant() {
            Some(tensor) => self.inner.constant(tensor),
            None => self.pass(value, |_| false),
        }
    }

    /// Makes a value an operand. An axis that `changes` gets a dimension of its own.
    fn pass(&mut self, value: Value<'b>, changes: impl Fn(usize) -> bool) -> Result<Value<'i>> {
        self.inner.budget.values(1)?;
        let declare = |size| self.inner.with(|importer| importer.inner_dimension(&value.builder.graph(), size));
        let size = |(axis, &size): (usize, &Size)| match changes(axis) {
            true => declare(None),
            false if size.is_dynamic() => *self.dimensions.entry(size).or_insert_with(|| declare(Some(size))),
            false => size,
        };
        let info = value.info().with_dims(Vec::from_iter(value.shape().iter().enumerate().map(size)))?;
        self.operands.push(value);
        Ok(self.inner.input("", info))
    }

    /// What the outer graph calls an inner size, if it knows it.
    fn outer_size(&self, size: Size) -> Option<Size> {
        let passed = self.dimensions.iter().find(|&(_, &inner)| inner == size).map(|(&outer, _)| outer);
        if size.is_dynamic() { passed } else { Some(size) }
    }
}

pub struct Loop<'b> {
    /// The most rounds, as an `I64` scalar.
    pub count: Value<'b>,
    /// Whether it starts at all, as a scalar; `None` if it does.
    pub condition: Option<Value<'b>>,
    /// The first values of what each round gives to the next.
    pub carried: Vec<Value<'b>>,
    /// What each round reads.
    pub shared: Vec<Value<'b>>,
}

/// What the body of a loop is given.
pub struct Round<'i, 'b> {
    pub index: Value<'i>,
    pub carried: Vec<Value<'i>>,
    pub shared: Vec<Value<'i>>,
    /// Lets the body use what lives as long as the outer graph.
    outer: PhantomData<&'i &'b ()>,
}

/// What it gives.
pub struct Outcome<'i> {
    /// Whether another round may follow; `None` if it may.
    pub condition: Option<Value<'i>>,
    pub carried: Vec<Value<'i>>,
    /// These are stacked along a new first axis.
    pub scanned: Vec<Value<'i>>,
}

/// How a scanned value is found among the loop's results.
enum Collected {
    /// In a buffer of the final size, which is written in place.
    InPlace(usize),
    /// In a list that grows, and is followed by the value's shape. The outer graph knows some of its sizes.
    Growing(usize, Vec<Option<Size>>),
}

impl<'b> Loop<'b> {
    pub fn counted(
        count: Dim,
        carried: Vec<Value<'b>>,
        shared: Vec<Value<'b>>,
        builder: &'b Builder<'b>,
    ) -> Result<Self> {
        Ok(Self { count: builder.number(count, DataType::I64)?, condition: None, carried, shared })
    }

    /// Adds the loop, and gives the last carried values and then the scanned ones. The body is translated again when
    /// a size turns out to change from round to round.
    pub fn add(&self, body: impl for<'i> Fn(Round<'i, 'b>) -> Result<Outcome<'i>>) -> Result<Vec<Value<'b>>> {
        let (outer, mut changing) = (self.count.builder, BTreeSet::new());
        loop {
            let inner = outer.inner();
            let mut passage = Passage::new(&inner);
            let index = passage.pass(outer.number(0, DataType::I64)?, |_| false)?;
            let carry = |(at, &value)| passage.pass(value, |axis| changing.contains(&[at, axis]));
            let carried = self.carried.iter().enumerate().map(carry).collect::<Result<Vec<_>>>()?;
            let shared = self.shared.iter().map(|&value| passage.share(value)).collect::<Result<_>>()?;
            let outcome = body(Round { index, carried: carried.clone(), shared, outer: PhantomData })?;
            require!(outcome.carried.len() == carried.len(), "its body gives too few values");

            let known = changing.len();
            for (at, (before, after)) in carried.iter().zip(&outcome.carried).enumerate() {
                let [before, after] = [before, after].map(|value| value.shape());
                supported_if!(
                    before.rank() == after.rank(),
                    "a round changes the rank of value {at}, from {before} to {after}"
                );
                changing.extend((0..before.rank()).filter(|&axis| before[axis] != after[axis]).map(|axis| [at, axis]));
            }
            if changing.len() == known {
                return self.finish(passage, index, outcome);
            }
        }
    }

    fn finish<'i>(
        &self,
        mut passage: Passage<'i, 'b>,
        index: Value<'i>,
        outcome: Outcome<'i>,
    ) -> Result<Vec<Value<'b>>> {
        let (outer, inner) = (self.count.builder, passage.inner);
        let limit = passage.share(self.count)?;
        let mut next = [vec![index.add(1)?], outcome.carried].concat();
        next.extend(inner.graph().inputs()[next.len()..].iter().map(|input| inner.value(input.value)));
        let mut flag = None;
        if self.condition.is_some() || outcome.condition.is_some() {
            let first = self.condition.map_or_else(|| outer.number(1, DataType::Bool), Ok)?;
            let passed = passage.pass(first, |_| false)?;
            flag = Some(next.len());
            next.push(outcome.condition.unwrap_or(passed));
        }
        let collect = |value| self.collect(&mut passage, index, value, flag.is_none(), &mut next);
        let collected = outcome.scanned.into_iter().map(collect).collect::<Result<Vec<_>>>()?;
        next.iter().try_for_each(|&value| inner.output("", value))?;

        let limit = limit.constant().ok_or(limit.id);
        let body = inner.finish();
        let condition = condition_of(&body, limit, flag, outer)?;
        let results = outer.add(While::new(condition.into(), body.into()), &passage.operands, &[])?;
        let scanned = collected.into_iter().map(|collected| match collected {
            Collected::InPlace(at) => results[at].slice(0, 0, outer.at_least_zero(self.count.number()?)?),
            Collected::Growing(at, sizes) => {
                let size = |(axis, size): (usize, Option<Size>)| match size {
                    Some(size) => Ok(size.into()),
                    None => results[at + 1].index(0, axis)?.number(),
                };
                let dims = [results[0].number()].into_iter().chain(sizes.into_iter().enumerate().map(size));
                results[at].reshape(dims.collect::<Result<_>>()?)
            }
        });
        results[1..][..self.carried.len()].iter().copied().map(Ok).chain(scanned).collect()
    }

    /// Carries what a scanned value is collected in, and adds its next values to `next`.
    fn collect<'i>(
        &self,
        passage: &mut Passage<'i, 'b>,
        index: Value<'i>,
        value: Value<'i>,
        is_counted: bool,
        next: &mut Vec<Value<'i>>,
    ) -> Result<Collected> {
        let (outer, inner, at) = (self.count.builder, passage.inner, next.len());
        let sizes: Vec<_> = value.shape().iter().map(|&size| passage.outer_size(size)).collect();
        if is_counted && let Some(sizes) = sizes.iter().map(|size| size.map(Dim::from)).collect::<Option<Vec<_>>>() {
            let buffer = outer.zeros([vec![self.count.number()?.max(1)], sizes].concat(), value.data_type())?;
            let begin = index.unsqueeze(0)?.pad(0, [0.into(), value.rank().into()], 0.0)?;
            next.push(
                inner.layer(
                    DynamicUpdateSlice::new(),
                    &[passage.pass(buffer, |_| false)?, value.unsqueeze(0)?, begin],
                )?,
            );
            return Ok(Collected::InPlace(at));
        }
        let list = passage.pass(outer.zeros(dims![0], value.data_type())?, |_| true)?;
        passage.pass(outer.zeros(dims![value.rank()], DataType::I64)?, |_| false)?;
        next.extend([concat(&[list, value.flatten()?], 0)?, inner.list(&value.dims())?]);
        Ok(Collected::Growing(at, sizes))
    }
}

/// `index < limit`, and the input at `flag`. The limit is a constant or one of the body's inputs.
fn condition_of(
    body: &Graph,
    limit: Result<ulna_core::Tensor, ulna_core::ValueId>,
    flag: Option<usize>,
    outer: &Builder<'_>,
) -> Result<Graph> {
    let builder = outer.inner();
    builder.budget.values(body.inputs().len())?;
    builder.with(|importer| *dimensions_mut(&mut importer.graph) = dimensions_of(body).clone());
    let inputs: Vec<_> = body.inputs().iter().map(|input| builder.input("", body.info(input.value).clone())).collect();
    let limit = match limit {
        Ok(constant) => builder.constant(constant)?,
        Err(value) => inputs[body.inputs().iter().position(|input| input.value == value).expect("it was passed")],
    };
    let is_below = inputs[0].less(limit)?;
    builder.output("", flag.map_or(Ok(is_below), |flag| is_below.and(inputs[flag]))?)?;
    Ok(builder.finish())
}
