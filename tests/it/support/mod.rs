//! Servers and processes for tests.
