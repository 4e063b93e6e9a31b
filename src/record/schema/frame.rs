//! The Schema Registry's framing: which schema, for Protobuf which of its messages, and then the data.

use std::fmt;

use prost::encoding::{decode_varint, encode_varint};

use super::Kind;
use crate::record::Unfit;

/// No message lies within more others than this.
const MAX_INDEXES: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum SchemaId {
    Number(u32),
    Guid([u8; 16]),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Guid(guid) => apache_avro::Uuid::from_bytes(*guid).fmt(f),
        }
    }
}

pub(super) struct Frame<'a> {
    pub id: SchemaId,
    /// The way to the message: its place in the file, and then in each message around it.
    pub indexes: Vec<usize>,
    pub data: &'a [u8],
}

impl<'a> Frame<'a> {
    /// With a `header` that names the schema, all of `bytes` is data.
    pub fn read(kind: Kind, header: Option<&'a [u8]>, bytes: &'a [u8]) -> Result<Self, Unfit> {
        let named = match header.unwrap_or(bytes).split_first() {
            Some((0, rest)) => {
                rest.split_first_chunk().map(|(id, rest)| (SchemaId::Number(u32::from_be_bytes(*id)), rest))
            }
            Some((1, rest)) if header.is_some() => {
                rest.split_first_chunk().map(|(id, rest)| (SchemaId::Guid(*id), rest))
            }
            _ => None,
        };
        let unframed = || Unfit::malformed("it is not in the registry's framing, which is a byte 0 and a schema's id");
        let (id, mut rest) = named.ok_or_else(unframed)?;
        let indexes = if kind == Kind::Protobuf { indexes(&mut rest) } else { Some(Vec::new()) };
        let indexes = indexes.ok_or_else(|| Unfit::malformed("its frame does not say which message it is"))?;
        Ok(Self { id, indexes, data: if header.is_some() { bytes } else { rest } })
    }
}

/// The count and each index are zigzag varints. No index stands for the first message.
fn indexes(bytes: &mut &[u8]) -> Option<Vec<usize>> {
    let mut next = || decode_varint(bytes).ok().filter(|zigzag| zigzag % 2 == 0).map(|zigzag| zigzag / 2);
    match next().filter(|count| *count <= MAX_INDEXES)? {
        0 => Some(vec![0]),
        count => (0..count).map(|_| next()?.try_into().ok()).collect(),
    }
}

pub(super) fn write(id: u32, indexes: Option<&[usize]>, data: &[u8]) -> Vec<u8> {
    let mut bytes = [&[0][..], &id.to_be_bytes()].concat();
    if let Some(indexes) = indexes.map(|indexes| if indexes == [0] { &[] } else { indexes }) {
        [indexes.len()].iter().chain(indexes).for_each(|number| encode_varint(*number as u64 * 2, &mut bytes));
    }
    bytes.extend(data);
    bytes
}
