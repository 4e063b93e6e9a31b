//! The signer, the verifier and the engine, for this repository's benchmarks and fuzzers. Not part of the API.

pub mod fuzz;

use std::hint::black_box;
use std::path::Path;

use crate::engine::{Input, MemoryDriver};
use crate::record::{Event, Origin, Record};
use crate::topology::{Registry, Topology};
use crate::trust::verify::{Check, PublicKey};
use crate::trust::{self, Signer};

/// A Kafka record.
#[derive(Clone, Debug)]
pub struct Message(Record<'static>);

impl Message {
    /// An event in binary mode.
    pub fn new(attributes: &[(&str, &str)], data: &[u8]) -> Self {
        let header = |(name, value): &(&str, &str)| {
            (format!("ce_{name}").into_bytes().into(), Some(value.as_bytes().to_vec().into()))
        };
        let headers = attributes.iter().map(header).collect();
        Self(Record { value: Some(data.to_vec().into()), headers, ..Record::default() })
    }

    /// Signs the event with the key of this seed, under this id. It panics if the record holds no event.
    pub fn signed(mut self, seed: [u8; 32], kid: &str) -> Self {
        Signer::new(seed, kid).sign(&mut self.0).expect("the record holds an event");
        self
    }
}

/// The public key of a seed.
pub fn public_key(seed: [u8; 32]) -> [u8; 32] {
    Signer::new(seed, "").public_key()
}

/// The product's verifier alone, with no event around it.
pub struct Verifier(Vec<PublicKey>);

impl Verifier {
    /// It panics on a key that a key file could not hold.
    pub fn new(keys: &[[u8; 32]]) -> Self {
        Self(keys.iter().map(|key| PublicKey::new(*key).expect("a sound public key")).collect())
    }

    /// Whether each signature holds. An item is a key's index, a signature and a message.
    pub fn verify<'a>(&'a self, items: impl IntoIterator<Item = (usize, [u8; 64], &'a [u8])>) -> Vec<bool> {
        let check = |(key, signature, message)| Check { key: &self.0[key], signature, message };
        trust::verify::verify(&items.into_iter().map(check).collect::<Vec<_>>())
    }
}

/// A topology in one thread with no servers, fed through its first source.
pub struct Pipeline(MemoryDriver);

impl Pipeline {
    /// Loads a topology file.
    pub fn new(file: &Path) -> Result<Self, String> {
        Ok(Self(MemoryDriver::new(Topology::load(file, &Registry::default()).map_err(|why| why.to_string())?.plan)))
    }

    /// Only decodes, and counts the events.
    pub fn decode(&self, batch: &[Message]) -> usize {
        batch.iter().filter(|message| black_box(Event::decode(&message.0)).is_ok()).count()
    }

    /// Only decodes and judges, and counts the verified events.
    pub fn judge(&self, batch: &[Message]) -> usize {
        let events: Vec<_> = batch.iter().filter_map(|message| Event::decode(&message.0).ok()).collect();
        let events: Vec<_> =
            events.iter().map(|event| (event, Origin { topic: "", partition: 0, offset: 0 })).collect();
        let plan = self.0.plan();
        let verdicts = trust::judge(plan.keys.as_deref(), &plan.sources[0].policy, &events);
        verdicts.iter().flatten().filter(|verdict| verdict.is_verified()).count()
    }

    /// Takes a batch through the whole topology, and counts the records written.
    pub fn feed(&mut self, batch: &[Message]) -> Result<usize, String> {
        let topic = self.0.plan().sources[0].topics.to_string();
        let inputs: Vec<_> =
            batch.iter().map(|message| Input { origin: Origin::new(&topic, 0, 0), record: &message.0 }).collect();
        let mut written = 0;
        self.0.feed(&inputs, &mut |_| written += 1)?;
        Ok(written)
    }
}
