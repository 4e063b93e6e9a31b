//! Protobuf. A message is a map with every field, an enum its name, and a well-known type what it stands for.

mod known;
mod measure;
mod read;
mod write;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost::Message;
use prost_reflect::{DynamicMessage, FileDescriptor, Kind, MessageDescriptor};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::SchemaText;
use crate::record::value::Allowance;
use crate::record::{Fields, Unfit, Value};
use crate::text::{self, clip};

/// The files that every registry and every client has.
const BUILT_IN: &str = "google/protobuf/";

/// How deep the fields of messages are known beforehand.
const FIELDS_DEPTH: usize = 32;

#[derive(Debug)]
pub(crate) struct Protobuf {
    file: FileDescriptor,
    /// That of a source or a sink. With the registry's schemas, each record names its own.
    message: Option<MessageDescriptor>,
}

/// Where imports are found.
enum Files {
    Directory(PathBuf),
    Texts(Vec<SchemaText>),
}

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let failed = |why: String| protox::Error::new(std::io::Error::other(format!("{name}: {why}")));
        match self {
            _ if name.starts_with(BUILT_IN) => GoogleFileResolver::new().open_file(name),
            _ if let Some(source) = known::source(name) => File::from_source(name, &source),
            Self::Directory(directory) => {
                File::from_source(name, &text::file::read(&directory.join(name)).map_err(failed)?)
            }
            Self::Texts(texts) => {
                let found =
                    texts.iter().find(|it| it.name == name).ok_or_else(|| protox::Error::file_not_found(name))?;
                // A registry has a file as its source, or as its descriptor in base64, which no source is.
                let Ok(bytes) = STANDARD.decode(&found.text) else { return File::from_source(name, &found.text) };
                let file = File::decode_file_descriptor_proto(&bytes[..]).map_err(|why| failed(why.to_string()))?;
                let mut descriptor = file.file_descriptor_proto().clone();
                descriptor.name = Some(name.into());
                Ok(descriptor.into())
            }
        }
    }
}

fn compile(files: Files, name: &str) -> Result<FileDescriptor, String> {
    let mut compiler = protox::Compiler::with_file_resolver(files);
    // Only this form of the error has the line and the column.
    compiler.open_file(name).map_err(|why| if why.file().is_some() { format!("{why:?}") } else { why.to_string() })?;
    compiler.descriptor_pool().get_file_by_name(name).ok_or_else(|| format!("{name} cannot be a file's name"))
}

impl Protobuf {
    pub(super) fn of_texts(name: &str, texts: &[SchemaText]) -> Result<Self, String> {
        Ok(Self { file: compile(Files::Texts(texts.to_vec()), name)?, message: None })
    }

    /// Imports are relative to the file's directory.
    pub(super) fn of_file(path: &Path, message: Option<&str>) -> Result<Self, String> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let file = compile(Files::Directory(path.parent().unwrap_or(Path::new("")).into()), &name)?;
        let own = |it: &MessageDescriptor| it.parent_file() == file && !it.is_map_entry();
        let all: Vec<_> = file.parent_pool().all_messages().filter(own).collect();
        let is_meant = |it: &&MessageDescriptor| match message {
            Some(name) => {
                [it.full_name(), it.full_name()[file.package_name().len()..].trim_start_matches('.')].contains(&name)
            }
            None => it.parent_message().is_none(),
        };
        match all.iter().filter(is_meant).collect::<Vec<_>>()[..] {
            [message] => Ok(Self { message: Some(message.clone()), file }),
            _ => {
                let names = all.iter().map(MessageDescriptor::full_name).collect::<Vec<_>>().join(", ");
                Err(format!("name one of the messages of {name} as `message`: {}", clip(&names, 600)))
            }
        }
    }

    /// The file after all that it imports, each as its descriptor, which is how Confluent's clients register them.
    pub(super) fn texts(&self) -> Vec<SchemaText> {
        let is_own = |file: &FileDescriptor| !file.name().starts_with(BUILT_IN) && known::source(file.name()).is_none();
        let text = |file: FileDescriptor| {
            let mut descriptor = file.file_descriptor_proto().clone();
            descriptor.source_code_info = None;
            let imports = file.dependencies().filter(is_own).map(|import| import.name().to_owned()).collect();
            SchemaText { name: file.name().into(), text: STANDARD.encode(descriptor.encode_to_vec()), imports }
        };
        self.file.parent_pool().files().filter(is_own).map(text).collect()
    }

    /// The way to its own message, as a frame has it.
    pub(super) fn indexes(&self) -> Vec<usize> {
        // A path alternates the number of a descriptor's field with an index into that field.
        self.message.iter().flat_map(|it| it.path().iter().skip(1).step_by(2)).map(|index| *index as usize).collect()
    }

    pub(super) fn read(&self, indexes: &[usize], data: &[u8]) -> Result<Value, Unfit> {
        let named = || {
            let (first, rest) = indexes.split_first()?;
            rest.iter().try_fold(self.file.messages().nth(*first)?, |outer, index| outer.child_messages().nth(*index))
        };
        let message = self.message.clone().or_else(named);
        let message = message.ok_or_else(|| Unfit::malformed("its frame names a message that its schema lacks"))?;
        measure::measure(data, &message, &Allowance::default(), 0)?;
        let unfit =
            |why| Unfit::malformed(format!("it is no {}: {}", message.full_name(), clip(&format!("{why}"), 200)));
        read::message(&DynamicMessage::decode(message.clone(), data).map_err(unfit)?, &Allowance::default(), 0)
    }

    pub(super) fn write(&self, value: &Value) -> Result<Vec<u8>, String> {
        Ok(write::message(value, self.message.as_ref().ok_or("no message is named")?)?.encode_to_vec())
    }

    pub(super) fn fields(&self) -> Fields {
        self.message.as_ref().map(|message| fields(message, &mut HashMap::new(), 0)).unwrap_or_default()
    }
}

fn fields(message: &MessageDescriptor, known: &mut HashMap<String, Fields>, depth: usize) -> Fields {
    if well_known(message).is_some() || message.is_map_entry() || depth > FIELDS_DEPTH {
        return Fields::default();
    }
    if let Some(fields) = known.get(message.full_name()) {
        return fields.clone();
    }
    // Within itself it is not known yet, and may have any.
    known.insert(message.full_name().into(), Fields::default());
    let each = message.fields().map(|field| {
        let one =
            if let Kind::Message(inner) = field.kind() { fields(&inner, known, depth + 1) } else { Fields::none() };
        (field.name().to_owned(), if field.is_list() { Fields::list(one) } else { one })
    });
    let all = Fields::named(each.collect::<Vec<_>>());
    known.insert(message.full_name().into(), all.clone());
    all
}

/// The messages that stand for something else.
enum WellKnown {
    Timestamp,
    Duration,
    /// Its one field: a wrapper, a `Struct` or a `ListValue`.
    Wrapper,
    /// Any JSON value.
    Value,
}

fn well_known(message: &MessageDescriptor) -> Option<WellKnown> {
    // A registry's own file could take the package's name.
    match message.name() {
        _ if !message.parent_file().name().starts_with(BUILT_IN) => None,
        "Timestamp" => Some(WellKnown::Timestamp),
        "Duration" => Some(WellKnown::Duration),
        "Value" => Some(WellKnown::Value),
        "Struct" | "ListValue" => Some(WellKnown::Wrapper),
        _ => message.parent_file().name().ends_with("/wrappers.proto").then_some(WellKnown::Wrapper),
    }
}
