//! A warm run with one thread and no fallback allocates nothing.

use ulna::Loader;
use ulna_conformance::Suite;

#[test]
fn a_warm_run_allocates_nothing() {
    let backends = ulna::default_backends();
    let loader = Loader::new().backends([backends[0]]).threads(1);
    let mut counted = 0;
    // The first two cases of each kind and precision.
    for case in Suite::new().only(" #00").cases().chain(Suite::new().only(" #01").cases()) {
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
