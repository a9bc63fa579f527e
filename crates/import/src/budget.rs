//! The parse budget: holds the reading of a model to its limits.
//!
//! Parts of a file can be referred to many times, and subgraphs can be called many times. So what is counted is not
//! the file, but each thing that is made of it.

use std::cell::RefCell;

use ulna_core::{Budget, Limit, Limits, Meter, NodeView, TensorInfo};

use crate::Result;

/// What a graph takes to describe a tensor and to refer to one. Compiling copies the graph a few times.
const BYTES_PER_TENSOR: usize = 1024;
const BYTES_PER_REFERENCE: usize = 64;
const COPIES_OF_TEXT: usize = 4;
/// The most layers that are spent on unrolling loops that could stay loops, however high the limit is.
const MOST_OPTIONAL_LAYERS: usize = 250_000;

/// What the reading of one model has taken.
pub struct ParseBudget {
    limits: Limits,
    /// Counts all memory.
    pub memory: Budget,
    /// Counts the layers that are added, and the work of computing constants.
    meter: RefCell<Meter>,
    /// Counts the layers that are gone through to find how many rounds a loop has.
    traced: RefCell<Meter>,
}

impl ParseBudget {
    /// A budget of which nothing is taken yet.
    pub fn new(limits: Limits) -> Self {
        let meter = RefCell::new(Meter::new(&limits));
        Self { limits, memory: Budget::new(&limits), traced: meter.clone(), meter }
    }

    /// How many layers may be spent on unrolling a loop that could also stay one.
    pub fn spare_layers(&self) -> usize {
        let spent = usize::try_from(self.meter.borrow().spent(Limit::Layers)).unwrap_or(usize::MAX);
        (self.limits.layers.min(MOST_OPTIONAL_LAYERS) / 2).saturating_sub(spent)
    }

    /// Counts layers that are gone through but not added, and tells whether there is still time for that.
    pub fn may_trace(&self, count: usize) -> bool {
        let mut traced = self.traced.borrow_mut();
        traced.add(Limit::Layers, count as u64);
        traced.spent(Limit::Layers) <= self.limits.layers.min(MOST_OPTIONAL_LAYERS) as u64
    }

    /// Counts the operators of a subgraph that is called from `depth` others.
    pub fn call(&self, index: u32, depth: usize, operators: usize) -> Result<()> {
        self.nesting(depth, format_args!("subgraph {index}"))?;
        self.layers(operators.max(1))
    }

    /// Checks a graph that lies within `depth` others.
    pub fn nesting(&self, depth: usize, what: impl std::fmt::Display) -> Result<()> {
        Ok(self.limits.check(Limit::Nesting, depth as u64, what)?)
    }

    /// Counts layers that are about to be added.
    pub fn layers(&self, count: usize) -> Result<()> {
        Ok(self.meter.borrow_mut().spend(Limit::Layers, count as u64, "the model")?)
    }

    /// Counts entries in lists of operands and results.
    pub fn references(&self, count: usize) -> Result<()> {
        self.graph_bytes(count.saturating_mul(BYTES_PER_REFERENCE))
    }

    /// Counts the descriptions of tensors that have no name and share their quantization.
    pub fn values(&self, count: usize) -> Result<()> {
        self.graph_bytes(count.saturating_mul(BYTES_PER_TENSOR))
    }

    /// Counts what is copied from the file as it is: a name, an operator's own options, a list of indices.
    pub fn text(&self, bytes: usize) -> Result<()> {
        self.graph_bytes(bytes.saturating_mul(COPIES_OF_TEXT))
    }

    /// Counts reading the description of a tensor with a name of so many bytes and so many scales.
    pub fn description(&self, name: usize, scales: usize) -> Result<()> {
        self.text(name)?;
        self.graph_bytes(BYTES_PER_TENSOR + 8 * scales)
    }

    /// Counts a tensor that is about to be made, with `scratch` further bytes for each element while it is.
    pub fn tensor(&self, info: &TensorInfo, scratch: u64) -> Result<()> {
        let (Some(elements), Some(bytes)) = (info.fixed_elements(), info.fixed_bytes()) else {
            return Err(format!("a constant cannot have the dynamic dimensions of {info}").into());
        };
        self.limits.check(Limit::TensorBytes, bytes as u64, info)?;
        self.memory.hold_scratch(scratch * elements as u64, info)?;
        Ok(self.memory.hold(bytes as u64, info)?)
    }

    /// Counts a constant layer that is about to be evaluated.
    pub fn evaluation(&self, node: NodeView<'_>) -> Result<()> {
        node.output_infos().try_for_each(|info| self.limits.check_tensor(info, "its result"))?;
        Ok(self.meter.borrow_mut().spend(Limit::Work, node.work(), "computing the constants")?)
    }

    fn graph_bytes(&self, bytes: usize) -> Result<()> {
        Ok(self.memory.hold(bytes as u64, "the graph")?)
    }
}
