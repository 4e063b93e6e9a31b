//! Values in facts and fields. The order of the variants is part of the stored format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Object, Value};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Value")]
pub(super) enum Layout {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(Arc<str>),
    Bytes(Arc<[u8]>),
    Timestamp(i128),
    Duration(i128),
    List(Arc<[Value]>),
    Map(Arc<Object>),
}
