//! Brings fetched fields up to their processor's format.

use super::forward::MAX_VALUE;
use super::{AnyProcessor, Step, panics};
use crate::state::Field;

/// Replaces each value that the processor migrates, and gives the indexes of those fields.
pub(crate) fn migrate(step: &Step<dyn AnyProcessor>, key: &str, fields: &mut [Field]) -> Result<Vec<usize>, String> {
    let (mut migrated, format) = (Vec::new(), step.logic.format());
    for (index, (name, value)) in fields.iter_mut().enumerate() {
        let Some(old) = value.as_deref().filter(|old| old.first() != Some(&format)) else { continue };
        let failed = |why: String| format!("field {name:?} of key {key:?} cannot be migrated: {why}");
        let new = panics::catch(&step.name, || step.logic.migrated(name, old)).map_err(|panic| failed(panic.detail))?;
        match new.map_err(|error| failed(error.to_string()))? {
            Some(new) if new.len() > MAX_VALUE => return Err(failed(format!("it would pass {MAX_VALUE} bytes"))),
            Some(new) => *value = Some(new.into()),
            None => continue,
        }
        migrated.push(index);
    }
    Ok(migrated)
}
