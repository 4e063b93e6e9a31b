//! Decides which batches a full Redis is made to take: those that do not make their shard grow.

use std::collections::BTreeMap;

use crate::runtime::{Fault, Shard, Store};
use crate::state::Change;

/// What an owner may add to its shard while Redis is full. A deadline or an ack can add a few bytes, and to wait for
/// those would hold up the deletions behind them.
const ALLOWED_BYTES: i64 = 16 << 10;

/// What a field or timer is taken to need beyond its key, name and value.
const OVERHEAD: usize = 32;

/// How many lengths are asked for at once.
const ASKED: usize = 2_000;

/// How much of `ALLOWED_BYTES` is in use. What a batch frees pays that back, but is not saved up.
#[derive(Clone, Copy, Default)]
pub(super) struct Allowance(i64);

impl Allowance {
    /// True if a batch that adds this many bytes may be written, and then they are counted.
    pub fn take(&mut self, growth: i64) -> bool {
        let fits = self.0 + growth <= ALLOWED_BYTES;
        if fits {
            self.0 = (self.0 + growth).max(0);
        }
        fits
    }
}

/// About how many bytes the changes would add to a shard. It is negative if they free some.
pub(super) async fn growth(store: &dyn Store, shard: &Shard, changes: &[&Change]) -> Result<i64, Fault> {
    let last: BTreeMap<_, _> =
        changes.iter().map(|change| ((change.slot, &change.key, &change.name), *change)).collect();
    let mut growth = 0;
    for changes in last.into_values().collect::<Vec<_>>().chunks(ASKED) {
        for (change, before) in changes.iter().zip(store.lengths(shard, changes).await?) {
            let bytes = |length: Option<usize>| {
                length.map_or(0, |length| (OVERHEAD + change.key.len() + change.name.len() + length) as i64)
            };
            growth += bytes(change.value.as_ref().map(|value| value.len())) - bytes(before);
        }
    }
    Ok(growth)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_freed_pays_the_allowance_back_and_is_not_saved_up() {
        let mut allowance = Allowance::default();
        assert!(allowance.take(ALLOWED_BYTES) && !allowance.take(1) && allowance.take(0));
        assert!(allowance.take(-10) && allowance.take(10) && !allowance.take(1));
        assert!(allowance.take(-10 * ALLOWED_BYTES) && !allowance.take(ALLOWED_BYTES + 1));
    }
}
