//! Real instances and servers under seeded faults.

fn main() {}
