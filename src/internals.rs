//! Parsers and the verifier, for this repository's benchmarks and fuzzers. Not part of the API.
