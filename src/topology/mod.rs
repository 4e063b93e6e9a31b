//! Reads and checks a topology file.

use std::path::Path;

use crate::engine::Plan;

/// The processor types that a topology may name.
#[derive(Default)]
pub struct Registry;

/// Reads a topology, or names the file, the line and what is wrong there.
pub(crate) fn load(file: &Path, _registry: &Registry) -> Result<Plan, String> {
    Err(format!("{}: this build reads no topologies", file.display()))
}
