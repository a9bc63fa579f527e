//! Optimizes Ulna networks, assigns them to backends and runs them.
