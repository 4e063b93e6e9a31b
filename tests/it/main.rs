//! Drives the binary as its users do. One test program, so that one broker serves them all.

mod benchmark;
mod delivery;
mod deploy;
mod groups;
mod lanes;
mod observe;
mod offline;
mod operations;
mod release;
mod runtime;
mod streams;
mod support;
