//! Makes the formats of sources and sinks, from their keys and their schema files.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::Findings;
use super::spec::{self, Spec};
use crate::engine::RegistryAccess;
use crate::record::schema::{Kind, SchemaFormat};
use crate::record::{Format, Formats};

/// What a source or a sink says of its keys or of its values.
struct Written<'a> {
    /// Of the three keys in the file.
    prefix: &'static str,
    format: Option<spec::Format>,
    schema: Option<&'a str>,
    message: Option<&'a str>,
}

macro_rules! sides {
    ($spec:expr) => {
        [
            Written {
                prefix: "key_",
                format: $spec.key_format,
                schema: $spec.key_schema.as_deref(),
                message: $spec.key_message.as_deref(),
            },
            Written {
                prefix: "",
                format: $spec.format,
                schema: $spec.schema.as_deref(),
                message: $spec.message.as_deref(),
            },
        ]
    };
}

pub(super) struct FormatBuilder<'a> {
    /// That of the topology's file.
    pub directory: &'a Path,
    pub has_registry: bool,
}

impl FormatBuilder<'_> {
    pub fn source(&self, name: &str, source: &spec::Source, findings: &mut Findings) -> Formats {
        let formats = self.both(["sources", name], sides!(source), findings);
        Formats { value: formats.value.or(Some(Format::CloudEvents)), ..formats }
    }

    /// The formats of each sink's topic that names any.
    pub fn sinks(&self, spec: &Spec, findings: &mut Findings) -> BTreeMap<Arc<str>, Formats> {
        let said = |sink| sides!(sink as &spec::Sink).map(|it| (it.format, it.schema, it.message));
        let mut all = BTreeMap::new();
        for (name, sink) in &spec.sinks.0 {
            let first = spec.sinks.0.iter().find(|(_, other)| other.topic == sink.topic);
            if let Some((other, _)) = first.filter(|(_, other)| said(other) != said(sink)) {
                findings
                    .error(&["sinks", name], format!("sink {other} writes this topic in other formats; use the same"));
            } else if said(sink) != [(None, None, None); 2] {
                all.insert(sink.topic.as_str().into(), self.both(["sinks", name], sides!(sink), findings));
            }
        }
        all
    }

    fn both(&self, [section, name]: [&str; 2], sides: [Written; 2], findings: &mut Findings) -> Formats {
        let [key, value] = sides.map(|side| {
            self.one(&side, section == "sources").unwrap_or_else(|(key, why)| {
                findings.error(&[section, name, &format!("{}{key}", side.prefix)], why);
                // It may have any fields, so no expression is blamed too.
                Some(Format::Json)
            })
        });
        Formats { key: key.unwrap_or(Format::String), value }
    }

    /// An error has the key that is at fault.
    fn one(&self, side: &Written, is_source: bool) -> Result<Option<Format>, (&'static str, String)> {
        let Written { prefix, format, schema, message } = *side;
        if message.is_some() && (format != Some(spec::Format::Protobuf) || schema.is_none()) {
            return Err(("message", format!("this goes with {prefix}format: protobuf and {prefix}schema")));
        }
        let kind = match (format, schema) {
            (Some(spec::Format::Avro), _) => Kind::Avro,
            (Some(spec::Format::Protobuf), _) => Kind::Protobuf,
            (Some(spec::Format::Json), None) if !(is_source && self.has_registry) => return Ok(Some(Format::Json)),
            (Some(spec::Format::Json), _) => Kind::Json,
            (_, Some(_)) => return Err(("schema", format!("this goes with {prefix}format: avro, protobuf or json"))),
            (None, _) => return Ok(None),
            (Some(spec::Format::CloudEvents), _) if prefix.is_empty() => return Ok(Some(Format::CloudEvents)),
            (Some(spec::Format::CloudEvents), _) => return Err(("format", "a key cannot be a CloudEvent".into())),
            (Some(spec::Format::String), _) => return Ok(Some(Format::String)),
            (Some(spec::Format::Bytes), _) => return Ok(Some(Format::Bytes)),
            (Some(spec::Format::Int), _) => return Ok(Some(Format::Int)),
            (Some(spec::Format::Long), _) => return Ok(Some(Format::Long)),
        };
        let format = match schema {
            Some(file) => SchemaFormat::of_file(kind, &self.directory.join(file), message, self.has_registry)
                .map_err(|why| ("schema", why))?,
            None if is_source && self.has_registry => SchemaFormat::of_registry(kind),
            None => {
                let or = if is_source { ", or the topology a registry" } else { "" };
                return Err(("format", format!("{} needs a schema; give this a {prefix}schema file{or}", kind.name())));
            }
        };
        Ok(Some(Format::Schema(format.into())))
    }

    pub fn registry(&self, spec: &spec::SchemaRegistry, findings: &mut Findings) -> Option<RegistryAccess> {
        let mut error = |key: &str, why: &str| findings.error(&["registry", key], why);
        let url = url::Url::parse(spec.url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let [password, token] = [(&spec.password, &spec.password_file), (&spec.token, &spec.token_file)]
            .map(|(text, file)| usize::from(text.is_some()) + usize::from(file.is_some()));
        match &url {
            None => error("url", "write it as https://HOST:PORT, or with http"),
            Some(url) if !url.username().is_empty() || url.password().is_some() => {
                error("url", "give the user as username and password, not in the URL, which is logged");
            }
            Some(_) if password + token > 1 => {
                error("url", "give one of password, password_file, token and token_file")
            }
            Some(_) if spec.username.is_some() != (password == 1) => error("username", "this goes with a password"),
            Some(_) if spec.cert_file.is_some() != spec.key_file.is_some() => {
                error("cert_file", "this goes with key_file")
            }
            Some(_) => {}
        }
        let beside = |file: &Option<String>| file.as_ref().map(|file| self.directory.join(file));
        Some(RegistryAccess {
            url: url?,
            username: spec.username.clone(),
            secret: spec.password.clone().or(spec.token.clone()),
            secret_file: beside(&spec.password_file).or(beside(&spec.token_file)),
            ca_file: beside(&spec.ca_file),
            identity_files: beside(&spec.cert_file).zip(beside(&spec.key_file)),
        })
    }
}
