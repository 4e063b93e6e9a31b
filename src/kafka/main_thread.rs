//! Keeps librdkafka's main thread still during a call that would race with it.
//!
//! A request that goes to partitions' leaders looks them up on the caller's thread. If one is not known, the look-up
//! subscribes to changes of metadata and goes on using its state. A change has the main thread run the same look-up,
//! and either thread may then free that state under the other.

use std::ffi::c_void;
use std::ptr;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use rdkafka::bindings::{self as rd, rd_kafka_admin_op_t as Op};
use rdkafka::types::RDKafkaErrorCode;

use super::ffi::Owned;
use super::{Client, Error};
use crate::runtime::lock;

struct Gate {
    arrived: mpsc::Sender<()>,
    /// Locked while the main thread must wait.
    closed: Mutex<()>,
}

unsafe extern "C" fn wait_at(_: *mut rd::rd_kafka_t, gate: *mut c_void) {
    // SAFETY: the gate outlives the queue that calls this.
    let gate = unsafe { &*gate.cast::<Gate>() };
    let _ = gate.arrived.send(());
    drop(lock(&gate.closed));
}

impl Client {
    /// Makes a call while the main thread waits, so the call must be brief and must not wait for that thread.
    ///
    /// The request here serves only to cause a callback. Its timeout is zero, so the main thread fails it without asking
    /// a broker, and calls back as it queues that answer.
    pub(super) fn with_main_thread_paused(
        &self,
        timeout: Duration,
        call: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (arrived, arrival) = mpsc::channel();
        let gate = Gate { arrived, closed: Mutex::default() };
        // SAFETY: `self` keeps the client alive. The locals drop in reverse: the gate opens, and then the queue is
        // destroyed, which waits for a callback under way and allows no other.
        unsafe {
            let options = rd::rd_kafka_AdminOptions_new(self.native(), Op::RD_KAFKA_ADMIN_OP_DESCRIBECLUSTER);
            let options = Owned::new(options, rd::rd_kafka_AdminOptions_destroy)?;
            rd::rd_kafka_AdminOptions_set_request_timeout(options.get(), 0, ptr::null_mut(), 0);
            let queue = Owned::new(rd::rd_kafka_queue_new(self.native()), rd::rd_kafka_queue_destroy)?;
            let _closed = lock(&gate.closed);
            rd::rd_kafka_queue_cb_event_enable(queue.get(), Some(wait_at), ptr::from_ref(&gate).cast_mut().cast());
            rd::rd_kafka_DescribeCluster(self.native(), options.get(), queue.get());
            let busy = |_| Error::new(RDKafkaErrorCode::OperationTimedOut, "librdkafka's main thread does not answer");
            arrival.recv_timeout(timeout).map_err(busy)?;
            call()
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::thread;

    use rdkafka::mocking::MockCluster;

    use super::super::admin::ASK_TIMEOUT;
    use super::super::{Client, Settings};
    use crate::runtime::{Edge, TaskId};

    /// The fault is a race inside the client, which any server's metadata sets off. It ends the process.
    #[test]
    fn requests_for_partitions_with_no_known_leader_survive_changes_of_metadata() {
        let server = MockCluster::new(1).unwrap();
        server.create_topic("known", 1, 1).unwrap();
        let client = Client::new(&Settings::new(server.bootstrap_servers(), None)).unwrap();
        let is_done = AtomicBool::new(false);
        let ask = |asker: usize| {
            for round in 0..4_000 {
                // The client looks a new topic up, and knows that the other has no such partition.
                let topic = if round % 2 == 0 { format!("new-{asker}-{round}") } else { "known".into() };
                let id = TaskId { topic: topic.into(), partition: 1 };
                let answer = match asker % 2 {
                    0 => client.offsets(&[id], Edge::End).map(drop),
                    _ => client.purge(&[(id, 1)]),
                };
                assert!(answer.is_err());
            }
        };
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    while !is_done.load(Ordering::Relaxed) {
                        client.metadata(ASK_TIMEOUT).unwrap();
                    }
                });
            }
            let askers = Vec::from_iter((0..4).map(|asker| scope.spawn(move || ask(asker))));
            let ends = Vec::from_iter(askers.into_iter().map(|asker| asker.join()));
            is_done.store(true, Ordering::Relaxed);
            assert!(ends.iter().all(Result::is_ok));
        });
        assert_eq!(client.offsets(&TaskId::all("known", 1), Edge::End).unwrap(), [0]);
    }
}
