//! What a segment keeps from one set of shapes to the next.

use std::sync::Arc;

use ulna_core::dynamic::Resolver;
use ulna_core::{Graph, PreparedGraph, Size};

use super::compiler::summarize;
use super::{BoundOutput, Compiler, Plan};
use crate::Error;
use crate::run::update;

pub struct Prepared {
    pub resolver: Resolver,
    /// The dynamic sizes in the descriptors of the graph that the resolver was made of.
    pub symbols: Vec<Size>,
    /// Whether a backend can have the whole graph, as the runtime has no part in running it.
    may_be_one_program: bool,
    /// What the preferred backend has made of it.
    program: Option<Box<dyn PreparedGraph>>,
}

impl Prepared {
    pub fn new(graph: &Graph, bindings: &[BoundOutput], resolver: Resolver, symbols: Vec<Size>) -> Self {
        let may_update = !bindings.is_empty() && graph.nodes().any(|node| update::is_update(node.layer()));
        let may_be_one_program = graph.states().is_empty()
            && graph.results().all(|result| graph.producer(result).is_some())
            && !may_update
            && !graph.values().any(|value| graph.info(value).data_type().is_rare())
            && !graph.nodes().any(|node| node.layer().subgraphs().next().is_some());
        Self { resolver, symbols, may_be_one_program, program: None }
    }

    /// A plan for the resolver's sizes, if the preferred backend prepares graphs and takes all layers at those.
    pub fn specialize(&mut self, work: u64, compiler: &mut Compiler<'_>) -> Result<Option<Arc<Plan>>, Error> {
        let (graph, backend) = (self.resolver.graph(), &compiler.backends.available[0]);
        let is_new = self.program.is_none();
        if is_new && self.may_be_one_program && graph.nodes().len() > 0 {
            self.program = backend.prepare(graph, &compiler.options);
        }
        let Some(prepared) = &mut self.program else { return Ok(None) };
        let program = match prepared.specialize(graph, &compiler.options) {
            Ok(Some(program)) => program,
            Ok(None) => return Ok(None),
            Err(error) => return error.outside_cause().map_or(Ok(None), |cause| Err(cause.clone().into())),
        };
        // Only the first plan is reported.
        let summary = if is_new { compiler.report_partition(graph, backend.id()) } else { summarize([], backend.id()) };
        let plan = Plan::of_program(graph, program, backend.id(), summary, work);
        plan.hold_slots(&compiler.options.budget)?;
        Ok(Some(Arc::new(plan)))
    }
}
