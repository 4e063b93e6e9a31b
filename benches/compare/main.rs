//! Measures tidemark beside Kafka Streams.

fn main() {}
