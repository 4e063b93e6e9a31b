//! A client of the Schema Registry: it fetches the schemas that records name, and registers those of sinks.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use reqwest::{Certificate, Client, Identity, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::engine::{Plan, RegistryAccess};
use crate::record::Formats;
use crate::record::schema::{Kind, Schema, SchemaFormat, SchemaId, SchemaText};
use crate::runtime::{SchemaError, Schemas, lock};
use crate::text::{self, clip};

const TIMEOUT: Duration = Duration::from_secs(10);

/// The largest answer, in bytes.
const MAX_ANSWER: usize = 8 << 20;

/// The most schemas that one may refer to, directly or not.
const MAX_REFERENCES: usize = 200;

/// The most schemas that are kept. An id's schema never changes.
const MAX_CACHED: usize = 1_000;

/// What a schema that nothing refers to is called.
const ROOT: &str = "(the record's schema).proto";

pub(crate) struct SchemaRegistry {
    plan: Arc<Plan>,
    client: Client,
    cache: Mutex<HashMap<SchemaId, Arc<Schema>>>,
}

/// A schema in the registry's answers. Each has only some of these.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    id: u32,
    version: i64,
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

fn read(file: &Path) -> Result<String, String> {
    text::file::read(file).map_err(|why| format!("registry: {}: {why}", file.display()))
}

impl SchemaRegistry {
    /// `None` if the plan has no registry. It fails only for a file that cannot be used.
    pub fn of(plan: &Arc<Plan>) -> Result<Option<Self>, String> {
        let Some(access) = &plan.registry else { return Ok(None) };
        // A kept connection would belong to the runtime of whichever task opened it.
        let mut client =
            Client::builder().timeout(TIMEOUT).pool_max_idle_per_host(0).redirect(reqwest::redirect::Policy::none());
        if let Some(file) = &access.ca_file {
            let certificates = Certificate::from_pem_bundle(read(file)?.as_bytes()).ok().filter(|all| !all.is_empty());
            client = client.tls_certs_only(certificates.ok_or("registry: ca_file has no PEM certificate")?);
        }
        if let Some((certificate, key)) = &access.identity_files {
            let identity = Identity::from_pkcs8_pem(read(certificate)?.as_bytes(), read(key)?.as_bytes());
            client =
                client.identity(identity.or(Err("registry: cert_file and key_file must be PEM, and the key PKCS #8"))?);
        }
        access.secret_file.as_deref().map(read).transpose()?;
        let client = client.build().map_err(|why| format!("registry: {:#}", anyhow::Error::from(why)))?;
        Ok(Some(Self { plan: plan.clone(), client, cache: Mutex::default() }))
    }

    fn access(&self) -> &RegistryAccess {
        self.plan.registry.as_ref().expect("it is made only of a plan that has one")
    }

    /// Finds the id of each of a topic's schemas that has a file, and registers one that the registry lacks.
    pub async fn register(&self, topic: &str, formats: &Formats) -> Result<(), SchemaError> {
        for (side, format) in formats.schemas().filter(|(_, format)| format.has_file() && format.id.get().is_none()) {
            let subject = format!("{topic}-{}", side.name());
            let id = self.register_with_imports(&subject, format).await.map_err(|why| match why {
                SchemaError::Refused(why) => {
                    SchemaError::Refused(format!("the schema of {subject} was refused: {why}"))
                }
                away => away,
            })?;
            format.id.get_or_init(|| id);
        }
        Ok(())
    }

    /// Each import has a subject of its own name.
    async fn register_with_imports(&self, subject: &str, format: &SchemaFormat) -> Result<u32, SchemaError> {
        let (mut registered, mut id) = (Vec::<Reference>::new(), 0);
        for (index, SchemaText { name, text, imports }) in format.texts.iter().enumerate() {
            let subject = if index + 1 == format.texts.len() { subject } else { name };
            let references: Vec<_> = registered.iter().filter(|it| imports.contains(&it.name)).collect();
            let body =
                json!({"schemaType": format.kind.name().to_uppercase(), "schema": text, "references": references});
            // It asks first, so that a schema that is there already takes no right to write.
            let entry: Entry = match self.call(&["subjects", subject], Some(&body)).await {
                Err(SchemaError::Refused(_)) => {
                    self.call(&["subjects", subject, "versions"], Some(&body)).await?;
                    // The server that answers next may not have it yet.
                    self.call(&["subjects", subject], Some(&body)).await.map_err(|why| self.away(&why.to_string()))?
                }
                found => found?,
            };
            registered.push(Reference { name: name.clone(), subject: subject.into(), version: entry.version });
            id = entry.id;
        }
        Ok(id)
    }

