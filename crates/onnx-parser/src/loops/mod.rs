//! Builds `While` layers: for Loop and Scan, and for the operators that are recurrences.

mod chunks;
mod ranks;

use std::marker::PhantomData;

use ulna_core::dynamic::{dimensions_mut, dimensions_of};
use ulna_core::layers::{DynamicUpdateSlice, While};
use ulna_core::{DataType, Dim, Graph, Layer, Size, Tensor, TensorInfo};
use ulna_import::{Arguments, ChangingAxes, DerivedConstant, Result};

use crate::builder::Builder;
use crate::value::{Value, concat};

/// Running in [chunks] takes several translations of a body, which would multiply with each level of nesting. So a
/// loop with deeper ones than this inside appends its scanned values in each round.
const MOST_LOOPS_WITHIN_CHUNKS: usize = 2;

/// A branch or a loop body in the making, with the outer values that are passed to it.
pub struct Subgraph<'i, 'b> {
    pub inner: &'i Builder<'i>,
    /// The layer's operand for each input of the inner graph.
    pub operands: Vec<Value<'b>>,
    pub arguments: Arguments,
}

impl<'i, 'b> Subgraph<'i, 'b> {
    pub fn new(inner: &'i Builder<'i>) -> Self {
        Self { inner, operands: Vec::new(), arguments: Arguments::default() }
    }

    /// Passes a value that the inner graph only reads. A constant is copied instead.
    pub fn share(&mut self, value: Value<'b>) -> Result<Value<'i>> {
        if let Some(constant) = DerivedConstant::of(&value.builder.graph(), value.id) {
            return Ok(self.inner.value(self.inner.with(|inner| constant.copy_to(inner))?));
        }
        let input = self.pass(value)?;
        if value.is_foldable() {
            self.inner.mark_foldable(input);
        }
        Ok(input)
    }

    /// Makes a value an operand that keeps its shape.
    fn pass(&mut self, value: Value<'b>) -> Result<Value<'i>> {
        self.carry(value, &ChangingAxes::default())
    }

    /// Makes a value an operand whose shape may change.
    fn carry(&mut self, value: Value<'b>, changing: &ChangingAxes) -> Result<Value<'i>> {
        let outer = value.builder.graph();
        let input = self.inner.with(|inner| self.arguments.add_input(&outer, outer.info(value.id), inner, changing))?;
        self.operands.push(value);
        Ok(self.inner.value(input))
    }
}

#[derive(Clone)]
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

/// Adds the layers of one round.
type Body<'a, 'b> = &'a dyn for<'i> Fn(Round<'i, 'b>) -> Result<Outcome<'i>>;

/// Whether the carried value at a position may start with other leading axes of size 1.
type MayReshape<'a> = &'a dyn Fn(usize) -> Result<bool>;

/// Whether a loop's buffers for scanned values may be made for all rounds that its count allows.
#[derive(Clone, Copy, PartialEq)]
enum Count {
    /// Only if it has no condition. With one, the count is often a huge number.
    MayBeHuge,
    /// It is a [chunk](chunks) of another loop.
    OfChunk,
}

/// What comes of translating a loop.
enum Translated<'b> {
    Results(Vec<Value<'b>>),
    /// The ranks of the carried values after a round, which are not those before it.
    OtherRanks(Vec<usize>),
}

/// How a scanned value is found among the loop's results.
enum Collected {
    /// In a buffer with room for all rounds, which is written in place.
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
    /// a size or a [rank](ranks) turns out to change from round to round.
    pub fn add(&self, body: impl for<'i> Fn(Round<'i, 'b>) -> Result<Outcome<'i>>) -> Result<Vec<Value<'b>>> {
        self.add_reshaping(&|_| Ok(false), body)
    }

    /// The same, where some first values may be given the rank that a round gives them.
    pub fn add_reshaping(
        &self,
        may_reshape: MayReshape<'_>,
        body: impl for<'i> Fn(Round<'i, 'b>) -> Result<Outcome<'i>>,
    ) -> Result<Vec<Value<'b>>> {
        self.with_steady_ranks(&body, may_reshape, ranks::MOST_CHANGES)
    }

    /// Whether there is a first round.
    fn starts(&self) -> Result<Value<'b>> {
        let has_rounds = self.count.greater(0)?;
        match self.condition {
            Some(condition) => has_rounds.and(condition),
            None => Ok(has_rounds),
        }
    }

