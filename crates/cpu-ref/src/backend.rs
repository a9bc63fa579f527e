use std::sync::Arc;
use std::time::Instant;

use ulna_core::{
    Backend, BackendOptions, Cancellation, Executor, Graph, Inputs, Layer, Limits, NodeView, Program, Shared, Step,
    Tensor, ValueId,
};

use crate::{Result, evaluate, memory};

/// The backend `cpu-ref`. It runs anywhere, on one thread, and takes every layer that computes something itself.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct CpuRef;

impl CpuRef {
    /// The backend.
    pub fn new() -> Self {
        Self
    }
}

impl Backend for CpuRef {
    fn id(&self) -> &str {
        "cpu-ref"
    }

    fn aliases(&self) -> &[&str] {
        &["CpuRef"]
    }

    fn availability(&self) -> Result<String, String> {
        Ok("portable reference kernels".into())
    }

    fn supports(&self, node: NodeView<'_>) -> Result<(), String> {
        match node.layer() {
            Layer::If(_) | Layer::While(_) => Err("control flow is the runtime's".into()),
            _ if !node.is_fixed() => Err("its dimensions are dynamic".into()),
            Layer::StandIn(layer) => Err(format!("operator {:?} is unknown", layer.operator)),
            _ => Ok(()),
        }
    }

    fn takes_rare_types(&self) -> bool {
        true
    }

    fn compile(&self, graph: &Graph, options: &BackendOptions) -> Result<Arc<dyn Program>> {
        memory::hold_for_run(graph, &options.budget)?;
        Ok(Arc::new(Interpreter {
            graph: graph.clone(),
            use_counts: graph.use_counts(),
            limits: options.budget.limits().unwrap_or_default(),
        }))
    }
}

/// Evaluates a graph layer by layer, and drops each result after its last use.
struct Interpreter {
    graph: Graph,
    use_counts: Vec<usize>,
    limits: Limits,
}

impl Interpreter {
    fn run(
        &self,
        inputs: Inputs<'_>,
        outputs: &mut [Tensor],
        cancellation: &Cancellation,
        mut done: impl FnMut(NodeView<'_>),
    ) -> Result<()> {
        let mut results = vec![None; self.graph.value_count()];
        let mut uses_left = self.use_counts.clone();
        for node in self.graph.nodes() {
            cancellation.check()?;
            let _span = tracing::trace_span!("step", name = node.layer().kind()).entered();
            let operands: Vec<_> = node.inputs.iter().map(|&value| self.find(value, &results, inputs)).collect();
            memory::check_joined_strings(node, &operands, &self.limits)?;
            for (value, result) in node.outputs.iter().zip(evaluate(node, &operands)?) {
                memory::check_objects(&result, node, &self.limits)?;
                results[value.index()] = Some(result);
            }
            for value in &node.inputs {
                uses_left[value.index()] -= 1;
                if uses_left[value.index()] == 0 {
                    results[value.index()] = None;
                }
            }
            done(node);
        }
        for (output, binding) in outputs.iter_mut().zip(self.graph.outputs()) {
            output.copy_from(self.find(binding.value, &results, inputs));
        }
        Ok(())
    }

    fn find<'a>(&'a self, value: ValueId, results: &'a [Option<Tensor>], inputs: Inputs<'a>) -> &'a Tensor {
        let given =
            || self.graph.inputs().binary_search_by_key(&value, |input| input.value).ok().map(|at| inputs.get(at));
        let found = results[value.index()].as_ref().or_else(|| self.graph.constant_value(value)).or_else(given);
        found.expect("in a graph without states, a value is a result, a constant or an input")
    }
}

impl Program for Interpreter {
    fn executor(self: Arc<Self>) -> Result<Box<dyn Executor>> {
        self.executor_in(&Shared::default())
    }

    fn executor_in(self: Arc<Self>, session: &Shared) -> Result<Box<dyn Executor>> {
        Ok(Box::new(Session { interpreter: self, cancellation: session.get() }))
    }
}

struct Session {
    interpreter: Arc<Interpreter>,
    cancellation: Arc<Cancellation>,
}

impl Executor for Session {
    fn run(&mut self, inputs: Inputs<'_>, outputs: &mut [Tensor]) -> Result<()> {
        self.interpreter.run(inputs, outputs, &self.cancellation, |_| ())
    }

    fn profile(&mut self, inputs: Inputs<'_>, outputs: &mut [Tensor]) -> Result<Vec<Step>> {
        let (mut steps, mut start) = (Vec::new(), Instant::now());
        self.interpreter.run(inputs, outputs, &self.cancellation, |node| {
            let mut step = Step::from(node);
            step.time = start.elapsed();
            step.kernel = "reference".into();
            steps.push(step);
            start = Instant::now();
        })?;
        Ok(steps)
    }
}
