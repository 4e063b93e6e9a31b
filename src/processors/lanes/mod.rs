//! Queues whose acks pass only what was shown.
