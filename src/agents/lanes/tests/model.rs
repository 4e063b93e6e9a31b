//! A seeded stream of wakes, acks, releases, forgets and restarts, checked against the rules as a plain list would keep them.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

struct Entry {
    id: String,
    hash: Option<String>,
    /// The form of its locator, or `digest` for that class.
    form: &'static str,
    held: bool,
    once_held: bool,
    /// It is for information, as it came or as it was released.
    is_info: bool,
    /// The first digest that listed it as it is now. This comes from the output alone.
    shown: Option<u64>,
}

#[derive(Default)]
struct Lane {
    pending: BTreeMap<u64, Entry>,
    hashes: BTreeMap<String, Option<String>>,
    observed: u64,
    consumed: u64,
    revision: u64,
    last_digest: Option<Value>,
}

struct Model {
    rig: Rig,
    rng: Rng,
    lanes: BTreeMap<&'static str, Lane>,
    page: usize,
    gate: &'static [&'static str],
    require_citation: bool,
    debounce: bool,
    coalesce: bool,
    ahead: usize,
    /// The outputs that have been checked.
    read: usize,
    acks: Vec<(Record<'static>, Option<&'static str>)>,
}

fn fields(form: &str) -> Value {
    match form {
        "digest" => json!({"class": "digest"}),
        form => json!({"locator": {form: "https://example.com"}}),
    }
}

impl Model {
    fn passes(&self, form: &str) -> bool {
        form == "digest" || self.gate.contains(&form)
    }

