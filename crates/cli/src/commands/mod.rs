//! One module for each command: its arguments, and what it prints as text and as JSON.

pub mod backends;
pub mod bench;
pub mod compare;
pub mod convert;
pub mod dot;
pub mod inspect;
pub mod run;