    fn translate(&self, body: Body<'_, 'b>, count: Count) -> Result<Translated<'b>> {
        let outer = self.count.builder;
        let mut changing = ChangingAxes::default();
        loop {
            let inner = outer.inner();
            let mut subgraph = Subgraph::new(&inner);
            let index = subgraph.pass(outer.number(0, DataType::I64)?)?;
            let carried =
                self.carried.iter().map(|&value| subgraph.carry(value, &changing)).collect::<Result<Vec<_>>>()?;
            let shared = self.shared.iter().map(|&value| subgraph.share(value)).collect::<Result<_>>()?;
            let outcome = body(Round { index, carried: carried.clone(), shared, outer: PhantomData })
                .map_err(|reason| subgraph.arguments.outer_reason(&outer.graph(), reason))?;
            require!(outcome.carried.len() == carried.len(), "its body gives too few values");

            if carried.iter().zip(&outcome.carried).any(|(before, after)| before.rank() != after.rank()) {
                return Ok(Translated::OtherRanks(outcome.carried.iter().map(|value| value.rank()).collect()));
            }
            let mut has_new_changes = false;
            for (at, (before, after)) in carried.iter().zip(&outcome.carried).enumerate() {
                // Operand 0 is the index.
                has_new_changes |= changing.compare(at + 1, before.shape(), after.shape())?;
            }
            if has_new_changes {
                continue;
            }
            let has_condition = self.condition.is_some() || outcome.condition.is_some();
            if has_condition
                && count == Count::MayBeHuge
                && loop_depth(&inner.graph()) <= MOST_LOOPS_WITHIN_CHUNKS
                && let Some(scanned) = outer_infos(&subgraph, &outcome.scanned)
                && !scanned.is_empty()
                && !scanned.iter().any(|info| info.data_type().is_object())
            {
                return self.in_chunks(body, &scanned).map(Translated::Results);
            }
            return self.finish(subgraph, index, outcome, count).map(Translated::Results);
        }
    }

    fn finish<'i>(
        &self,
        mut subgraph: Subgraph<'i, 'b>,
        index: Value<'i>,
        outcome: Outcome<'i>,
        count: Count,
    ) -> Result<Vec<Value<'b>>> {
        let (outer, inner) = (self.count.builder, subgraph.inner);
        let limit = match self.count.constant() {
            Some(count) => RoundLimit::Constant(count),
            None => {
                subgraph.pass(self.count)?;
                RoundLimit::Operand(subgraph.operands.len() - 1)
            }
        };
        let mut next = [vec![index.add(1)?], outcome.carried].concat();
        // The shared values pass through.
        next.extend(inner.graph().inputs()[next.len()..].iter().map(|input| inner.value(input.value)));
        let mut flag = None;
        if self.condition.is_some() || outcome.condition.is_some() {
            let first = match self.condition {
                Some(condition) => condition,
                None => outer.number(1, DataType::Bool)?,
            };
            let passed = subgraph.pass(first)?;
            flag = Some(next.len());
            next.push(outcome.condition.unwrap_or(passed));
        }
        let mut collected = Vec::new();
        let is_counted = flag.is_none() || count == Count::OfChunk;
        for value in outcome.scanned {
            collected.push(self.collect(&mut subgraph, index, value, is_counted, &mut next)?);
        }
        next.iter().try_for_each(|&value| inner.output("", value))?;

        let body = inner.finish();
        let condition = condition_of(&body, limit, flag, outer)?;
        let results = outer.add(While::new(condition.into(), body.into()), &subgraph.operands, &[])?;
        let mut values = results[1..][..self.carried.len()].to_vec();
        for collected in collected {
            values.push(self.stacked(collected, &results, flag.is_some())?);
        }
        Ok(values)
    }

    /// Carries what a scanned value is collected in, and adds its next values to `next`.
    fn collect<'i>(
        &self,
        subgraph: &mut Subgraph<'i, 'b>,
        index: Value<'i>,
        value: Value<'i>,
        is_counted: bool,
        next: &mut Vec<Value<'i>>,
    ) -> Result<Collected> {
        let (outer, inner, at) = (self.count.builder, subgraph.inner, next.len());
        let sizes: Vec<_> = value.shape().iter().map(|&size| subgraph.arguments.outer_size(size)).collect();
        // An update in place writes bytes, which objects lack.
        if is_counted
            && !value.data_type().is_object()
            && let Some(sizes) = sizes.iter().map(|size| size.map(Dim::from)).collect::<Option<Vec<_>>>()
        {
            let buffer = outer.zeros([vec![self.count.number()?.max(1)], sizes].concat(), value.data_type())?;
            let begin = index.unsqueeze(0)?.pad(0, [0.into(), value.rank().into()], 0.0)?;
            let buffer = subgraph.pass(buffer)?;
            next.push(inner.layer(DynamicUpdateSlice::new(), &[buffer, value.unsqueeze(0)?, begin])?);
            return Ok(Collected::InPlace(at));
        }
        let list = subgraph.carry(outer.zeros(dims![0], value.data_type())?, &ChangingAxes::all_of(at))?;
        subgraph.pass(outer.zeros(dims![value.rank()], DataType::I64)?)?;
        next.extend([concat(&[list, value.flatten()?], 0)?, inner.list(&value.dims())?]);
        Ok(Collected::Growing(at, sizes))
    }

    /// A scanned value of all rounds, from the loop's results.
    fn stacked(&self, collected: Collected, results: &[Value<'b>], has_condition: bool) -> Result<Value<'b>> {
        match collected {
            Collected::InPlace(at) if has_condition => results[at].slice(0, 0, results[0].number()?),
            Collected::InPlace(at) => results[at].slice(0, 0, self.count.builder.at_least_zero(self.count.number()?)?),
            Collected::Growing(at, sizes) => {
                let mut dims = vec![results[0].number()?];
                for (axis, size) in sizes.into_iter().enumerate() {
                    dims.push(match size {
                        Some(size) => size.into(),
                        None => results[at + 1].index(0, axis)?.number()?,
                    });
                }
                results[at].reshape(dims)
            }
        }
    }
}

/// How deep the loops of a graph lie within each other.
fn loop_depth(graph: &Graph) -> usize {
    let mut deepest = 0;
    for node in graph.nodes() {
        let within = node.layer().subgraphs().map(|inner| loop_depth(inner)).max().unwrap_or(0);
        deepest = deepest.max(within + usize::from(matches!(node.layer(), Layer::While(_))));
    }
    deepest
}

/// Values of a body as the outer graph knows them, if it knows all their sizes.
fn outer_infos(subgraph: &Subgraph<'_, '_>, values: &[Value<'_>]) -> Option<Vec<TensorInfo>> {
    let mut infos = Vec::new();
    for value in values {
        let sizes: Option<Vec<_>> = value.shape().iter().map(|&size| subgraph.arguments.outer_size(size)).collect();
        infos.push(TensorInfo::sized(sizes?, value.data_type()).ok()?);
    }
    Some(infos)
}

/// Where the condition finds the most rounds.
enum RoundLimit {
    Constant(Tensor),
    Operand(usize),
}

/// `index < limit`, and the input at `flag`.
fn condition_of(body: &Graph, limit: RoundLimit, flag: Option<usize>, outer: &Builder<'_>) -> Result<Graph> {
    let builder = outer.inner();
    builder.budget.values(body.inputs().len())?;
    builder.with(|importer| *dimensions_mut(&mut importer.graph) = dimensions_of(body).clone());
    let inputs: Vec<_> = body.inputs().iter().map(|input| builder.input("", body.info(input.value).clone())).collect();
    let limit = match limit {
        RoundLimit::Constant(constant) => builder.constant(constant)?,
        RoundLimit::Operand(position) => inputs[position],
    };
    let mut goes_on = inputs[0].less(limit)?;
    if let Some(flag) = flag {
        goes_on = goes_on.and(inputs[flag])?;
    }
    builder.output("", goes_on)?;
    Ok(builder.finish())
}