    /// Adds the texts of an entry's references and then its own, each once.
    async fn gather(
        &self,
        name: String,
        entry: Entry,
        texts: &mut Vec<SchemaText>,
        seen: &mut Vec<String>,
    ) -> Result<(), SchemaError> {
        let references = entry.references.unwrap_or_default();
        for Reference { name, subject, version } in &references {
            if !seen.contains(name) {
                seen.push(name.clone());
                if seen.len() > MAX_REFERENCES {
                    return Err(SchemaError::Refused(format!("it refers to over {MAX_REFERENCES} others")));
                }
                let entry = self.call(&["subjects", subject, "versions", &version.to_string()], None).await?;
                Box::pin(self.gather(name.clone(), entry, texts, seen)).await?;
            }
        }
        texts.push(SchemaText {
            name,
            text: entry.schema,
            imports: references.into_iter().map(|it| it.name).collect(),
        });
        Ok(())
    }

    fn away(&self, why: &str) -> SchemaError {
        SchemaError::Away(format!("the Schema Registry at {} cannot be used: {}", self.access().url, clip(why, 400)))
    }

    /// A request with a body is a POST.
    async fn call(&self, path: &[&str], body: Option<&Value>) -> Result<Entry, SchemaError> {
        let RegistryAccess { url, username, secret, secret_file, .. } = self.access();
        let mut url = url.clone();
        url.path_segments_mut().expect("an HTTP address has a path").pop_if_empty().extend(path);
        // A record may be older than the deletion of its schema.
        url.set_query(body.is_none().then_some("deleted=true"));
        let mut request = match body {
            Some(body) => self
                .client
                .post(url)
                .header("content-type", "application/vnd.schemaregistry.v1+json")
                .body(body.to_string()),
            None => self.client.get(url),
        };
        let secret = secret_file.as_deref().map(read).transpose().map_err(|why| self.away(&why))?.or(secret.clone());
        request = match (username, secret.as_deref().map(|secret| secret.trim_end_matches(['\r', '\n']))) {
            (Some(username), password) => request.basic_auth(username, password),
            (None, Some(token)) => request.bearer_auth(token),
            (None, None) => request,
        };
        let failed = |why: reqwest::Error| self.away(&format!("{:#}", anyhow::Error::from(why.without_url())));
        let (mut response, mut answer) = (request.send().await.map_err(failed)?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            answer.extend_from_slice(&chunk);
            if answer.len() > MAX_ANSWER {
                return Err(SchemaError::Refused(format!("the registry's answer has over {} MiB", MAX_ANSWER >> 20)));
            }
        }
        let status = response.status();
        if status.is_success() {
            let is_whole = |entry: &Entry| if body.is_some() { entry.id > 0 } else { !entry.schema.is_empty() };
            let entry = serde_json::from_slice(&answer).ok().filter(is_whole);
            return entry.ok_or_else(|| self.away("its answer is no schema; check the url"));
        }
        let error: Value = serde_json::from_slice(&answer).unwrap_or_default();
        let why = format!("{status}: {}", clip(error["message"].as_str().unwrap_or("it gives no reason"), 400));
        match status {
            // A bare 404 comes of a wrong address, and must not make dead letters.
            StatusCode::NOT_FOUND if error["error_code"].as_u64() > Some(404) => Err(SchemaError::Refused(why)),
            // Or of an older registry, which has no path for GUIDs. That one knows the path for ids.
            StatusCode::NOT_FOUND if path.starts_with(&["schemas", "guids"]) => {
                match Box::pin(self.call(&["schemas", "ids", "1"], None)).await {
                    Err(away @ SchemaError::Away(_)) => Err(away),
                    _ => Err(SchemaError::Refused(why)),
                }
            }
            StatusCode::CONFLICT | StatusCode::UNPROCESSABLE_ENTITY => Err(SchemaError::Refused(why)),
            _ => Err(self.away(&why)),
        }
    }
}

#[async_trait(?Send)]
impl Schemas for SchemaRegistry {
    async fn fetch(&self, id: SchemaId) -> Result<Arc<Schema>, SchemaError> {
        if let Some(schema) = lock(&self.cache).get(&id) {
            return Ok(schema.clone());
        }
        let by = match id {
            SchemaId::Number(1..=0x7fff_ffff) => "ids",
            SchemaId::Number(_) => return Err(SchemaError::Refused("no schema has such an id".into())),
            SchemaId::Guid(_) => "guids",
        };
        let entry: Entry = self.call(&["schemas", by, &id.to_string()], None).await?;
        let kind = match entry.schema_type.as_deref() {
            None | Some("AVRO") => Kind::Avro,
            Some("PROTOBUF") => Kind::Protobuf,
            Some(other) => return Err(SchemaError::Refused(format!("it is of the type {}", clip(other, 40)))),
        };
        let mut texts = Vec::new();
        self.gather(ROOT.into(), entry, &mut texts, &mut Vec::new()).await?;
        let compiled = tokio::task::spawn_blocking(move || Schema::compile(kind, &texts)).await;
        let schema = Arc::new(compiled.map_err(|why| why.to_string()).flatten().map_err(SchemaError::Refused)?);
        let mut cache = lock(&self.cache);
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        Ok(cache.entry(id).or_insert(schema).clone())
    }
}
