//! The built-in steps that any application may use.

pub(crate) mod route;
