//! Redis: fenced shards of state, and look-ups that any instance can answer.

mod address;
mod connect;
mod connection;
mod contents;
mod fields;
mod holdings;
mod instances;
mod layout;
mod lists;
mod lookup;
mod memory;
mod partitions;
mod reads;
mod shards;
mod stores;
#[cfg(test)]
mod tests;
mod upgrade;
mod writes;

pub(crate) use address::{Address, Secrets};
pub(crate) use holdings::Holdings;
pub(crate) use lists::{MAX_ITEMS, take_paging};
pub(crate) use lookup::{Lookup, LookupError};
pub(crate) use shards::Redis;

/// The most words in a command, its name included. ElastiCache Serverless takes no more.
const MAX_ARGS: usize = 3_999;
