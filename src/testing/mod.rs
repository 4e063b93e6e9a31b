//! Runs a topology in a test, with no servers.
