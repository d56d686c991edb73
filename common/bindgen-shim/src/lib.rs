//! Stands in for bindgen 0.59, which panics with libclang 16 and later.

pub use real::*;
