//! Topics, with the types of their keys and values.

use std::marker::PhantomData;

use serde_json::Value;

use super::Data;
use crate::topology::TopologyBuilder;

/// The format of keys or values of the type `T`. A schema file's path is relative to the working directory.
#[derive(Clone, Debug)]
pub struct Format<T> {
    name: &'static str,
    schema: Option<String>,
    message: Option<String>,
    ty: PhantomData<fn() -> T>,
}

impl<T> Format<T> {
    fn named(name: &'static str) -> Self {
        Self { name, schema: None, message: None, ty: PhantomData }
    }

    fn keys(self, prefix: &str) -> impl Iterator<Item = (String, Value)> {
        let keys = [("format", Some(self.name.to_owned())), ("schema", self.schema), ("message", self.message)];
        keys.into_iter().filter_map(move |(key, value)| Some((format!("{prefix}{key}"), value?.into())))
    }

    /// The same format with a schema file. Avro and Protobuf need one, but for a source with a registry.
    #[must_use]
    pub fn schema(self, file: &str) -> Self {
        Self { schema: Some(file.into()), ..self }
    }

    /// The same format with this message of its `.proto` file.
    #[must_use]
    pub fn message(self, name: &str) -> Self {
        Self { message: Some(name.into()), ..self }
    }

    /// The same format for an `Option`, where `None` is null.
    pub fn nullable(self) -> Format<Option<T>> {
        Format { name: self.name, schema: self.schema, message: self.message, ty: PhantomData }
    }
}

impl<T: Data> Format<T> {
    /// JSON.
    pub fn json() -> Self {
        Self::named("json")
    }

    /// CloudEvents, whose data is the value.
    pub fn cloudevents() -> Self {
        Self::named("cloudevents")
    }

    /// Avro.
    pub fn avro() -> Self {
        Self::named("avro")
    }

    /// Protobuf.
    pub fn protobuf() -> Self {
        Self::named("protobuf")
    }
}

impl Format<String> {
    /// UTF-8 text.
    pub fn string() -> Self {
        Self::named("string")
    }
}

impl Format<Vec<u8>> {
    /// Bytes as they are.
    pub fn bytes() -> Self {
        Self::named("bytes")
    }
}

impl Format<i32> {
    /// Four bytes, as Kafka's own serializer writes them.
    pub fn int() -> Self {
        Self::named("int")
    }
}

impl Format<i64> {
    /// Eight bytes, as Kafka's own serializer writes them.
    pub fn long() -> Self {
        Self::named("long")
    }
}

/// A topic to read or to write.
#[derive(Clone, Debug)]
#[must_use]
pub struct Topic<K, V> {
    pub(super) name: String,
    keys: Vec<(String, Value)>,
    types: PhantomData<fn() -> (K, V)>,
}

impl<V> Topic<String, V> {
    /// A topic whose keys are text.
    pub fn new(name: &str, values: Format<V>) -> Self {
        Self { name: name.into(), keys: values.keys("").collect(), types: PhantomData }
    }

    /// The same topic with keys of another format.
    pub fn keyed<K>(mut self, keys: Format<K>) -> Topic<K, V> {
        self.keys.extend(keys.keys("key_"));
        Topic { name: self.name, keys: self.keys, types: PhantomData }
    }
}

impl<K, V> Topic<K, V> {
    /// Sets any other key that a source or a sink has in a file, such as `time`, `trust` or `timestamp`.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.keys.push((key.into(), value.into()));
        self
    }

    /// Gives its keys to the source or the sink that was added last.
    pub(super) fn describe(self, builder: TopologyBuilder) -> TopologyBuilder {
        self.keys.into_iter().fold(builder, |builder, (key, value)| builder.with(&key, value))
    }
}
