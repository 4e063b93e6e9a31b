//! Checks a groups job's committed outputs against the workload that was sent.

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use serde::Deserialize;
use serde_json::Value;

use super::{Findings, GROUP_SIZE, Workload, header, scan};
use crate::support::Client;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub running: i32,
    pub succeeded: i32,
    pub failed: i32,
    pub verified: i32,
    pub rejected: i32,
    pub conflicts: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Running,
    Succeeded,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reason {
    All,
    Deadline,
    #[serde(other)]
    Other,
}

/// One ledger event.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub group: usize,
    pub revision: u64,
    /// Its type says that it completes the group.
    pub completes: bool,
    pub counts: Counts,
    /// The member's number, how it stands, and whether that is verified.
    pub member: Option<(usize, Status, bool)>,
    reason: Option<Reason>,
}

impl Row {
    pub fn parse(message: &BorrowedMessage) -> Self {
        #[derive(Deserialize)]
        struct Member<'a> {
            id: &'a str,
            status: Status,
            trust: Option<&'a str>,
        }
        #[derive(Deserialize)]
        struct Data<'a> {
            group: &'a str,
            revision: u64,
            status: &'a str,
            reason: Option<Reason>,
            running: i32,
            succeeded: i32,
            failed: i32,
            verified: i32,
            rejected: i32,
            conflicts: i32,
            member: Option<Member<'a>>,
        }
        let payload = message.payload().unwrap_or_default();
        let Data { group, revision, status, reason, running, succeeded, failed, verified, rejected, conflicts, member } =
            serde_json::from_slice(payload)
                .unwrap_or_else(|why| panic!("not a ledger event ({why}): {}", String::from_utf8_lossy(payload)));
        assert_eq!(message.key(), Some(group.as_bytes()), "a ledger event is keyed by its group");
        assert_eq!(status == "completed", reason.is_some(), "a completed group has a reason, and no other has");
        let number = |name: &str| name.rsplit('-').next().unwrap().parse().expect("a name that was sent");
        Self {
            group: number(group),
            revision,
            completes: header(message, "ce_type") == "dev.tidemark.group.completed.v1",
            counts: Counts { running, succeeded, failed, verified, rejected, conflicts },
            member: member.map(|member| (number(member.id), member.status, member.trust == Some("verified"))),
            reason,
        }
    }
}

/// What the topics APP-ledger, APP-wakes and APP-dead-letters hold.
#[derive(Clone, Default)]
pub struct Outputs {
    pub ledger: Vec<Row>,
    /// Group, lane and class.
    pub wakes: Vec<[String; 3]>,
    /// Reason, and the member or else the event's id.
    pub dead_letters: Vec<[String; 2]>,
}

#[derive(Clone, Default)]
struct Seen {
    revision: u64,
    counts: Counts,
    completed: bool,
}

impl Outputs {
    pub fn read(kafka: &Client, app: &str) -> Self {
        let mut outputs = Self::default();
        scan(kafka, &format!("{app}-ledger"), |message| outputs.ledger.push(Row::parse(message)));
        scan(kafka, &format!("{app}-wakes"), |message| {
            let wake: Value = serde_json::from_slice(message.payload().unwrap()).unwrap();
            outputs.wakes.push(["id", "lane", "class"].map(|field| wake[field].as_str().unwrap_or_default().into()));
        });
        scan(kafka, &format!("{app}-dead-letters"), |message| {
            let member = Some(header(message, "ce_correlationid")).filter(|member| !member.is_empty());
            let what = member.unwrap_or_else(|| header(message, "ce_id"));
            outputs.dead_letters.push([header(message, "tidemark.reason").into(), what.into()]);
        });
        outputs
    }

