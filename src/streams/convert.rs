//! Between a program's types and the values that steps pass on.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Pure;
use crate::api::{Incoming, Setup};
use crate::record::{Reason, Unfit, Value};
use crate::steps::{Reader, Reading};
use crate::text::clip;

/// A type for keys and values: any that serde can write as JSON and read back.
pub trait Data: Serialize + DeserializeOwned + 'static {}

impl<T: Serialize + DeserializeOwned + 'static> Data for T {}

pub(super) fn typed<T: Data>(value: &Value) -> Result<T, Unfit> {
    // Serde reads a `Vec<u8>` from a list.
    let json =
        if let Value::Bytes(bytes) = value { serde_json::to_value(&**bytes) } else { serde_json::to_value(value) };
    json.and_then(serde_json::from_value).map_err(|why| {
        Unfit::malformed(format!("it is no {}: {}", std::any::type_name::<T>(), clip(&why.to_string(), 200)))
    })
}

pub(super) fn untyped<T: Data>(value: &T) -> Result<Value, Unfit> {
    let json =
        serde_json::to_string(value).map_err(|why| Unfit::new(Reason::Unwritable, format!("its result: {why}")))?;
    Value::of_json(&json).map_err(|why| why.of("its result"))
}

pub(super) fn value<V: Data>(incoming: &Incoming) -> Result<V, Unfit> {
    typed(&incoming.value()?).map_err(|why| why.of("the value"))
}

pub(super) fn key<K: Data>(incoming: &Incoming) -> Result<K, Unfit> {
    typed(&incoming.key()?).map_err(|why| why.of("the key"))
}

/// What a closure makes of a record, until it is known which step that is for.
pub(super) struct Closure<T>(Arc<Read<T>>, bool);

type Read<T> = dyn Fn(&Incoming) -> Result<T, Unfit> + Send + Sync;

impl<T: 'static> Closure<T> {
    /// One that reads only the value.
    pub fn covered(read: impl Fn(&Incoming) -> Result<T, Unfit> + Pure) -> Self {
        Self(Arc::new(read), true)
    }

    /// One that also reads the key.
    pub fn uncovered(read: impl Fn(&Incoming) -> Result<T, Unfit> + Pure) -> Self {
        Self(Arc::new(read), false)
    }

    pub fn reader(&self, setup: &Setup) -> Reader<T> {
        let (read, is_covered, place) = (self.0.clone(), self.1, setup.place());
        Arc::new(move |incoming| Ok(Reading { value: read(incoming).map_err(|why| why.of(&place))?, is_covered }))
    }
}
