//! The built-in steps that any application may use. Each is built of [`Reader`]s: a file's expressions, or closures.

pub(crate) mod aggregate;
pub(crate) mod dedupe;
pub(crate) mod filter;
pub(crate) mod flat_map;
pub(crate) mod join;
pub(crate) mod map;
mod reader;
mod retention;
pub(crate) mod route;
pub(crate) mod table;
#[cfg(test)]
mod tests;
mod time;

use tidemark::{Profile, Registry};

pub(crate) use self::reader::{Reader, Reading, stored_key};

/// The one port of most steps.
const OUT: &str = "out";

pub(crate) fn register(registry: Registry) -> Registry {
    fn add<O: serde::de::DeserializeOwned + schemars::JsonSchema + 'static>(
        registry: Registry,
        name: &str,
        build: fn(O, &tidemark::Setup) -> Result<tidemark::Stages, String>,
    ) -> Registry {
        registry.step(name, build).profile(name, Profile::default().options::<O>())
    }
    let registry = add(registry, "filter", filter::build);
    let registry = add(registry, "map", map::build);
    let registry = add(registry, "flat_map", flat_map::build);
    let registry = add(registry, "dedupe", dedupe::build);
    let registry = add(registry, "table", table::build);
    let registry = add(registry, "stream", table::build_stream);
    let registry = add(registry, "aggregate", aggregate::build);
    let registry = add(registry, "join", join::build);
    registry.step("route", route::build).profile("route", Profile::default().options::<route::Options>().takes_frames())
}

/// What an input is, as far as the state that is kept of it depends on that.
fn sort_of(input: &tidemark::Shape) -> &'static str {
    match (input.is_table, input.is_windowed) {
        (false, _) => "a stream",
        (true, false) => "a table",
        (true, true) => "a table of windows",
    }
}

/// The answer of `Processor::new` for a processor that only its step can make.
fn made_by_its_step<T>() -> Result<T, String> {
    Err("it is part of a step, and no type of its own".into())
}
