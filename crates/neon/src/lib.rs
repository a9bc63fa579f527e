//! Ulna's backend for AArch64 processors.
