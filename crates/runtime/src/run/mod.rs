//! Runs plans. An [`Invocation`] has a signature's tensors, and lends them to the [`Frame`](frame::Frame) that
//! interprets its plan.

mod borrow;
mod context;
mod control;
mod copying;
mod frame;
mod invocation;
mod kv_cache;
mod profile;
mod segment;
pub mod update;
mod variables;

pub use self::borrow::{Borrow, Displaced, run_with};
pub use self::copying::copy_work;
pub use self::invocation::Invocation;
pub use self::profile::Profile;
pub use self::variables::Variables;
