//! Gets an ingest task the schemas that its records name. While the registry is away, only that task waits.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Dependency, Instance, StatusBoard};
use crate::record::schema::{Schema, SchemaId, Writers};

const RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(crate) enum SchemaError {
    /// Ask again later.
    #[error("{0}")]
    Away(String),
    /// The registry has no such schema that can be used, or does not take this one.
    #[error("{0}")]
    Refused(String),
}

/// A Schema Registry.
#[async_trait(?Send)]
pub(crate) trait Schemas: Send + Sync {
    async fn fetch(&self, id: SchemaId) -> Result<Arc<Schema>, SchemaError>;
}

/// Asks until the registry answers, and shows meanwhile that it is missing. The error is its refusal.
pub(crate) async fn until_answered<T>(
    board: &StatusBoard,
    ask: impl AsyncFn() -> Result<T, SchemaError>,
) -> Result<T, String> {
    /// If the wait is given up, any other that goes on says so again.
    struct Shown<'a>(&'a StatusBoard);

    impl Drop for Shown<'_> {
        fn drop(&mut self) {
            self.0.set_missing(Dependency::SchemaRegistry, None);
        }
    }

    let mut shown = None;
    loop {
        match ask().await {
            Ok(answer) => return Ok(answer),
            Err(SchemaError::Refused(why)) => return Err(why),
            Err(SchemaError::Away(why)) => {
                shown.get_or_insert_with(|| Shown(board)).0.set_missing(Dependency::SchemaRegistry, Some(why))
            }
        }
        tokio::time::sleep(RETRY).await;
    }
}

pub(super) async fn fetch_all(instance: &Instance, ids: BTreeSet<SchemaId>) -> Writers {
    let mut writers = Writers::new();
    for (id, schemas) in ids.into_iter().filter_map(|id| Some((id, instance.services.schemas.as_ref()?))) {
        writers.insert(id, until_answered(&instance.services.board, async || schemas.fetch(id).await).await);
    }
    writers
}
