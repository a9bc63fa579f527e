//! Layers whose shapes are all known before the first of them runs, and so are planned together.

use std::collections::BTreeSet;
use std::sync::Arc;

use ulna_core::semantics::dynamic::{Sizes, resolve, symbols_of};
use ulna_core::{Budget, Graph, Shape, Tensor};

use crate::Error;
use crate::compiler::{Compiler, Report};
use crate::context::Context;
use crate::frame::Frame;
use crate::ledger::Usage;
use crate::plan::{Carried, Plan};
use crate::recent::Recent;
use crate::toolchain::Toolchain;

/// How many plans of one segment a model keeps, besides those that its sessions are using.
const KEPT_PLANS: usize = 8;

pub(crate) struct Segment {
    pub graph: Graph,
    /// The position of its first layer in the graph that it was cut from.
    pub first_layer: usize,
    /// The symbols in its descriptors. With the shapes of its inputs, they decide the plan.
    symbols: Vec<usize>,
    bindings: Vec<Carried>,
    plans: Recent<Planned, KEPT_PLANS>,
}

/// A segment at one set of shapes.
pub(crate) struct Planned {
    shapes: Vec<Shape>,
    numbers: Vec<Option<i64>>,
    pub plan: Arc<Plan>,
    usage: Usage,
    pub report: Report,
}

impl Segment {
    pub fn new(graph: Graph, first_layer: usize, bindings: Vec<Carried>) -> Self {
        let dynamic = graph.nodes().filter(|node| !node.is_fixed());
        let symbols: BTreeSet<_> = dynamic.flat_map(|node| symbols_of(node.layer())).collect();
        Self { graph, first_layer, symbols: symbols.into_iter().collect(), bindings, plans: Recent::default() }
    }

    /// The graph with real sizes.
    pub fn resolve(&self, shapes: &[Shape], sizes: &mut Sizes) -> Result<Graph, ulna_core::Error> {
        resolve(&self.graph, shapes, sizes).map_err(|mut error| {
            if let ulna_core::Error::Layer { index, .. } = &mut error {
                *index += self.first_layer;
            }
            error
        })
    }

    pub fn plan(&self, shapes: &[Shape], sizes: &mut Sizes, toolchain: &Toolchain) -> Result<Arc<Planned>, Error> {
        let numbers: Vec<_> = self.numbers(sizes).collect();
        self.plans.find_or_make(
            |known| known.shapes == shapes && known.numbers == numbers,
            || {
                let _span = tracing::debug_span!("plan").entered();
                let graph = self.resolve(shapes, sizes)?;
                toolchain.limits.check_graph(&graph)?;
                let budget = Budget::new(&toolchain.limits);
                let mut compiler = Compiler::new(toolchain, &budget);
                let plan = compiler.compile(&graph, &self.bindings)?;
                let (usage, report) = (Usage::from(&budget), compiler.report);
                Ok(Planned { shapes: shapes.into(), numbers: numbers.clone(), plan, usage, report })
            },
        )
    }

    fn numbers(&self, sizes: &mut Sizes) -> impl Iterator<Item = Option<i64>> {
        self.symbols.iter().map(|&symbol| sizes.number(symbol).ok())
    }
}

/// One session's use of a [`Segment`].
pub(crate) struct SegmentRunner {
    segment: Arc<Segment>,
    current: Option<(Arc<Planned>, Frame)>,
    counted_bytes: u64,
}

impl SegmentRunner {
    pub fn new(segment: &Arc<Segment>) -> Self {
        Self { segment: Arc::clone(segment), current: None, counted_bytes: 0 }
    }

    /// As [`Frame::is_in_place`], for the last shapes.
    pub fn is_in_place(&self, output: usize) -> bool {
        self.current.as_ref().is_some_and(|(_, frame)| frame.is_in_place(output))
    }

    /// The frame for some inputs, which states may follow. For the same shapes as last time, that is a comparison.
    pub fn frame(
        &mut self,
        inputs: &[Tensor],
        sizes: &mut Sizes,
        context: &mut Context<'_>,
    ) -> Result<&mut Frame, Error> {
        let shapes = inputs[..self.segment.graph.inputs().len()].iter().map(Tensor::shape);
        let suits = self.current.as_ref().is_some_and(|(planned, _)| {
            shapes.clone().eq(planned.shapes.iter().copied())
                && self.segment.numbers(sizes).eq(planned.numbers.iter().copied())
        });
        if !suits {
            let planned = self.segment.plan(&shapes.collect::<Vec<_>>(), sizes, context.toolchain)?;
            context.ledger.admit(&mut self.counted_bytes, planned.usage, "the tensors of these shapes")?;
            // The old frame's memory goes before the new one's is taken.
            self.current = None;
            let frame = Frame::new(&planned.plan, context.session)?;
            self.current = Some((planned, frame));
        }
        Ok(&mut self.current.as_mut().expect("it was just made").1)
    }
}
