//! The keys that may act as an operator, and those whose outputs are believed.

use tidemark::{Event, Setup, Topology, Verdict};

pub(super) const OPERATOR: &str = "operator";
pub(super) const PROCESSOR: &str = "processor";

pub(super) fn signed_by(kids: &[String], verdict: &Verdict) -> bool {
    verdict.kid().is_some_and(|kid| kids.iter().any(|listed| listed == kid))
}

/// `None` if the topology has no keys, so that anyone may act as one.
#[derive(Debug)]
pub(super) struct Operators(Option<Vec<String>>);

impl Operators {
    pub fn of(setup: &Setup) -> Self {
        Self(setup.has_keys().then(|| setup.role(OPERATOR).to_vec()))
    }

    pub fn admit(&self, verdict: &Verdict) -> bool {
        self.0.as_ref().is_none_or(|operators| signed_by(operators, verdict))
    }
}

/// Who signed an event, as the end of a sentence.
pub(super) fn signer(verdict: &Verdict) -> String {
    verdict.kid().map_or("this event is unverified".to_owned(), |kid| format!("this event is signed by {kid}"))
}

/// The processor of this application that an event names as its source, in any generation, or by its `was`.
pub(super) fn writer<'e>(topology: &'e Topology, event: &'e Event) -> Option<&'e str> {
    let path = event.source().split('?').next()?.strip_prefix("tidemark://")?;
    let name = path.strip_prefix(topology.application())?.strip_prefix('/')?;
    Some(topology.renamed(name).unwrap_or(name))
}

/// A processor's source as it was before any renaming.
pub(super) fn first_source(source: &str) -> String {
    let first = || {
        let (rest, first) = source.split_once("was=").filter(|(rest, _)| rest.ends_with(['?', '&']))?;
        let (path, query) = rest.split_at(rest.find('?')?);
        Some(format!("{}/{first}{}", path.rsplit_once('/')?.0, query.trim_end_matches(['?', '&'])))
    };
    first().unwrap_or_else(|| source.to_owned())
}

/// Tells what some processors wrote from what only says so.
pub(super) struct Provenance {
    topology: Topology,
    processors: Vec<String>,
}

impl Provenance {
    /// `None` unless the topology lists the role `processor`.
    pub fn of(topology: &Topology, processors: &[&str]) -> Option<Self> {
        let processors = processors.iter().map(|name| (*name).to_owned()).collect();
        topology.role(PROCESSOR).map(|_| Self { topology: topology.clone(), processors })
    }

    /// Why an event is not believed, if it is not.
    pub fn check(&self, event: &Event) -> Result<(), String> {
        if event.attribute("signature").is_none() {
            return Err("it is not signed".into());
        }
        let verdict = self.topology.judge(event, None).map_err(|why| why.to_string())?;
        if !signed_by(self.topology.role(PROCESSOR).unwrap_or_default(), &verdict) {
            return Err(format!("key {:?} is not in the role {PROCESSOR}", verdict.kid().unwrap_or_default()));
        }
        match writer(&self.topology, event) {
            Some(name) if self.processors.iter().any(|own| own == name) => Ok(()),
            _ => Err(format!("its source is {:?}, and not {}", event.source(), self.processors.join(" or "))),
        }
    }
}
