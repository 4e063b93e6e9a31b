//! Redis: fenced shards of state, and look-ups that any instance can answer.

mod address;
mod connection;
mod lookup;
mod shards;
#[cfg(test)]
mod tests;

pub(crate) use address::{Address, Secrets};
pub(crate) use lookup::{Lookup, LookupError};
pub(crate) use shards::Redis;
