//! The five rules that a partition must meet before its task runs, as one pure function.

use super::{Epoch, Fault};

/// All that admission looks at.
#[derive(Clone, Debug)]
pub(super) struct Request<'a> {
    /// No transaction of an earlier owner is still open.
    pub revocation_complete: bool,
    pub epoch: Epoch,
    /// An absent one is lower than any.
    pub current_epoch: Option<Epoch>,
    /// The offset to go on from. 0 is one.
    pub checkpoint: Option<i64>,
    pub topic: &'a str,
    pub subscription: &'a [String],
    pub load: u64,
    pub adding: u64,
    pub capacity: u64,
}

/// Proof of admission. Only [`admit`] makes one, and a task cannot restore or run without it.
#[derive(Debug)]
pub(super) struct Admission {
    epoch: Epoch,
    checkpoint: i64,
}

impl Admission {
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn checkpoint(&self) -> i64 {
        self.checkpoint
    }
}

/// Admits a task, or names every rule that it violates.
pub(super) fn admit(request: &Request) -> Result<Admission, Fault> {
    let Request { epoch, current_epoch, topic, load, adding, capacity, .. } = *request;
    let mut violated = Vec::new();
    if !request.revocation_complete {
        violated.push(("revocation", "a transaction of an earlier owner is still open".to_owned()));
    }
    if let Some(current) = current_epoch.filter(|current| epoch <= *current) {
        violated.push(("epoch", format!("its epoch {} is not above the current one, {}", epoch.0, current.0)));
    }
    if request.checkpoint.is_none() {
        violated.push(("checkpoint", "it has no offset to go on from".to_owned()));
    }
    if !request.subscription.iter().any(|subscribed| subscribed == topic) {
        violated.push(("subscription", format!("this topology does not read {topic}")));
    }
    if load.checked_add(adding).is_none_or(|sum| sum > capacity) {
        violated.push(("capacity", format!("this instance has {load} tasks, and --max-tasks is {capacity}")));
    }
    if violated.is_empty() {
        return Ok(Admission { epoch, checkpoint: request.checkpoint.unwrap_or_default() });
    }
    let (rules, details): (_, Vec<_>) = violated.into_iter().unzip();
    Err(Fault::Refused { rules, detail: details.join("; ") })
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn every_vector_names_exactly_its_violations() {
        let vectors: Vec<Value> =
            serde_json::from_str(include_str!("../../tests/data/vectors/admission.json")).unwrap();
        assert_eq!(vectors.len(), 12);
        for vector in vectors {
            let given = &vector["request"];
            let subscription: Vec<String> = serde_json::from_value(given["subscription"].clone()).unwrap();
            let request = Request {
                revocation_complete: given["revocation_complete"] == true,
                epoch: Epoch(given["epoch"].as_i64().unwrap()),
                current_epoch: given["current_epoch"].as_i64().map(Epoch),
                checkpoint: given["checkpoint"].as_i64(),
                topic: given["topic"].as_str().unwrap(),
                subscription: &subscription,
                load: given["load"].as_u64().unwrap(),
                adding: given["adding"].as_u64().unwrap(),
                capacity: given["capacity"].as_u64().unwrap(),
            };
            let rules = match admit(&request) {
                Ok(_) => vec![],
                Err(Fault::Refused { rules, .. }) => rules,
                Err(other) => panic!("{other}"),
            };
            assert_eq!(Value::from(rules), vector["violations"], "{}", vector["name"]);
        }
    }
}
