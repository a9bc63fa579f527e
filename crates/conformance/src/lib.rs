//! One suite that holds any [`Backend`](ulna_core::Backend) to `cpu-ref`, on seeded random layers and graphs.
//!
//! A backend runs each [`Case`] whose layers it takes, with one thread and with three. Both must give the same bytes,
//! and those must lie within the [`Tolerance`] of the reference.
//!
//! ```
//! use ulna_conformance::Suite;
//!
//! let backend = ulna_cpu_ref::CpuRef::new();
//! let report = Suite::new().only("Softmax").run(&backend);
//! report.assert_passed();
//! assert!(report.taken("Softmax") > 0);
//! ```

mod cases;
mod sketch;
mod suite;
mod tolerance;

pub use cases::{Case, Precision};
pub use suite::{Report, Suite};
pub use tolerance::Tolerance;
