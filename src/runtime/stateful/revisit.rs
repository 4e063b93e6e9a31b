//! What a task does before any input: it revisits its flagged keys, and after a change of settings every key.

use super::fetch::failed;
use super::{KEYS, StatefulTask};
use crate::engine::Call;
use crate::runtime::{Activity, Fault};
use crate::state::{Range, is_reserved};

/// The keys that are still to be revisited.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Unvisited {
    pub keys: Vec<String>,
    /// And all that the store has in this range.
    pub rest: Option<Range>,
}

impl Unvisited {
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.rest.is_none()
    }
}

impl StatefulTask {
    pub(super) fn unvisited(&self) -> Unvisited {
        let rest = self.runner.has_new_settings(&self.instance.engine).then(Range::all);
        let renamed = self.runner.renamed_keys().filter(|_| rest.is_some());
        Unvisited { keys: self.runner.flags.all().keys().chain(renamed).cloned().collect(), rest }
    }

    /// Revisits some keys, or reads which are next.
    pub(super) async fn revisit(&mut self, unvisited: &mut Unvisited) -> Result<(), Fault> {
        if unvisited.keys.is_empty() {
            return self.read_unvisited(unvisited).await;
        }
        self.doing(Activity::Processing);
        let mut keys = unvisited.keys.split_off(unvisited.keys.len().saturating_sub(KEYS));
        let calls: Vec<_> = keys.iter().map(|key| Call::Start { key }).collect();
        let done = self.call_until_full(&calls, self.instance.now()).await?;
        unvisited.keys.extend(keys.drain(done..));
        tokio::task::yield_now().await;
        Ok(())
    }

    async fn read_unvisited(&mut self, unvisited: &mut Unvisited) -> Result<(), Fault> {
        let Some(rest) = unvisited.rest.take() else { return Ok(()) };
        self.doing(Activity::ReadingState);
        // With no index of keys, it is left to the next owner.
        let Some(keys) = self.store.keys(&rest, KEYS).await? else { return Ok(()) };
        match keys.last() {
            Some(last) => unvisited.rest = Some(rest.after(last)),
            None => self.runner.keep_settings(&self.instance.engine).map_err(failed)?,
        }
        unvisited.keys.extend(keys.into_iter().filter(|key| !is_reserved(key)));
        self.note_changes();
        Ok(())
    }
}
