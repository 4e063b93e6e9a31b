//! Builds the built-in steps and the agents' application as another program would have to, from the public API alone.

#[path = "../../src/agents/mod.rs"]
mod agents;
#[allow(dead_code, unused_imports, reason = "the typed builder and the look-ups use the rest")]
#[path = "../../src/steps/mod.rs"]
mod steps;

fn main() {
    // It is only compiled. The general steps are in the registry already.
    let _ = [agents::register, steps::register];
}
