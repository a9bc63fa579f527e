//! A test suite that holds any Ulna backend to the reference.
