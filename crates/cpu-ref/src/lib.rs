//! Ulna's reference backend: the plain meaning of every layer.
