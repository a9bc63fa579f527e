//! Turns an optimized graph into a [`Plan`].
//!
//! Backends only ever see fixed shapes. So the [`Compiler`] gives them a graph of fixed shapes at once, whereas a
//! [`dynamic`] graph is cut into [segments](Segment). Each is [prepared] at its first real shapes, and specialized for
//! later ones.

mod backends;
mod buffers;
mod builder;
mod cache_segments;
mod carry;
mod compiler;
mod composites;
pub mod counted;
pub mod dynamic;
mod entry;
mod estimate;
pub mod fallback;
mod kv_cache;
mod lru_cache;
pub mod partition;
mod plan;
mod prepared;
mod segment;
pub mod visit;

pub use self::backends::Backends;
pub use self::builder::Role;
pub use self::compiler::{Compiler, Placed, RUNTIME, Report};
pub use self::entry::Entry;
pub use self::kv_cache::KvCache;
pub use self::lru_cache::LruCache;
pub use self::plan::{Action, BoundOutput, Condition, Control, Delivery, Plan, Slot, Stage, Update};
pub use self::segment::{Segment, Specialized};
