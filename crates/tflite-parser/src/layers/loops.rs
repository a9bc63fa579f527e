//! WHILE, which stays a loop unless unrolling it is faster or makes its shapes fixed.

use std::sync::Arc;

use ulna_core::layers::While;
use ulna_core::{Graph, ValueId};

use super::control::{Call, Gives, changed_sizes, truth};
use super::unrolling;
use crate::builder::{Builder, Value};
use crate::operator::Op;
use crate::schema::Operator;
use ulna_import::Result;

pub fn repeat(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::options_as_while_options)?;
    let source = Loop { condition: options.condition_subgraph(), body: options.body_subgraph(), values: op.values()? };
    let results = match op.builder.unrolls_all() {
        true => source.unroll(op.builder, Patience::UpToTheLimit)?.map_or_else(|| source.keep(op), Ok)?,
        false => source.keep_or_unroll(op)?,
    };
    op.finish(results)
}

/// A loop as the file has it.
struct Loop {
    condition: u32,
    body: u32,
    values: Vec<Value>,
}

/// How far a long loop is unrolled.
#[derive(Clone, Copy, PartialEq)]
enum Patience {
    /// It can stay a loop.
    WhileLayersAreSpare,
    /// It cannot, so the limit on layers ends one that is endless.
    UpToTheLimit,
}

/// A loop that is ready to become a layer.
struct Prepared {
    call: Call,
    graphs: [Arc<Graph>; 2],
    operands: Vec<ValueId>,
}

impl Loop {
    fn keep(&self, op: &mut Op<'_, '_>) -> Result<Vec<Value>> {
        self.prepare(op.builder)?.add(op)
    }

    fn keep_or_unroll(&self, op: &mut Op<'_, '_>) -> Result<Vec<Value>> {
        let prepared = self.prepare(op.builder);
        if let Ok(Prepared { graphs: [condition, body], operands, .. }) = &prepared
            && (changes_shapes(body) || unrolling::pays(op.builder, condition, body, operands)?)
            && let Some(results) = self.unroll(op.builder, Patience::WhileLayersAreSpare)?
        {
            return Ok(results);
        }
        match prepared.and_then(|prepared| prepared.add(op)) {
            // What an operator needs to be constant may be so once the counter is.
            Err(reason) if !reason.is_limit() && op.builder.graph.is_fixed() => {
                match self.unroll(op.builder, Patience::UpToTheLimit) {
                    Ok(results) => results.ok_or(reason),
                    Err(failure) => Err(reason.then_unrolling(failure)),
                }
            }
            outcome => outcome,
        }
    }

    fn prepare(&self, builder: &mut Builder<'_>) -> Result<Prepared> {
        let body = builder.model().subgraph(self.body)?;
        let passed_on = body.inputs().into_iter().flatten().zip(body.outputs().into_iter().flatten());
        let unchanged: Vec<_> = passed_on.map(|(input, output)| input == output).collect();
        let mut call = Call::new(builder, &self.values, |position| unchanged.get(position) == Some(&true));
        let graphs = call.graphs(builder, [(self.condition, Gives::Condition), (self.body, Gives::NextOperands)])?;
        Ok(Prepared { operands: call.operands(builder)?, call, graphs })
    }

    /// The results of a loop whose condition is constant in every round. Of any other, nothing that was tried stays.
    fn unroll(&self, builder: &mut Builder<'_>, patience: Patience) -> Result<Option<Vec<Value>>> {
        let (before, mut values) = (builder.checkpoint()?, self.values.clone());
        while let Some(goes_on) = builder.call(self.condition, &values)?.first().and_then(|flag| truth(builder, flag)) {
            if !goes_on {
                return Ok(Some(values));
            }
            if patience == Patience::WhileLayersAreSpare && builder.budget().spare_layers() == 0 {
                break;
            }
            values = builder.call(self.body, &values)?;
        }
        builder.restore(before);
        Ok(None)
    }
}

/// Whether a loop would have to be planned anew in each round.
fn changes_shapes(body: &Graph) -> bool {
    changed_sizes(body).next().is_some() || body.nodes().any(|node| node.measures_dimensions())
}

impl Prepared {
    fn add(self, op: &mut Op<'_, '_>) -> Result<Vec<Value>> {
        let Self { call, graphs: [condition, body], operands } = self;
        let results = op.add_node(While::new(condition, body), &operands, &[])?;
        op.builder.note_loop();
        let carried = call.assign_variables(op.builder, results)?;
        Ok(call.with_fixed(carried))
    }
}