    fn form(&mut self) -> &'static str {
        self.rng.choice(["url", "url", "url", "digest", "digest", "path", "soft"]).unwrap()
    }

    fn wake(&mut self, name: &'static str) {
        let (form, id) = (self.form(), self.rng.u8(..6).to_string());
        let hash = self.rng.choice([None, Some("a"), Some("b")]).unwrap().map(str::to_owned);
        let held = !self.passes(form);
        self.rig.wake(with(json!({"lane": name, "id": id, "hash": hash, "locator": null}), fields(form)));
        let lane = self.lanes.entry(name).or_default();
        let is_info = form == "digest";
        let is_repeat = match lane.pending.values().rfind(|entry| entry.id == id) {
            Some(latest) => self.coalesce && latest.hash == hash && !latest.held && (is_info || !latest.is_info),
            None => lane.hashes.get(&id) == Some(&hash),
        };
        if hash.is_none() || !is_repeat {
            lane.observed += 1;
            lane.pending.insert(lane.observed, Entry { id, hash, form, held, once_held: held, is_info, shown: None });
        }
    }

    fn forget(&mut self, name: &'static str) {
        let (lane, is_forced, is_current) =
            (self.lanes.entry(name).or_default(), self.rng.bool(), self.rng.u8(..4) > 0);
        let (upto, force) = (lane.observed + u64::from(!is_current), is_forced.then(|| json!({"reason": "r"})));
        self.rig.operator("forget", json!({"lane": name, "upto": upto, "digest": lane.revision, "force": force}));
        if is_current && (is_forced || lane.pending.is_empty()) {
            (lane.pending, lane.hashes, lane.consumed) = (BTreeMap::new(), BTreeMap::new(), upto);
        }
    }

    fn release(&mut self, name: &'static str) {
        let (form, by_operator) = (self.form(), self.rng.u8(..4) > 0);
        let passes = self.passes(form);
        let lane = self.lanes.entry(name).or_default();
        let seq = self.rng.u64(lane.consumed..=lane.consumed + 4);
        self.rig.send(
            "release",
            with(json!({"lane": name, "seq": seq}), fields(form)),
            by_operator.then_some("operator-1"),
        );
        if let Some(entry) = lane.pending.get_mut(&seq).filter(|entry| entry.held && by_operator && passes) {
            (entry.held, entry.shown, entry.is_info) = (false, None, form == "digest");
        }
    }

    fn restart(&mut self) {
        self.wait(250);
        self.page = self.rng.usize(1..6);
        self.gate = self.rng.choice([&["url"][..], &["url", "path"]]).unwrap();
        self.require_citation = self.rng.u8(..4) == 0;
        (self.debounce, self.coalesce, self.ahead) = (self.rng.bool(), self.rng.bool(), self.rng.usize(..3));
        let Self { page, gate, require_citation, coalesce, ahead, .. } = *self;
        let debounce = if self.debounce { "debounce: 250ms, remind_after: 2s" } else { "" };
        self.rig.restart(&format!(
            "page: {page}, gate: {gate:?}, require_citation: {require_citation}, coalesce: {coalesce}, ahead: {ahead}, {debounce}"
        ));
        let entries = self.lanes.values_mut().flat_map(|lane| lane.pending.values_mut());
        for entry in entries.filter(|entry| entry.held && gate.contains(&entry.form)) {
            (entry.held, entry.shown) = (false, None);
        }
    }

    fn ack(&mut self, name: &'static str) {
        let (lane, rng) = (self.lanes.entry(name).or_default(), &mut self.rng);
        let upto = [rng.u64(..=lane.observed + 2), lane.observed, u64::MAX][rng.usize(..3)];
        let cited = [None, Some(lane.revision), Some(rng.u64(lane.revision.saturating_sub(4)..lane.revision + 3))]
            [rng.usize(..3)];
        let force = (rng.u8(..4) == 0).then(|| json!({"reason": "r"}));
        let kid =
            force.as_ref().and(rng.choice([Some("operator-1"), Some("operator-1"), Some("runner-1"), None]).unwrap());
        let ack = json!({"lane": name, "upto": upto, "digest": cited, "force": force});
        let record = event("ack", &format!("a-{}", self.acks.len()), self.rig.now, &ack.to_string());
        self.rig.feed(0, record.clone(), kid);
        self.acks.push((record, kid));

        let (mut consumed, mut skipped, mut blocked_by) = (Vec::new(), Vec::new(), Value::Null);
        while lane.consumed < upto {
            let seq = lane.consumed + 1;
            let entry = lane.pending.get(&seq);
            let seen = entry.is_some_and(|entry| match (entry.shown, cited) {
                (None, _) => false,
                (Some(shown), Some(cited)) => shown <= cited && cited <= lane.revision,
                (Some(_), None) => !self.require_citation && (entry.held || !entry.once_held),
            });
            let held = entry.is_some_and(|entry| entry.held);
            if !seen || (held && kid != Some("operator-1")) {
                blocked_by = json!({"seq": seq, "reason": if held { "held" } else { "undisclosed" }});
                break;
            }
            let Entry { id, hash, .. } = lane.pending.remove(&seq).unwrap();
            if held {
                skipped.push(seq);
            } else {
                consumed.push(json!({"seq": seq, "kind": "pr", "id": id, "hash": hash}));
                lane.hashes.insert(id, hash);
            }
            lane.consumed = seq;
        }
        let watermark = self.rig.last("watermarks");
        let found = ["consumed_seq", "consumed", "skipped", "blocked_by"].map(|field| &watermark[field]);
        assert_eq!(json!(found), json!([lane.consumed, consumed, skipped, blocked_by]), "{ack}");
    }

    fn wait(&mut self, millis: u32) {
        self.rig.wait(Period::milliseconds(millis));
        self.read_digests(millis >= 250);
    }

    fn repeat_an_ack(&mut self) {
        if let Some((record, kid)) = self.rng.choice(&self.acks).cloned() {
            self.rig.feed(0, record, kid);
            assert_eq!(self.rig.written.len(), self.read, "a repeat wrote something");
        }
    }

    /// Checks the new digests, and learns from them what has been shown. `is_quiet` says that none can be owed.
    fn read_digests(&mut self, is_quiet: bool) {
        for digest in self.rig.written[self.read..].iter().filter(|written| *written.topic == *"digests").map(data) {
            let lane = self.lanes.get_mut(digest["lane"].as_str().unwrap()).unwrap();
            lane.revision += 1;
            let of_sort =
                |held| lane.pending.iter().filter(|(_, entry)| entry.held == held).map(|(seq, _)| *seq).collect();
            let (ready, held): (Vec<u64>, Vec<u64>) = (of_sort(false), of_sort(true));
            let (listed, listed_held) = (&ready[..ready.len().min(self.page)], &held[..held.len().min(self.page)]);
            let upto = (lane.consumed..).find(|seq| !listed.contains(&(seq + 1))).unwrap();
            assert_eq!((&*seqs(&digest["entries"]), &*seqs(&digest["held"])), (listed, listed_held));
            assert_eq!(
                json!(["revision", "observed_seq", "consumed_seq", "more", "held_total"].map(|field| &digest[field])),
                json!([lane.revision, lane.observed, lane.consumed, ready.len() - listed.len(), held.len()]),
            );
            assert_eq!(
                (&digest["ack"]["upto"], digest["ack"]["command"].is_null()),
                (&json!(upto), upto == lane.consumed)
            );
            let beyond = ready[listed.len()..].iter().copied().filter(|seq| !lane.pending[seq].is_info);
            assert!(digest.get("ahead").is_none_or(|ahead| seqs(ahead) == Vec::from_iter(beyond.take(self.ahead))));
            lane.last_digest = Some(digest.clone());
            for seq in listed.iter().chain(listed_held) {
                lane.pending.get_mut(seq).unwrap().shown.get_or_insert(lane.revision);
            }
        }
        self.read = self.rig.written.len();
        for (name, lane) in &self.lanes {
            assert_eq!(self.rig.written_digest(name), lane.last_digest);
            assert_eq!(self.rig.driver.pending(0, name).map_or(0, |it| it.count), lane.pending.len() as u64);
            if let Some(last) = lane.last_digest.as_ref().filter(|_| is_quiet || !self.debounce) {
                let ready = Vec::from_iter(lane.pending.iter().filter(|(_, entry)| !entry.held));
                let (page, beyond) = ready.split_at(self.page.min(ready.len()));
                let beyond = beyond.iter().filter(|(_, entry)| !entry.is_info).take(self.ahead);
                let listed =
                    [&last["entries"], &last["ahead"]].map(|list| list.as_array().map_or(Vec::new(), |_| seqs(list)));
                assert_eq!(
                    listed.concat(),
                    Vec::from_iter(page.iter().chain(beyond).map(|(seq, _)| **seq)),
                    "{name} is stale"
                );
                assert!(lane.pending.values().next().is_none_or(|next| next.shown.is_some()), "lane {name} is stuck");
            }
            let held = lane.pending.values().filter(|entry| entry.held).count() as u64;
            assert_eq!(self.rig.driver.flag(0, name).map_or(0, |flag| flag.count), held);
        }
    }
}

