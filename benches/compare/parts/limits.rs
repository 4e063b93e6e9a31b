//! What no implementation of the job can avoid: verifying the signatures, and moving the records in transactions.

use std::time::{Duration, Instant};
use std::{iter, process};

use ed25519_zebra::{Signature, SigningKey, VerificationKeyBytes, batch};
use rdkafka::consumer::Consumer;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Message, Offset};
use tidemark::internals::Verifier;

use crate::bench::Bench;
use crate::contender::Job;
use crate::job::{Workload, consumer};
use crate::meter::cpu;
use crate::support::PATIENCE;

const BATCH: usize = 1024;
/// That of a terminal's signed message.
const MESSAGE_LENGTH: usize = 700;
const COMMIT_INTERVAL: Duration = Duration::from_millis(100);

pub fn run(bench: &Bench) {
    let mut rng = fastrand::Rng::with_seed(1);
    let signers = [1, 2].map(|seed| SigningKey::from([seed; 32]));
    let keys = signers.each_ref().map(VerificationKeyBytes::from);
    let signed = (0..BATCH).map(|number| {
        let message: Vec<u8> = iter::repeat_with(|| rng.u8(..)).take(MESSAGE_LENGTH).collect();
        (number % 2, signers[number % 2].sign(&message), message)
    });
    let signed: Vec<(usize, Signature, Vec<u8>)> = signed.collect();
    let ours = Verifier::new(&keys.map(Into::into));

    let verify = |subject, batch_holds: &dyn Fn() -> bool| {
        batch_holds();
        let (batches, before) = (bench.scaled(50), cpu(process::id()));
        (0..batches).for_each(|_| assert!(batch_holds(), "{subject} refuses sound signatures"));
        bench.record(subject, "events_per_cpu_second", (batches * BATCH) as f64 / (cpu(process::id()) - before));
    };
    for _ in 0..bench.options.rounds {
        verify("verify: ed25519-zebra", &|| {
            let mut batch = batch::Verifier::new();
            signed.iter().for_each(|(key, signature, message)| batch.queue((keys[*key], *signature, message)));
            batch.verify(rand::rng()).is_ok()
        });
        verify("verify: tidemark", &|| {
            let items = signed.iter().map(|(key, signature, message)| (*key, signature.to_bytes(), &message[..]));
            ours.verify(items).into_iter().all(|holds| holds)
        });
        copy(bench, "copy: signed", bench.signed());
        copy(bench, "copy: unsigned", bench.unsigned());
    }
}

/// Reads each record and writes it again, whole, with its offset in the same transaction.
fn copy(bench: &Bench, subject: &str, workload: Workload) {
    let (job, records) = (Job::new(bench.kafka(), false), workload.records());
    let (input, output, mut config) = (bench.input(workload), job.topic("ledger"), job.kafka.config());
    config.set("transactional.id", &job.app).set("linger.ms", "20").set("queue.buffering.max.messages", "0");
    let producer: BaseProducer = config.set("retry.backoff.ms", "10").create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();

    let (start, before, mut copied) = (Instant::now(), cpu(process::id()), 0);
    let (source, _) = consumer(&job.kafka, &input, Offset::Beginning);
    while copied < records {
        assert!(start.elapsed() < 5 * PATIENCE, "the copy has stalled");
        let (began, copied_before) = (Instant::now(), copied);
        producer.begin_transaction().unwrap();
        while copied < records && (copied == copied_before || began.elapsed() < COMMIT_INTERVAL) {
            let Some(Ok(message)) = source.poll(COMMIT_INTERVAL) else { continue };
            let record = BaseRecord::to(&output).key(message.key().unwrap()).payload(message.payload().unwrap());
            let record = record.partition(message.partition()).headers(message.headers().unwrap().detach());
            producer.send(record).map_err(|(error, _)| error).unwrap();
            copied += 1;
        }
        // Deliveries are served first, since a commit that has to wait for them does so in steps of 100 ms.
        while producer.in_flight_count() > 0 {
            producer.poll(Duration::from_millis(1));
        }
        let (offsets, group) = (source.position().unwrap(), source.group_metadata().unwrap());
        producer.send_offsets_to_transaction(&offsets, &group, PATIENCE).unwrap();
        producer.commit_transaction(PATIENCE).unwrap();
    }
    bench.record(subject, "events_per_cpu_second", records as f64 / (cpu(process::id()) - before));
    bench.record(subject, "events_per_second", records as f64 / start.elapsed().as_secs_f64());
}
