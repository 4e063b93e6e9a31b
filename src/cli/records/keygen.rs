//! `tidemark keygen`: makes a signing key, and can add its public half to a key file.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use serde_json::{Map, Value, json};

use crate::cli::common::{Format, Usage};
use crate::cli::signing::parse_kid;
use crate::text::file;
use crate::text::plain;
use crate::trust::{Keys, Signer};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The key's id [default: key- and the start of the public key]
    #[arg(long, value_parser = parse_kid)]
    kid: Option<String>,
    /// Where to write the private seed; it is never overwritten [default: KID.key]
    #[arg(long, visible_alias = "out", value_name = "FILE")]
    key: Option<PathBuf>,
    /// Add the public key to this key file, which is created if it is missing
    #[arg(long, value_name = "FILE")]
    add_to: Option<PathBuf>,
    /// Text is a key file of this one key; JSON also names the seed's file
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(|why| anyhow!("the system gives no random bytes: {why}"))?;
        let public = hex::encode(Signer::new(seed, "").public_key());
        let kid = self.kid.unwrap_or_else(|| format!("key-{}", &public[..8]));
        let is_safe = |c: char| c.is_alphanumeric() || "-_.@".contains(c);
        let file = self.key.unwrap_or_else(|| format!("{}.key", kid.replace(|c| !is_safe(c), "_")).into());

        // Checked first, so that a refusal leaves no seed behind.
        let key_file = self.add_to.map(|path| with_key(&path, &kid, &public).map(|text| (path, text))).transpose()?;
        write_seed(&file, seed)?;
        let mut told = format!("Wrote the private seed of {kid} to {}.", file.display());
        if let Some((path, text)) = key_file {
            let unlisted = || format!("{told} Cannot add its public key {public} to {}", path.display());
            anyhow::ensure!(path.canonicalize().ok() != file.canonicalize().ok(), unlisted() + ": it is the same file");
            replace(&path, &text).with_context(unlisted)?;
            told += &format!(" Added its public key to {}.", path.display());
        }
        let _ = writeln!(io::stderr(), "{}", plain(&told));
        let result = json!({"kid": kid, "public_key": public, "key": file.to_string_lossy()});
        super::print(self.format, &result, |page| page.text = format!("{:#}\n", json!({&kid: public})))?;
        Ok(ExitCode::SUCCESS)
    }
}

/// The text of a key file with one more key.
fn with_key(path: &Path, kid: &str, public: &str) -> anyhow::Result<String> {
    let mut keys = Map::new();
    if path.exists() {
        let fault = |why: String| Usage(format!("key file {}: {why}", path.display()));
        let text = file::read(path).map_err(fault)?;
        if Keys::from_json(&text, BTreeMap::new()).map_err(fault)?.has(kid) {
            return Err(fault(format!("it has a key {kid:?} already; a new key needs a new id")).into());
        }
        keys = serde_json::from_str(&text)?;
    }
    keys.insert(kid.to_owned(), public.into());
    Ok(format!("{:#}\n", Value::Object(keys)))
}

fn write_seed(path: &Path, seed: [u8; 32]) -> anyhow::Result<()> {
    let written = File::options().write(true).create_new(true).mode(0o600).open(path).and_then(|mut file| {
        writeln!(file, "{}", hex::encode(seed))?;
        file.sync_all()
    });
    match written {
        Err(why) if why.kind() == io::ErrorKind::AlreadyExists => {
            Err(Usage(format!("{} exists, and a key is never overwritten; name another with --key", path.display()))
                .into())
        }
        written => written.with_context(|| format!("cannot write {}", path.display())),
    }
}

/// Swaps a file's content in one step, so that a running instance never reads half of it.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let draft = path.with_added_extension(format!("{}.new", std::process::id()));
    fs::write(&draft, text)?;
    let keep_mode = path.metadata().map_or(Ok(()), |old| fs::set_permissions(&draft, old.permissions()));
    keep_mode.and_then(|()| fs::rename(&draft, &path)).inspect_err(|_| _ = fs::remove_file(&draft))
}
