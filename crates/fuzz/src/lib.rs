//! What the fuzz targets and the mutation test of the `ulna` crate share. `docs/limits.md` says how to run them.

use ulna::{Limits, Loader, Network};

/// Limits so low that a model which is merely large is refused, and anything slow or large is a finding.
pub fn limits() -> Limits {
    let mut limits = Limits::default();
    limits.tensor_bytes = 1 << 20;
    limits.memory_bytes = 16 << 20;
    limits.layers = 1000;
    limits.iterations = 50;
    limits.work = 500_000;
    limits
}

/// Runs each signature on zeros and on arbitrary bytes, with the fast backend and with the reference alone.
pub fn run(network: &Network) {
    for loader in [Loader::new(), Loader::new().backends(["cpu-ref"])] {
        // Work is cut for three threads, but no helper comes, so that a finding can be repeated.
        let Ok(model) = loader.limits(limits()).threads(3).pool(drop).compile(network.clone()) else { continue };
        let mut session = model.session().expect("a model within these limits has room for a session");
        for (position, signature) in model.signatures().iter().enumerate() {
            session.select(position).expect("the signature is there");
            for factor in [0u8, 157] {
                for position in 0..signature.inputs.len() {
                    let bytes = session.input_mut(position).expect("the input is there").bytes_mut();
                    bytes.iter_mut().enumerate().for_each(|(at, byte)| *byte = (at as u8).wrapping_mul(factor));
                }
                // An index may be out of range, or a loop endless.
                let _ = session.run();
            }
        }
    }
}
