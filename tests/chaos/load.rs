//! The steady load: agents' events and wakes going in, and a consumer that acks what the digests show.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use rdkafka::{Message, Offset};
use serde_json::json;

use crate::job::{GROUP_SIZE, Workload, consumer};
use crate::lanes::Digest;
use crate::options::Options;
use crate::rig::APP;
use crate::support::{Client, Event, Producer};
use crate::totals;

/// One record in so many is a wake, and one more is a change of the table.
const WAKE_EVERY: usize = 20;

/// One response, wake and change in so many is sent twice, as is every other failure, so that each run has copies.
const REPEAT_EVERY: usize = 50;

/// librdkafka can deadlock when a broker leaves. After this long with no digest, a new client reads them all again.
const SILENCE: Duration = Duration::from_secs(40);

#[derive(Clone, Copy)]
pub struct Load {
    pub workload: Workload,
    pub wakes: usize,
    pub changes: usize,
}

/// What the load's threads and the main one tell each other.
#[derive(Default)]
pub struct Dials {
    /// Records a second.
    pub rate: AtomicU64,
    /// Past this many records the load thins to a tenth, so that a long fault does not use it all up.
    pub quota: AtomicUsize,
    pub sent: AtomicUsize,
    /// The entries that the digests show as consumed, in all lanes.
    pub consumed: AtomicUsize,
    pub stop: AtomicBool,
}

/// Holds a sender to the rate on the dial.
pub struct Throttle<'a> {
    dials: &'a Dials,
    credit: f64,
    topped_up: Instant,
}

impl<'a> Throttle<'a> {
    pub fn new(dials: &'a Dials) -> Self {
        Self { dials, credit: 0.0, topped_up: Instant::now() }
    }

    /// Counts records as sent, and waits until the next may be. False if it is to stop.
    pub fn sent(&mut self, records: usize) -> bool {
        let dials = self.dials;
        dials.sent.fetch_add(records, Relaxed);
        self.credit -= records as f64;
        while self.credit < 1.0 {
            if dials.stop.load(Relaxed) {
                return false;
            }
            sleep(Duration::from_millis(10));
            let share = if dials.sent.load(Relaxed) < dials.quota.load(Relaxed) { 1.0 } else { 0.1 };
            let passed = std::mem::replace(&mut self.topped_up, Instant::now()).elapsed().as_secs_f64();
            self.credit += passed * share * dials.rate.load(Relaxed) as f64;
        }
        true
    }
}

impl Load {
    pub fn of(options: &Options) -> Self {
        let wakes = options.records / WAKE_EVERY;
        let changes = if options.has_totals() { wakes } else { 0 };
        let groups = (options.records - wakes - changes).div_ceil(3 * GROUP_SIZE);
        Self { workload: Workload { groups, frames: 2, signed: true, deadlines: true }, wakes, changes }
    }

    pub fn records(&self) -> usize {
        self.workload.records() + self.wakes + self.changes
    }

    /// These wakes have no locator.
    pub fn is_held(wake: usize) -> bool {
        wake % 101 == 50
    }

    pub fn wake_id(wake: usize) -> String {
        format!("wake-{wake}")
    }

    fn wake(wake: usize) -> Event {
        let (lane, id) = (Workload::lane_name(wake), Self::wake_id(wake));
        let locator = (!Self::is_held(wake)).then(|| json!({"path": "tides.md"}));
        let data =
            json!({"lane": lane, "kind": "note", "id": id, "summary": "Read it", "locator": locator, "hash": "1"});
        Event::new("dev.tidemark.wake.v1", &lane, data).with("id", id)
    }

    /// Sends a wake, and the change of the same number if there is one. Gives how many that was, without copies.
    fn send_others(&self, producer: &Producer, number: usize) -> usize {
        let (wake, (row, new)) = (Self::wake(number), totals::change(number));
        for _ in 0..copies(number, REPEAT_EVERY) {
            producer.send("wakes", &wake);
            if number < self.changes {
                producer.send_json("rows", &row, &json!(new.map(|(group, n)| json!({"group": group, "n": n}))));
            }
        }
        1 + usize::from(number < self.changes)
    }

    /// Sends everything, at the rate on the dial.
    pub fn send(&self, kafka: &Client, dials: &Dials) {
        let (producer, mut wakes) = (kafka.producer(), 0..self.wakes);
        let mut throttle = Throttle::new(dials);
        for (count, event) in self.workload.windows().flat_map(|make| make()).enumerate() {
            let is_failure = event.attributes.get("phase").is_some_and(|phase| phase == "error");
            for _ in 0..copies(count, if is_failure { 2 } else { REPEAT_EVERY }) {
                producer.send("responses", &event);
            }
            let wake = if count.is_multiple_of(self.workload.records() / self.wakes) { wakes.next() } else { None };
            if !throttle.sent(1 + wake.map_or(0, |wake| self.send_others(&producer, wake))) {
                return;
            }
        }
        wakes.for_each(|wake| _ = self.send_others(&producer, wake));
        producer.flush();
    }
}

fn copies(number: usize, repeat_every: usize) -> usize {
    1 + usize::from(number.is_multiple_of(repeat_every))
}

/// Acks each digest's entries and releases each held one, exactly once, so that a lost ack stalls its lane or leaves
/// a watermark missing. Returns the ids of its acks.
pub fn consume(kafka: &Client, dials: &Dials) -> Vec<String> {
    let connect = || (consumer(kafka, &format!("{APP}-digests"), Offset::Beginning).0, Instant::now());
    // Closing a client that has deadlocked never ends.
    let give_up = |client| thread::spawn(move || drop(client));
    let ((mut digests, mut heard), producer) = (connect(), kafka.producer());
    let (mut acks, mut released) = (Vec::new(), HashSet::new());
    let mut lanes = HashMap::<String, (u64, u64)>::new();
    while !dials.stop.load(Relaxed) {
        if heard.elapsed() > SILENCE {
            give_up(digests);
            (digests, heard) = connect();
        }
        let Some(Ok(message)) = digests.poll(Duration::from_millis(100)) else { continue };
        heard = Instant::now();
        let digest: Digest = serde_json::from_slice(message.payload().unwrap()).unwrap();
        let (lane, (acked, consumed)) = (&digest.lane, lanes.entry(digest.lane.clone()).or_default());
        dials.consumed.fetch_add(digest.consumed_seq.saturating_sub(*consumed) as usize, Relaxed);
        *consumed = digest.consumed_seq.max(*consumed);
        for held in digest.held.iter().filter(|held| released.insert((lane.clone(), held.seq))) {
            let data = json!({"lane": lane, "seq": held.seq, "locator": {"path": "found.md"}});
            producer.send("acks", &Event::new("dev.tidemark.release.v1", lane, data).signed("operator-1"));
        }
        if digest.ack.upto > *acked {
            *acked = digest.ack.upto;
            let data = json!({"lane": lane, "upto": digest.ack.upto, "digest": digest.revision});
            let ack = Event::new("dev.tidemark.ack.v1", lane, data);
            producer.send("acks", &ack);
            acks.push(ack.attributes["id"].clone());
        }
    }
    give_up(digests);
    producer.flush();
    acks
}
