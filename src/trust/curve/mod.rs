//! Sums of multiples of fixed points on Ed25519's curve, four at a time.
//!
//! `curve25519-dalek` has neither affine tables nor a way to work on several points at once, and a signature costs
//! three times as much without them. Nothing here runs in constant time, so it must never see a secret.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod field;
mod point;
mod table;

pub(super) use table::{Table, sums};

/// How many elements or points are worked on together.
const LANES: usize = 4;
