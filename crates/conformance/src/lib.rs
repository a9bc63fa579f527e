//! One suite that holds any [`Backend`](ulna_core::Backend) to `cpu-ref`, on seeded random layers and graphs.
//!
//! A backend runs each [`Case`] whose layers it takes, with one thread and with three, on a new executor and on one
//! that has just run on other inputs. All must give the same bytes, within the [`Tolerance`] of the reference.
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
mod exact_resize;
mod sketch;
mod suite;
mod tolerance;

pub use cases::{Case, Precision};
pub use suite::{Report, Suite};
pub use tolerance::Tolerance;
