//! Holds the backend to the reference.

use ulna_conformance::Suite;
use ulna_core::Backend;

#[test]
fn conforms() {
    let backend = ulna_avx::Avx::new();
    if let Err(reason) = backend.availability() {
        return eprintln!("skipped: {reason}");
    }
    let report = Suite::new().run(&backend);
    report.assert_passed();
    for kind in ["Convolution2d", "DepthwiseConvolution2d", "FullyConnected", "Pooling2d", "Resize", "Softmax"] {
        assert!(report.taken(kind) > 0, "no {kind} was taken");
    }
}
