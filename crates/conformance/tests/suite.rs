//! Tests of the suite itself: that it covers every layer, and that it notices faults.

use std::collections::HashMap;
use std::sync::Arc;

use ulna_conformance::Suite;
use ulna_core::{
    Backend, BackendError, BackendOptions, Executor, Graph, Inputs, Layer, NodeView, Program, Tensor, ValueId,
};
use ulna_cpu_ref::CpuRef;

#[test]
fn the_reference_passes_and_takes_every_kind_of_layer() {
    // One case of each kind and precision is enough here.
    let report = Suite::new().only("#01").run(&CpuRef::new());
    report.assert_passed();
    let untested: Vec<_> = Layer::KINDS.iter().copied().filter(|kind| report.taken(kind) == 0).collect();
    let of_objects = ["Lookup", "SplitToSequence", "ConcatFromSequence", "ItemShapes", "ZipMap", "UnzipMap"];
    assert_eq!(untested, [&["If", "StandIn", "While", "ReadSizes", "AssumeSizes"][..], &of_objects].concat());
}

/// Changes an output, given the number of threads.
type Fault = fn(&mut Tensor, usize);

/// The reference with a fault.
struct Faulty<Inner>(Inner, Fault, usize);

impl Backend for Faulty<CpuRef> {
    fn id(&self) -> &str {
        "faulty"
    }

    fn availability(&self) -> Result<String, String> {
        self.0.availability()
    }

    fn supports(&self, node: NodeView<'_>) -> Result<(), String> {
        self.0.supports(node)
    }

    fn compile(&self, graph: &Graph, options: &BackendOptions) -> Result<Arc<dyn Program>, BackendError> {
        Ok(Arc::new(Faulty(self.0.compile(graph, options)?, self.1, options.threads.unwrap())))
    }
}

impl Program for Faulty<Arc<dyn Program>> {
    fn executor(self: Arc<Self>) -> Result<Box<dyn Executor>, BackendError> {
        Ok(Box::new(Faulty(Arc::clone(&self.0).executor()?, self.1, self.2)))
    }
}

impl Executor for Faulty<Box<dyn Executor>> {
    fn run(&mut self, inputs: Inputs<'_>, outputs: &mut [Tensor]) -> Result<(), BackendError> {
        self.0.run(inputs, outputs)?;
        self.1(&mut outputs[0], self.2);
        Ok(())
    }
}

#[test]
fn faults_are_noticed() {
    let faults: [(&str, Fault, &str); 5] = [
        ("Pooling2d I8", |output, _| output.bytes_mut()[0] ^= 2, "1 elements are off; element 0"),
        ("Pooling2d F32", |output, _| output.values_mut().unwrap()[0] = f32::NAN, "element 0 is NaN"),
        ("Pooling2d U8", |output, threads| output.bytes_mut()[0] ^= u8::from(threads > 1), "three threads"),
        ("Resize U8", |output, _| output.bytes_mut().iter_mut().for_each(|x| *x = x.saturating_add(1)), "on average"),
        ("Rank", |_, _| panic!("a kernel's bug"), "it panicked"),
    ];
    for (cases, fault, message) in faults {
        let report = Suite::new().only(cases).run(&Faulty(CpuRef::new(), fault, 0));
        assert!(!report.failures().is_empty(), "{cases}");
        assert!(report.failures().iter().all(|(_, fault)| fault.to_string().contains(message)), "{report}");
    }
}

/// The reference, but it computes the values between layers only in an executor's first run.
#[derive(Clone, Default)]
struct Stale {
    graph: Graph,
    values: HashMap<ValueId, Tensor>,
}

impl Backend for Stale {
    fn id(&self) -> &str {
        "stale"
    }

    fn availability(&self) -> Result<String, String> {
        CpuRef::new().availability()
    }

    fn supports(&self, node: NodeView<'_>) -> Result<(), String> {
        CpuRef::new().supports(node)
    }

    fn compile(&self, graph: &Graph, _: &BackendOptions) -> Result<Arc<dyn Program>, BackendError> {
        Ok(Arc::new(Self { graph: graph.clone(), ..Self::default() }))
    }
}

impl Program for Stale {
    fn executor(self: Arc<Self>) -> Result<Box<dyn Executor>, BackendError> {
        Ok(Box::new(Self::clone(&self)))
    }
}

impl Executor for Stale {
    fn run(&mut self, inputs: Inputs<'_>, outputs: &mut [Tensor]) -> Result<(), BackendError> {
        let Self { graph, values } = self;
        values.extend(graph.inputs().iter().map(|input| input.value).zip(inputs.iter().cloned()));
        for node in graph.nodes() {
            let is_due = |value: &ValueId| !values.contains_key(value) || graph.results().any(|it| it == *value);
            if node.outputs.iter().any(is_due) {
                let operand = |value: &ValueId| graph.constant_value(*value).unwrap_or_else(|| &values[value]);
                let results = ulna_cpu_ref::evaluate(node, &node.inputs.iter().map(operand).collect::<Vec<_>>())?;
                values.extend(node.outputs.iter().copied().zip(results));
            }
        }
        outputs.iter_mut().zip(graph.results()).for_each(|(output, value)| output.clone_from(&values[&value]));
        Ok(())
    }
}

#[test]
fn stale_intermediates_are_noticed() {
    // A single layer has no intermediates.
    Suite::new().only("Softmax").run(&Stale::default()).assert_passed();
    let report = Suite::new().only("graph:attention").run(&Stale::default());
    assert!(report.taken("graph:attention") > 0);
    assert_eq!(report.failures().len(), report.taken("graph:attention"), "{report}");
    assert!(report.failures().iter().all(|(_, fault)| fault.to_string().contains("is stale")), "{report}");
}

#[test]
fn a_device_can_be_allowed_coarser_floats() {
    let coarse: Fault = |output, _| output.values_mut().unwrap().iter_mut().for_each(|x: &mut f32| *x *= 1.0005);
    let suite = Suite::new().only("Softmax F32");
    let backend = Faulty(CpuRef::new(), coarse, 0);
    assert!(!suite.run(&backend).failures().is_empty());
    suite.float_tolerance(1e-3).run(&backend).assert_passed();
}
