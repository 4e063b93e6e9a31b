//! The file of `run --tokens`: bearer tokens that each reach some keys of a type of processor.
//!
//! No error quotes a value, since any might be a token in the wrong place.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};

use super::document::Document;
use crate::runtime::lock;
use crate::text::{advice, file, quote};
use crate::topology::yaml::{self, Entry, Node, Problem, Value};

const UNREADABLE: &str =
    "it is not YAML or JSON; look for a tab, a no-break space, a code fence or a name that is there twice";

/// What one token may do.
#[derive(Default)]
pub(super) struct Grant {
    pub name: String,
    /// For a type of processor: keys, and prefixes that end in `*`.
    keys: BTreeMap<String, Vec<String>>,
    pub can: Vec<String>,
}

impl Grant {
    pub fn reaches(&self, kind: &str, key: &str) -> bool {
        let fits = |own: &String| own.strip_suffix('*').map_or(own == key, |prefix| key.starts_with(prefix));
        self.keys.get(kind).is_some_and(|all| all.iter().any(fits))
    }
}

/// By the SHA-256 of the token.
type Grants = BTreeMap<[u8; 32], Arc<Grant>>;

pub(super) struct Tokens {
    file: PathBuf,
    /// The types and the permissions that routes have.
    kinds: BTreeSet<String>,
    permissions: BTreeSet<String>,
    /// The outcome of the last read, so that each change is reported once.
    last_read: Mutex<Option<Result<String, String>>>,
    grants: Mutex<Grants>,
}

impl Tokens {
    pub fn load(file: PathBuf, document: &Document) -> Result<Self, String> {
        let scoped = document.operations.iter().filter_map(|it| it.kind.clone().zip(it.permission.clone()));
        let (kinds, permissions) = scoped.unzip();
        let tokens = Self { file, kinds, permissions, last_read: Mutex::default(), grants: Mutex::default() };
        tokens.reload().transpose().map(|_| tokens)
    }

    pub fn grant(&self, hash: &[u8; 32]) -> Option<Arc<Grant>> {
        lock(&self.grants).get(hash).cloned()
    }

    /// `None` if the file is unchanged, else the number of tokens, or why the old ones stay.
    pub fn reload(&self) -> Option<Result<usize, String>> {
        let read = file::read(&self.file);
        if lock(&self.last_read).replace(read.clone()).as_ref() == Some(&read) {
            return None;
        }
        let text = read.map_err(|why| format!("{}: {why}", self.file.display()));
        let grants = text.and_then(|text| self.parse(&text).map_err(|problem| problem.in_file(&self.file)));
        Some(grants.map(|grants| {
            let count = grants.len();
            *lock(&self.grants) = grants;
            count
        }))
    }

    fn parse(&self, text: &str) -> Result<Grants, Problem> {
        let unreadable = |problem: Problem| Problem::at(problem.line(), UNREADABLE);
        let has_entries = text.lines().map(str::trim).any(|line| !line.is_empty() && !line.starts_with('#'));
        let Some(root) = has_entries.then(|| yaml::parse(text)).transpose().map_err(unreadable)? else {
            return Ok(Grants::new());
        };
        let Value::Map(entries) = &root.value else {
            return Err(Problem::at(root.line, format!("write NAME: {} for each token", self.form())));
        };
        let mut grants = Grants::new();
        for entry in entries {
            let (hash, grant) = self.read(entry)?;
            if let Some(other) = grants.insert(hash, grant.into()) {
                return Err(Problem::at(entry.line, format!("it has the same token as {}", quote(&other.name))));
            }
        }
        Ok(grants)
    }

    fn form(&self) -> String {
        let kinds = String::from_iter(self.kinds.iter().map(|kind| format!("{kind}: [KEY or PREFIX*], ")));
        format!("{{token: TEXT, {kinds}can: [{}]}}", Vec::from_iter(self.permissions.iter().cloned()).join(", "))
    }

    fn read(&self, Entry { key: name, line, node }: &Entry) -> Result<([u8; 32], Grant), Problem> {
        let (mut hashes, mut grant) = (Vec::new(), Grant { name: name.clone(), ..Grant::default() });
        for Entry { key, line, node } in node.entries() {
            let bad = |why: &str| Problem::at(*line, why).under(key).under(name);
            let list = || texts(node).ok_or_else(|| bad("write a list, such as [a, b], with no empty item"));
            match key.as_str() {
                "token" => {
                    let token =
                        text(node).map(str::trim_ascii).filter(|it| !it.is_empty() && !it.contains(char::is_control));
                    hashes.push(Sha256::digest(token.ok_or_else(|| bad("write it as text, on one line"))?).into());
                }
                "sha256" => {
                    let hash = text(node).and_then(|digits| hex::decode(digits.trim()).ok()?.try_into().ok());
                    hashes
                        .push(hash.ok_or_else(|| bad("write 64 hex digits, as `printf %s TOKEN | sha256sum` prints"))?);
                }
                "can" if list()?.iter().all(|it| self.permissions.contains(it)) => grant.can = list()?,
                "can" => return Err(bad(&format!("it has an unknown word; write {}", self.form()))),
                kind if self.kinds.contains(kind) => _ = grant.keys.insert(key.clone(), list()?),
                _ => {
                    let known =
                        Vec::from_iter(["token", "sha256", "can"].into_iter().chain(self.kinds.iter().map(|it| &**it)));
                    return Err(
                        Problem::at(*line, format!("it has an unknown key; {}", advice(key, &known))).under(name)
                    );
                }
            }
        }
        match hashes[..] {
            [hash] if !grant.keys.is_empty() && node.child("can").is_some() => Ok((hash, grant)),
            _ => Err(Problem::at(*line, format!("write {}, or sha256 in place of token", self.form())).under(name)),
        }
    }
}

fn text(node: &Node) -> Option<&str> {
    if let Value::Scalar { text, .. } = &node.value { Some(text) } else { None }
}

fn texts(node: &Node) -> Option<Vec<String>> {
    let Value::List(items) = &node.value else { return None };
    items.iter().map(|item| text(item).filter(|it| !it.is_empty()).map(str::to_owned)).collect()
}
