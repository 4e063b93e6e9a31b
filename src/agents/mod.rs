//! The first application: groups of agents, and the lanes that wake their consumers.

#[cfg(test)]
mod copies;
pub(crate) mod groups;
pub(crate) mod lanes;
