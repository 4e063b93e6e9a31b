//! Measures single parts, with no servers.

fn main() {}
