//! Signs the events of a sink that has `sign: true`.

use std::borrow::Cow;
use std::sync::Arc;

use super::Engine;
use crate::record::{Event, Reason, Record, Unfit};
use crate::trust::Signer;

/// More than a signature's header takes, with the longest key id.
const SIGNATURE_BYTES: usize = 2_304;

/// What the sources and the types of tidemark's own events begin with.
const OWN_SOURCES: &str = "tidemark:";
const OWN_TYPES: &str = "dev.tidemark.";

impl Engine {
    /// The same engine with the key of the sinks that sign. With none they write their events unsigned.
    pub fn signing(self, signer: Option<Arc<Signer>>) -> Self {
        Self { signer, ..self }
    }

    fn signer_of(&self, topic: &str) -> Option<&Signer> {
        self.signer.as_deref().filter(|_| self.plan.signed.contains(topic))
    }

    pub(super) fn signs(&self, topic: &str) -> bool {
        self.signer_of(topic).is_some()
    }

    /// The most that signing adds to a record of this topic.
    pub(super) fn signature_size(&self, topic: &str) -> usize {
        if self.signs(topic) { SIGNATURE_BYTES } else { 0 }
    }

    /// `is_own` says that a step made the event. One that was only passed on, as by `dedupe`, is anybody's: signed, it
    /// could pass for a digest, for an ack of this key, or for a result.
    pub(super) fn sign(&self, topic: &str, record: &mut Cow<Record>, is_own: bool) -> Result<(), Unfit> {
        let Some(signer) = self.signer_of(topic) else { return Ok(()) };
        let poses = |event: Event| {
            event.source().starts_with(OWN_SOURCES)
                || event.ty().starts_with(OWN_TYPES)
                || self.plan.signing_rules.roles.iter().any(|(_, covers)| covers(&event))
        };
        if !is_own && poses(Event::decode(record)?) {
            let why = format!(
                "{topic} is signed, and this has a source or a type of tidemark's, or needs a role, though no step made it"
            );
            return Err(Unfit::new(Reason::Unwritable, why));
        }
        signer.sign(record.to_mut())
    }
}
