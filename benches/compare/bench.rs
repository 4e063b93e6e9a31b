//! What the parts share: the broker, inputs that are produced once, the order of rounds, and the figures so far.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, OnceLock};
use std::thread;

use crate::contender::Contender;
use crate::job::{GROUP_SIZE, Workload};
use crate::options::{Options, Side};
use crate::peer::Java;
use crate::report::{Figures, Report};
use crate::support::{Client, Event, Kafka, KafkaOptions};

pub const PARTITIONS: i32 = 12;

pub const BROKER_JVM: &str = "-Xms1g -Xmx1g -XX:+UseParallelGC -XX:-UseDynamicNumberOfCompilerThreads";

/// A round's topics leave the disk before the next begins.
pub const DELETING: [&str; 2] = ["log.segment.delete.delay.ms=0", "log.initial.task.delay.ms=0"];

pub struct Bench {
    pub options: Options,
    /// What earlier runs measured.
    pub earlier: Report,
    kafka: LazyLock<Kafka>,
    java: OnceLock<Java>,
    inputs: Mutex<Vec<Workload>>,
    figures: Mutex<Figures>,
    warming: AtomicBool,
}

pub fn broker(advertised_port: Option<u16>) -> Kafka {
    Kafka::start(KafkaOptions {
        advertised_port,
        jvm: Some(BROKER_JVM.into()),
        properties: DELETING.map(String::from).into(),
        ..KafkaOptions::default()
    })
}

impl Bench {
    pub fn new(options: Options, earlier: Report) -> Self {
        Self {
            options,
            earlier,
            kafka: LazyLock::new(|| broker(None)),
            java: OnceLock::new(),
            inputs: Mutex::default(),
            figures: Mutex::default(),
            warming: AtomicBool::new(false),
        }
    }

    pub fn kafka(&self) -> &Kafka {
        &self.kafka
    }

    pub fn client(&self) -> Client {
        self.kafka.client()
    }

    pub fn java(&self) -> &Java {
        self.java.get_or_init(|| Java::prepare(&self.options))
    }

    pub fn scaled(&self, count: usize) -> usize {
        ((count as f64 * self.options.scale).round() as usize).max(1)
    }

    /// Unsigned terminals alone.
    pub fn members(&self, members: usize) -> Workload {
        Workload { groups: self.scaled(members / GROUP_SIZE), frames: 0, signed: false, deadlines: false }
    }

    pub fn signed(&self) -> Workload {
        Workload { signed: true, ..self.members(200_000) }
    }

    pub fn unsigned(&self) -> Workload {
        Workload { frames: 10, ..self.members(100_000) }
    }

    /// The topic that holds this workload.
    pub fn input(&self, workload: Workload) -> String {
        let known = self.inputs.lock().unwrap().clone();
        let place = known.iter().position(|&other| other == workload);
        let topic = format!("input-{}", place.unwrap_or(known.len()));
        if place.is_none() {
            produce(&self.client(), &topic, workload);
            self.inputs.lock().unwrap().push(workload);
        }
        topic
    }

    pub fn includes(&self, side: Side) -> bool {
        self.options.side.is_none_or(|only| only == side)
    }

    /// Warm-ups and then rounds, with the contenders taking turns to go first.
    pub fn alternate(&self, contenders: &[Contender], warm_ups: u32, run: impl Fn(&Contender)) {
        let mut order: Vec<_> = contenders.iter().filter(|contender| self.includes(contender.side)).collect();
        for round in 0..warm_ups + self.options.rounds {
            self.warming.store(round < warm_ups, Relaxed);
            order.iter().for_each(|contender| run(contender));
            order.reverse();
        }
    }

    /// Notes one round's value of a figure.
    pub fn record(&self, subject: &str, measure: &str, value: f64) {
        let warming = self.warming.load(Relaxed);
        eprintln!("  {subject}: {measure} = {value:.2}{}", if warming { " (warm-up)" } else { "" });
        if !warming {
            let mut figures = self.figures.lock().unwrap();
            figures
                .entry(subject.into())
                .or_default()
                .entry(measure.into())
                .or_default()
                .add(value, self.options.scale);
        }
    }

    /// The values of a figure that have been noted in this part.
    pub fn rounds(&self, subject: &str, measure: &str) -> Vec<f64> {
        let figures = self.figures.lock().unwrap();
        figures.get(subject).and_then(|measures| measures.get(measure)).map(|it| it.rounds.clone()).unwrap_or_default()
    }

    pub fn take_figures(&self) -> Figures {
        self.warming.store(false, Relaxed);
        std::mem::take(&mut self.figures.lock().unwrap())
    }
}

/// Makes a topic that holds a workload.
pub fn produce(kafka: &Client, topic: &str, workload: Workload) {
    kafka.create_topics(&[topic], PARTITIONS);
    let producer = kafka.producer();
    generate(workload, |events| events.iter().for_each(|event| producer.send(topic, event)));
    producer.flush();
}

/// Makes a workload's events on all cores, and hands them over in order.
pub fn generate(workload: Workload, mut take: impl FnMut(Vec<Event>)) {
    let (mut windows, cores) = (workload.windows().peekable(), thread::available_parallelism().unwrap().get());
    while windows.peek().is_some() {
        thread::scope(|scope| {
            let makers: Vec<_> = windows.by_ref().take(2 * cores).map(|make| scope.spawn(make)).collect();
            makers.into_iter().for_each(|maker| take(maker.join().unwrap()));
        });
    }
}
