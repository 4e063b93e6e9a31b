//! A certificate authority and its certificates, made with openssl.

use std::fs;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::support::{output, scratch, tool};

static DIR: LazyLock<TempDir> = LazyLock::new(|| {
    let dir = scratch();
    let openssl = |words: &str| {
        let mut command = tool("openssl");
        command.current_dir(&dir).args(words.split_whitespace());
        output(command, "").ok()
    };
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    for name in ["ca", "stranger"] {
        openssl(&format!("{new} -subj /CN={name} -keyout {name}.key -out {name}.crt"));
    }
    for name in ["server", "client"] {
        let leaf = "-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1,DNS:localhost";
        openssl(&format!("{new} {leaf} -CA ca.crt -CAkey ca.key -subj /CN={name} -keyout {name}.key -out {name}.crt"));
    }
    let both = ["server.key", "server.crt"].map(|name| fs::read(dir.path().join(name)).unwrap());
    fs::write(dir.path().join("server.pem"), both.concat()).unwrap();
    openssl("genrsa -out tokens.key 2048");
    dir
});

/// The path of `ca`, `server`, `client` or `stranger` (another authority) with `.crt` or `.key`; of `server.pem`,
/// which has both; or of `tokens.key`, an RSA key for signing tokens.
pub fn pem(name: &str) -> String {
    DIR.path().join(name).display().to_string()
}
