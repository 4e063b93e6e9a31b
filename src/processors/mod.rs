//! The built-in processors.

pub(crate) mod groups;
pub(crate) mod lanes;
pub(crate) mod route;