    /// `held` has the ids of the wakes that must be dead letters too. `repeated_forgeries` has a member for each
    /// further copy of its forged terminal, which is rejected again.
    pub fn check(
        &self,
        sent: &Workload,
        held: impl Iterator<Item = String>,
        repeated_forgeries: &[usize],
        findings: &mut Findings,
    ) {
        self.check_ledger(sent, repeated_forgeries, findings);
        let wakes = (0..sent.groups).map(|group| {
            let sound = !sent.is_overdue(group) && (0..GROUP_SIZE).all(|n| Workload::succeeds(group * GROUP_SIZE + n));
            [
                Workload::group_name(group),
                Workload::lane_name(group),
                if sound { "digest" } else { "actionable" }.into(),
            ]
        });
        findings.compare("the wake", wakes, self.wakes.iter().cloned());
        let forged = sent.forged_members().chain(repeated_forgeries.iter().copied());
        let dead_letters = forged.map(|member| ["bad_signature".into(), Workload::member_name(member)]);
        let dead_letters = dead_letters.chain(held.map(|id| ["held".into(), id]));
        findings.compare("the dead letter", dead_letters, self.dead_letters.iter().cloned());
    }

    /// Each event must be the next revision, and differ from the last by exactly one input's effect.
    fn check_ledger(&self, sent: &Workload, repeated_forgeries: &[usize], findings: &mut Findings) {
        let (mut groups, mut members) = (vec![Seen::default(); sent.groups], vec![None; sent.members()]);
        for row in &self.ledger {
            let seen = &mut groups[row.group];
            if !findings.follow(format_args!("group {}: revision", row.group), &mut seen.revision, row.revision) {
                continue;
            }
            let mut due = seen.counts;
            if row.counts.rejected > due.rejected {
                due.rejected += 1;
            } else if let Some((member, status, verified)) = row.member {
                let before = members[member].replace(status);
                if before.is_some_and(|before| before != Status::Running || status == Status::Running) {
                    findings.duplicate(1, format_args!("a member counted again: {row:?}"));
                }
                due.running += i32::from(status == Status::Running) - i32::from(before == Some(Status::Running));
                due.succeeded += i32::from(status == Status::Succeeded);
                due.failed += i32::from(status == Status::Failed);
                due.verified += i32::from(status != Status::Running && sent.signed);
                if member / GROUP_SIZE != row.group || verified != (status != Status::Running && sent.signed) {
                    findings.lose(1, format_args!("a member in the wrong group, or wrongly trusted: {row:?}"));
                }
            }
            let overdue = sent.is_overdue(row.group);
            let reason =
                (seen.completed || row.completes).then_some(if overdue { Reason::Deadline } else { Reason::All });
            let early = row.completes && !overdue && due.succeeded + due.failed != GROUP_SIZE as i32;
            if row.completes && seen.completed {
                findings.duplicate(1, format_args!("a second completion: {row:?}"));
            } else if row.counts != due || row.reason != reason || early {
                findings.lose(1, format_args!("{due:?} and reason {reason:?} were due, not {row:?}"));
            }
            seen.counts = row.counts;
            seen.completed |= row.completes;
        }

        for (group, seen) in groups.iter().enumerate() {
            let range = group * GROUP_SIZE..(group + 1) * GROUP_SIZE;
            let again = repeated_forgeries.iter().filter(|&member| range.contains(member)).count();
            let (due, last) = (sent.revisions(group) + again as u64, seen.revision);
            let forged = (range.clone().filter(|&member| sent.is_forged(member)).count() + again) as i32;
            let ending = |member| if Workload::succeeds(member) { Status::Succeeded } else { Status::Failed };
            let wrong = range.filter(|&member| members[member] != Some(ending(member))).count() as u64;
            if last > due {
                findings.duplicate(last - due, format_args!("group {group} has {last} revisions for {due} inputs"));
            } else if last < due {
                findings.lose(due - last, format_args!("group {group} has {last} of {due} revisions"));
            } else if wrong > 0 || !seen.completed || seen.counts.rejected != forged {
                findings.lose(wrong.max(1), format_args!("group {group} ends wrongly, at {:?}", seen.counts));
            }
        }
    }
}
