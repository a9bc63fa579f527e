//! A fast neural-network inference engine for TFLite models.
