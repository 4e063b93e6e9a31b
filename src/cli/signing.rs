//! The options of every command that can sign what it sends.

use std::path::PathBuf;

use crate::cli::common::Usage;
use crate::trust::{MAX_KID, Signer};

/// The options `--key` and `--kid`.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct SigningArgs {
    /// Sign with the key in this file: a 32-byte seed, in hex or base64
    #[arg(long, env = "TIDEMARK_KEY", value_name = "FILE", requires = "kid")]
    key: Option<PathBuf>,
    /// The id under which the key file lists that key
    #[arg(long, env = "TIDEMARK_KID", requires = "key", value_parser = parse_kid)]
    kid: Option<String>,
}

impl SigningArgs {
    /// `None` if no key was given.
    pub fn signer(&self) -> Result<Option<Signer>, Usage> {
        let given = self.key.as_ref().zip(self.kid.as_ref());
        given.map(|(file, kid)| Signer::load(file, kid).map_err(Usage)).transpose()
    }
}

pub(super) fn parse_kid(kid: &str) -> Result<String, String> {
    if (1..=MAX_KID).contains(&kid.len()) { Ok(kid.to_owned()) } else { Err(format!("use 1 to {MAX_KID} bytes")) }
}