/// Runs one seed's stream, checking every output, and gives the outputs.
pub(crate) fn run(seed: u64) -> Vec<Written> {
    let (rig, rng, lanes) = (Rig::new(""), Rng::with_seed(seed), BTreeMap::new());
    let (page, gate, require_citation, debounce, coalesce, ahead, read, acks) = Default::default();
    let mut model = Model { rig, rng, lanes, page, gate, require_citation, debounce, coalesce, ahead, read, acks };
    let steps = std::panic::AssertUnwindSafe(|| {
        model.restart();
        for _ in 0..150 {
            let lane = model.rng.choice(["ops", "ops", "ops", "dev"]).unwrap();
            match model.rng.u8(..48) {
                0..18 => model.wake(lane),
                18..30 => model.ack(lane),
                30..36 => model.release(lane),
                36..39 => model.repeat_an_ack(),
                39..43 => model.wait(100),
                43..46 => model.wait(900),
                46 => model.forget(lane),
                _ => model.restart(),
            }
            model.read_digests(false);
        }
    });
    assert!(std::panic::catch_unwind(steps).is_ok(), "seed {seed} failed");
    model.rig.written
}

#[test]
fn only_force_passes_a_held_entry_and_nothing_is_consumed_undisclosed() {
    let mut reached = BTreeMap::<String, u64>::new();
    for written in (1000..1100).flat_map(run).filter(|written| *written.topic == *"watermarks") {
        let watermark = data(&written);
        if watermark["forgotten"] == true {
            assert_eq!(watermark["consumed"], json!([]));
            continue;
        }
        *reached.entry(watermark["blocked_by"]["reason"].as_str().unwrap_or("whole").into()).or_default() += 1;
        for list in ["consumed", "skipped"] {
            *reached.entry(list.into()).or_default() += watermark[list].as_array().unwrap().len() as u64;
        }
    }
    assert!(reached.len() == 5 && reached.values().all(|count| *count > 100), "{reached:?}");
}
