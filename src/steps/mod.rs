//! The built-in steps that any application may use.

mod route;

use tidemark::{Profile, Registry};

pub(crate) fn register(registry: Registry) -> Registry {
    registry.router::<route::Route>("route").profile("route", Profile::default().options::<route::Options>())
}
