//! All that a run left behind, the verdict on it, and the proof that the checker can fail.

use crate::job::{Findings, Outputs};
use crate::lanes::Lanes;
use crate::load::Load;
use crate::options::Options;
use crate::received::Received;
use crate::rig::{APP, Rig, lock};
use crate::state::{Logs, Shard, shards};
use crate::totals::Totals;

#[derive(Clone)]
pub struct Evidence {
    received: Received,
    groups: Outputs,
    lanes: Lanes,
    totals: Totals,
    pub logs: Logs,
    shards: Vec<Shard>,
}

type Count = fn(&Findings) -> u64;
type Doctoring = (&'static str, fn(&mut Evidence), Count);

impl Evidence {
    pub fn gather(rig: &Rig, options: &Options, received: Received) -> Self {
        Self {
            received,
            groups: Outputs::read(&rig.brokers.client, APP),
            lanes: Lanes::read(&rig.brokers.client),
            totals: Totals::read(&rig.brokers.client),
            logs: Logs::read(&rig.brokers.client, options.processors()),
            shards: {
                let stores = lock(&rig.stores);
                shards(options.processors(), |key| stores.master(key))
            },
        }
    }

    pub fn check(&self, sent: &Load, acks: &[String]) -> Findings {
        let mut findings = Findings::default();
        let held = (0..sent.wakes).filter(|&wake| Load::is_held(wake)).map(Load::wake_id);
        self.groups.check(&sent.workload, held, &self.received.repeated_forgeries, &mut findings);
        self.lanes.check(sent, acks, &mut findings);
        self.totals.check(&self.received.changes, &mut findings);
        self.logs.check(&mut findings);
        self.shards.iter().for_each(|shard| self.logs.compare(shard, true, "at the end", &mut findings));
        findings
    }

    /// Damages clean evidence in one way after another, and panics unless the right count rises each time.
    pub fn prove_the_checker(&self, sent: &Load, acks: &[String]) -> usize {
        let [lost, duplicated, stale]: [Count; 3] = [|found| found.lost, |found| found.duplicated, |found| found.stale];
        let doctorings: [Doctoring; _] = [
            ("a ledger event removed", |it| _ = it.groups.ledger.remove(1), lost),
            ("the last ledger event removed", |it| _ = it.groups.ledger.pop(), lost),
            ("a ledger event repeated", |it| repeat_last(&mut it.groups.ledger), duplicated),
            ("a count changed", |it| it.groups.ledger.last_mut().unwrap().counts.failed += 1, lost),
            ("a second completion", |it| it.groups.ledger[0].completes = true, duplicated),
            ("a group's wake repeated", |it| repeat_last(&mut it.groups.wakes), duplicated),
            ("a dead letter removed", |it| _ = it.groups.dead_letters.pop(), lost),
            ("a rejection with no cause", |it| _ = it.received.repeated_forgeries.pop(), duplicated),
            ("a digest removed", |it| _ = it.lanes.digests.remove(0), lost),
            ("nothing disclosed", |it| it.lanes.digests.iter_mut().for_each(|digest| digest.entries.clear()), lost),
            ("a watermark removed", |it| _ = it.lanes.watermarks.pop(), lost),
            ("a watermark repeated", |it| repeat_last(&mut it.lanes.watermarks), duplicated),
            ("an alarm repeated", |it| repeat_last(&mut it.lanes.alarms), duplicated),
            ("a batch of an earlier epoch", Self::backdate_a_batch, stale),
            ("Redis written by an earlier epoch", |it| it.shards[0].fence.as_mut().unwrap().0 = -1, stale),
            ("a value changed in Redis", |it| it.fullest().content.values_mut().next().unwrap().push(0), stale),
            ("a shard emptied in Redis", |it| it.fullest().content.clear(), lost),
        ];
        let of_totals: [Doctoring; _] = [
            ("a total removed", |it| _ = it.total().remove(0), lost),
            ("a total repeated", |it| repeat_last(it.total()), duplicated),
            ("a sum changed", |it| it.total().last_mut().unwrap()["sum"] = 0.into(), lost),
        ];
        let doctorings = [&doctorings[..], if sent.changes > 0 { &of_totals } else { &[] }].concat();
        for (what, doctor, count) in &doctorings {
            let mut doctored = self.clone();
            doctor(&mut doctored);
            assert!(count(&doctored.check(sent, acks)) > 0, "the checker missed this: {what}");
        }
        doctorings.len()
    }

    fn backdate_a_batch(&mut self) {
        let batch = self.logs.checkpoints.iter_mut().rfind(|checkpoint| !checkpoint.says.claim).unwrap();
        *batch.says.epoch.as_mut().unwrap() -= 1;
    }

    fn total(&mut self) -> &mut Vec<serde_json::Value> {
        self.totals.0.get_mut(&0).unwrap()
    }

    fn fullest(&mut self) -> &mut Shard {
        self.shards.iter_mut().max_by_key(|shard| shard.content.len()).unwrap()
    }
}

fn repeat_last<T: Clone>(records: &mut Vec<T>) {
    records.extend(records.last().cloned());
}
