//! The collector that the environment names: where it is, its protocol, and the certificates to reach it with.

use std::fmt;
use std::time::Duration;

use opentelemetry_otlp::tonic_types::transport::{Certificate, ClientTlsConfig, Identity};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig};
use tokio::runtime::Runtime;
use url::Url;

use super::Variables;

/// It is displayed without the parts of a URL that may hold a secret.
#[derive(Clone)]
pub(super) struct Endpoint {
    url: Url,
    is_grpc: bool,
    timeout: Duration,
    /// In PEM: what vouches for the collector in place of the system's certificates, and a client's certificate and key.
    authority: Option<String>,
    identity: Option<(String, String)>,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}{}",
            self.url.origin().ascii_serialization(),
            if self.is_grpc { " by gRPC" } else { self.url.path() }
        )
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// `None` if the environment asks for no traces.
pub(super) fn endpoint(variable: Variables) -> Result<Option<Endpoint>, String> {
    let is_true = |value: &str| value.eq_ignore_ascii_case("true");
    let exporters = variable("OTEL_TRACES_EXPORTER").unwrap_or_else(|| "otlp".into()).to_ascii_lowercase();
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| is_true(&value)) || exporters == "none" {
        return Ok(None);
    }
    if !exporters.split(',').any(|exporter| exporter.trim() == "otlp") {
        return Err(format!("OTEL_TRACES_EXPORTER is {exporters:?}, and the only exporter is otlp"));
    }
    let setting = |name: &str| {
        let names = [format!("OTEL_EXPORTER_OTLP_TRACES_{name}"), format!("OTEL_EXPORTER_OTLP_{name}")];
        names.into_iter().find_map(|name| Some((variable(&name)?, name)))
    };
    let Some((mut endpoint, name)) = setting("ENDPOINT") else { return Ok(None) };
    let is_grpc = match setting("PROTOCOL") {
        Some((protocol, _)) if protocol.eq_ignore_ascii_case("grpc") => true,
        Some((protocol, name)) if !protocol.eq_ignore_ascii_case("http/protobuf") => {
            return Err(format!("{name} is {protocol:?}, and the protocols are http/protobuf and grpc"));
        }
        _ => false,
    };
    if is_grpc && !endpoint.contains("://") {
        endpoint.insert_str(
            0,
            if setting("INSECURE").is_some_and(|(value, _)| is_true(&value)) { "http://" } else { "https://" },
        );
    }
    let url = Url::parse(&endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or_else(|| format!("{name} is not a URL that starts with http:// or https://"))?;
    if name == "OTEL_EXPORTER_OTLP_ENDPOINT" && !is_grpc {
        url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/')));
    }
    let pem = |name: &str| {
        let read = |(file, name): (String, String)| match crate::text::file::read(file.as_ref()) {
            Ok(text) if text.contains("-----BEGIN ") => Ok(text),
            Ok(_) => Err(format!("{name}: {file} is not PEM")),
            Err(why) => Err(format!("{name}: {file}: {why}")),
        };
        setting(name).map(read).transpose()
    };
    let identity = match (pem("CLIENT_CERTIFICATE")?, pem("CLIENT_KEY")?) {
        (Some(_), None) | (None, Some(_)) => {
            return Err("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and …_CLIENT_KEY go together".into());
        }
        (certificate, key) => certificate.zip(key),
    };
    let timeout =
        Duration::from_millis(setting("TIMEOUT").and_then(|(millis, _)| millis.parse().ok()).unwrap_or(10_000));
    Ok(Some(Endpoint { url, is_grpc, timeout, authority: pem("CERTIFICATE")?, identity }))
}

impl Endpoint {
    /// An exporter, with the runtime that it must run on if it needs one.
    pub fn exporter(&self) -> Result<(SpanExporter, Option<Runtime>), String> {
        let made = if self.is_grpc {
            self.over_grpc().map(|(it, runtime)| (it, Some(runtime)))
        } else {
            self.over_http().map(|it| (it, None))
        };
        made.map_err(|why| format!("{why:#}"))
    }

    fn over_grpc(&self) -> anyhow::Result<(SpanExporter, Runtime)> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut builder = SpanExporter::builder().with_tonic().with_protocol(Protocol::Grpc);
        if self.url.scheme() == "https" {
            let mut tls = match &self.authority {
                Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
                None => ClientTlsConfig::new().with_enabled_roots(),
            };
            if let Some((certificate, key)) = &self.identity {
                tls = tls.identity(Identity::from_pem(certificate, key));
            }
            builder = builder.with_tls_config(tls);
        }
        let exporter = {
            let _inside = runtime.enter();
            builder.with_endpoint(self.url.origin().ascii_serialization()).build()?
        };
        Ok((exporter, runtime))
    }

    fn over_http(&self) -> anyhow::Result<SpanExporter> {
        let mut client = reqwest::blocking::Client::builder().timeout(self.timeout);
        if let Some(pem) = &self.authority {
            client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(pem.as_bytes())?);
        }
        if let Some((certificate, key)) = &self.identity {
            let identity = reqwest::Identity::from_pkcs8_pem(certificate.as_bytes(), key.as_bytes());
            client = client
                .identity(identity.map_err(|_| anyhow::anyhow!("over HTTP, the client's key must be in PKCS #8"))?);
        }
        let builder =
            SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary).with_http_client(client.build()?);
        Ok(builder.with_endpoint(self.url.as_str()).build()?)
    }
}
