//! Fuzzes the parsers and the expressions. `FUZZ_TARGET` chooses which; see run.sh.

#![no_main]

use std::sync::LazyLock;

use tidemark::internals::fuzz::{event, expression, format, line, signature};

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("line") => line,
    Ok("event") => event,
    Ok("signature") => signature,
    Ok("expression") => expression,
    Ok("format") => format,
    _ => panic!("set FUZZ_TARGET to line, event, signature, expression or format"),
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
