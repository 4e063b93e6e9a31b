//! Reads a Redis URL: one node, Sentinel or Cluster, with or without TLS.

use std::fmt;

/// How the hosts of an address are to be used.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Shape {
    Node,
    /// They are sentinels, which know the master of this name.
    Sentinel(String),
    Cluster,
}

/// What is given beside the URL, so that it stays out of process lists.
#[derive(Clone, Default)]
pub(crate) struct Secrets {
    pub password: Option<String>,
    /// PEM. The system's roots are used without it.
    pub ca: Option<Vec<u8>>,
    /// A PEM certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

/// Where Redis is, and how to be let in. It prints without credentials.
#[derive(Clone)]
pub(crate) struct Address {
    pub(super) shape: Shape,
    pub(super) tls: bool,
    pub(super) hosts: Vec<(String, u16)>,
    pub(super) db: i64,
    pub(super) user: Option<String>,
    pub(super) secrets: Secrets,
}

const FORMS: &str = "write redis://HOST:PORT[/DB], redis+sentinel://HOST:PORT,…/MASTER[/DB] or \
                     redis+cluster://HOST:PORT,…, with rediss for TLS";

impl Address {
    /// Reads a URL. An error never quotes it, since it may hold a password.
    pub fn parse(url: &str, mut secrets: Secrets) -> Result<Self, String> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("redis", url.trim()));
        let (base, shape) = scheme.split_once('+').unwrap_or((scheme, ""));
        let tls = match base {
            "redis" | "valkey" => false,
            "rediss" | "valkeys" => true,
            _ => return Err(format!("unknown scheme; {FORMS}")),
        };
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        secrets.password = secrets.password.or(unescape(password));
        let mut path = rest.split('/').filter(|part| !part.is_empty());
        let default_port = if shape == "sentinel" { 26379 } else { 6379 };
        let hosts = path.next().unwrap_or_default().split(',').map(|text| host(text, default_port));
        let hosts: Vec<_> =
            hosts.collect::<Option<_>>().ok_or_else(|| format!("a host or port is not valid; {FORMS}"))?;
        let shape = match shape {
            "" if hosts.len() == 1 => Shape::Node,
            "cluster" => Shape::Cluster,
            "sentinel" => {
                Shape::Sentinel(path.next().and_then(unescape).ok_or_else(|| format!("no master is named; {FORMS}"))?)
            }
            _ => return Err(FORMS.into()),
        };
        let db = path
            .next()
            .map_or(Ok(0), str::parse::<u16>)
            .map_err(|_| format!("the database is not a number; {FORMS}"))?;
        if path.next().is_some() || (shape == Shape::Cluster && db != 0) {
            return Err(FORMS.into());
        }
        if !tls && (secrets.ca.is_some() || secrets.identity.is_some()) {
            return Err("certificates are given, so the URL must begin with rediss".into());
        }
        Ok(Self { shape, tls, hosts, db: db.into(), user: unescape(user), secrets })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(|(host, port)| format!("{host}:{port}")).collect();
        f.write_str(&hosts.join(","))
    }
}

fn host(text: &str, default_port: u16) -> Option<(String, u16)> {
    let url = url::Url::parse(&format!("redis://{}", text.trim())).ok().filter(|url| url.query().is_none())?;
    Some((url.host_str()?.trim_matches(['[', ']']).to_owned(), url.port().unwrap_or(default_port)))
}

/// Undoes percent-encoding. Nothing is `None`.
fn unescape(text: &str) -> Option<String> {
    let form = text.replace('+', "%2B").replace('&', "%26").replace('=', "%3D");
    url::form_urlencoded::parse(form.as_bytes()).next().map(|(text, _)| text.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Address, String> {
        Address::parse(url, Secrets::default())
    }

    #[test]
    fn a_sentinel_url_names_hosts_master_and_database() {
        let address = parse("rediss+sentinel://app:p%40s+s=@a,[::1]:1/main/2").unwrap();
        assert_eq!(address.shape, Shape::Sentinel("main".into()));
        assert_eq!(address.hosts, [("a".into(), 26379), ("::1".into(), 1)]);
        assert_eq!((address.tls, address.db, address.user.as_deref()), (true, 2, Some("app")));
        assert_eq!(address.secrets.password.as_deref(), Some("p@s+s="));
    }

    #[test]
    fn a_bad_url_is_refused_without_showing_its_password() {
        for url in
            ["http://:secret@a", "redis://:secret@a,b", "redis://:secret@a:x", "redis+sentinel://:secret@a", "redis://"]
        {
            let why = parse(url).err().unwrap();
            assert!(why.contains("redis://HOST") && !why.contains("secret"), "{why}");
        }
    }
}
