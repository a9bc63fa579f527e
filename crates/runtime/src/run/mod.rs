//! Runs plans. An [`Invocation`] has a signature's tensors, and lends them to the [`Frame`](frame::Frame) that
//! interprets its plan.

mod borrow;
mod context;
mod control;
mod copying;
mod frame;
mod invocation;
mod memory_budget;
mod meter;
mod segment;
pub mod update;
mod variables;

pub use self::borrow::{Borrow, Borrower};
pub use self::invocation::Invocation;
pub use self::memory_budget::Usage;
pub use self::meter::copy_work;
pub use self::variables::Variables;
