//! Ulna's backend for x86-64 processors with AVX2.
