//! What a run allocates.

use ulna::{Backend, BackendOptions, Budget, Limits, Loader, Tensor};
use ulna_conformance::{Case, Suite};

/// The first two cases of each kind and precision.
fn cases() -> Vec<Case> {
    Suite::new().only(" #00").cases().chain(Suite::new().only(" #01").cases()).collect()
}

#[test]
fn a_warm_run_with_one_thread_and_no_fallback_allocates_nothing() {
    let backends = ulna::default_backends();
    let loader = Loader::new().backends([backends[0]]).threads(1);
    let mut counted = 0;
    for case in cases() {
        let Ok(model) = loader.compile(case.graph.clone()) else { continue };
        let mut session = model.session().unwrap();
        case.inputs.into_iter().enumerate().for_each(|(position, input)| session.set_input(position, input).unwrap());
        session.run().unwrap();
        let allocations = allocation_counter::measure(|| session.run().unwrap()).count_total;
        // Only on a processor without a fast backend does the reference come first, and it does allocate.
        assert!(allocations == 0 || backends == ["cpu-ref"], "{} allocates {allocations} times", case.name);
        counted += 1;
    }
    assert!(counted > 100, "{backends:?} took only {counted} cases");
}

#[test]
fn the_reference_takes_no_more_memory_than_it_counts() {
    let compile = |case: &Case, memory_bytes| {
        let mut limits = Limits::default();
        let mut options = BackendOptions::default();
        limits.memory_bytes = memory_bytes;
        options.budget = Budget::new(&limits);
        ulna_cpu_ref::CpuRef::new().compile(&case.graph, &options)
    };
    let takes_more = |case: &Case| {
        let mut executor = compile(case, u64::MAX).unwrap().executor().unwrap();
        let outputs = case.graph.outputs().iter().map(|output| Tensor::zeros(case.graph.info(output.value).clone()));
        let mut outputs: Vec<_> = outputs.map(Result::unwrap).collect();
        let taken = allocation_counter::measure(|| executor.run(case.inputs[..].into(), &mut outputs).unwrap());
        // What does not grow with the tensors is not counted: the lists of values, and a product's packed blocks.
        let fixed = 256 * case.graph.value_count() as u64 + 2048;
        let blocks = if case.graph.nodes().any(|node| node.multiply_adds() > 0) { taken.bytes_max / 2 } else { 0 };
        compile(case, taken.bytes_max.saturating_sub(fixed + blocks.min(3 << 20))).is_ok()
    };
    let names: Vec<_> = cases().into_iter().filter(takes_more).map(|case| case.name).collect();
    assert_eq!(names, [""; 0]);
}
