//! WHILE, which stays a loop unless unrolling it is faster or makes its shapes fixed.

use std::sync::Arc;

use ulna_core::layers::While;
use ulna_core::{Graph, ValueId};
use ulna_import::Result;

use super::control::{Call, Role, truth};
use super::unrolling;
use crate::builder::{Builder, Value};
use crate::operator::Op;
use crate::schema::Operator;

pub fn repeat(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::options_as_while_options)?;
    let source = Loop { condition: options.condition_subgraph(), body: options.body_subgraph(), values: op.values()? };
    let results = if !op.builder.unrolls_all() {
        source.keep_or_unroll(op)?
    } else if let Some(results) = source.unroll(op.builder, Unrolling::Required)? {
        results
    } else {
        source.translate(op.builder)?.add(op)?
    };
    op.finish(results)
}

/// A loop as the file has it.
struct Loop {
    condition: u32,
    body: u32,
    values: Vec<Value>,
}

/// Why a loop is unrolled. That decides how many layers it may take.
#[derive(Clone, Copy, PartialEq)]
enum Unrolling {
    /// For speed. It stays a loop if the parse budget has no spare layers.
    Optional,
    /// An operator needs a constant. Only the limit on layers ends an endless loop.
    Required,
}

/// A loop that is ready to become a layer.
struct TranslatedLoop {
    call: Call,
    graphs: [Arc<Graph>; 2],
    operands: Vec<ValueId>,
}

impl Loop {
    fn keep_or_unroll(&self, op: &mut Op<'_, '_>) -> Result<Vec<Value>> {
        let translated = self.translate(op.builder);
        if let Ok(translated) = &translated
            && translated.is_faster_unrolled(op.builder)?
            && let Some(results) = self.unroll(op.builder, Unrolling::Optional)?
        {
            return Ok(results);
        }
        match translated.and_then(|translated| translated.add(op)) {
            // An operand that must be constant may follow from the counter, which is constant in an unrolled loop.
            Err(reason) if !reason.is_limit() && op.builder.graph.is_fixed() => {
                match self.unroll(op.builder, Unrolling::Required) {
                    Ok(results) => results.ok_or(reason),
                    Err(failure) => Err(reason.then_unrolling(failure)),
                }
            }
            outcome => outcome,
        }
    }

    fn translate(&self, builder: &mut Builder<'_>) -> Result<TranslatedLoop> {
        let body = builder.model().subgraph(self.body)?;
        let passed_on = body.inputs().into_iter().flatten().zip(body.outputs().into_iter().flatten());
        let unchanged: Vec<_> = passed_on.map(|(input, output)| input == output).collect();
        let mut call = Call::new(builder, &self.values, |position| unchanged.get(position) == Some(&true));
        let graphs = call.graphs(builder, [(self.condition, Role::Condition), (self.body, Role::Body)])?;
        Ok(TranslatedLoop { operands: call.operands(builder)?, call, graphs })
    }

    /// Unrolls a loop whose condition is constant in every round. For any other, it takes back what it has added.
    fn unroll(&self, builder: &mut Builder<'_>, purpose: Unrolling) -> Result<Option<Vec<Value>>> {
        let (before, mut values) = (builder.checkpoint()?, self.values.clone());
        while let Some(goes_on) = builder.call(self.condition, &values)?.first().and_then(|flag| truth(builder, flag)) {
            if !goes_on {
                return Ok(Some(values));
            }
            if purpose == Unrolling::Optional && builder.budget().spare_layers() == 0 {
                break;
            }
            values = builder.call(self.body, &values)?;
        }
        builder.restore(before);
        Ok(None)
    }
}

impl TranslatedLoop {
    fn is_faster_unrolled(&self, builder: &Builder<'_>) -> Result<bool> {
        let [condition, body] = &self.graphs;
        // A loop whose shapes change would be planned anew in each round.
        if !self.call.changing.is_empty() || body.nodes().any(|node| node.measures_dimensions()) {
            return Ok(true);
        }
        unrolling::pays(builder, condition, body, &self.operands)
    }

    fn add(self, op: &mut Op<'_, '_>) -> Result<Vec<Value>> {
        let Self { call, graphs: [condition, body], operands } = self;
        let results = op.add_node(While::new(condition, body), &operands, &[])?;
        op.builder.note_loop();
        let carried = call.assign_variables(op.builder, results)?;
        Ok(call.loop_results(carried))
    }
}
