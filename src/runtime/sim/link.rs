//! One process's connection to the world, which can delay, freeze, be cut or die.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::broker::Broker;
use super::redis::Redis;
use super::rolling::Period;
use super::world::Story;
use crate::record::Time;
use crate::runtime::{Fault, lock};
use crate::topology::rollouts::Rollouts;

/// All that is modelled.
pub struct Model {
    pub random: fastrand::Rng,
    pub broker: Broker,
    pub redis: Redis,
    pub rollouts: Rollouts,
    /// One for each layout, by its serial.
    pub periods: Vec<Period>,
    pub story: Story,
    pub began: Instant,
    /// Faults have ended, and all must now get done.
    pub calm: bool,
    /// The next task to read panics.
    pub panic: bool,
    /// The broker is so slow, to the end, that a transaction of two batches times out.
    pub slow: bool,
}

impl Model {
    pub fn now(&self) -> Time {
        clock(self.began)
    }

    pub fn transaction_timeout(&self) -> Duration {
        Duration::from_millis(if self.slow { 300 } else { 10_000 })
    }

    /// True for about one call in `odds`, while faults last.
    pub fn mishap(&mut self, odds: u32) -> bool {
        !self.calm && self.random.u32(..odds) == 0
    }

    pub fn tell(&mut self, what: impl std::fmt::Display) {
        self.story.log.push(format!("{:>6} ms  {what}", self.began.elapsed().as_millis()));
    }

    pub fn count(&mut self, what: &'static str) {
        *self.story.counts.entry(what).or_default() += 1;
    }
}

pub fn clock(began: Instant) -> Time {
    Time::from_millis(1_800_000_000_000 + began.elapsed().as_millis() as i64)
}

#[derive(Clone, Copy)]
pub enum Server {
    Kafka,
    Redis,
}

#[derive(Default)]
pub struct Health {
    pub dead: bool,
    pub stands_by: bool,
    pub frozen_until: Option<Instant>,
    /// For each server.
    pub cut_until: [Option<Instant>; 2],
}

#[derive(Clone)]
pub struct Link {
    pub name: String,
    pub model: Arc<Mutex<Model>>,
    pub health: Arc<Mutex<Health>>,
}

impl Link {
    pub fn model(&self) -> MutexGuard<'_, Model> {
        lock(&self.model)
    }

    /// Waits while the process is frozen, and for ever if it is dead.
    pub async fn awake(&self) {
        loop {
            let (dead, until) = {
                let health = lock(&self.health);
                (health.dead, health.frozen_until.filter(|until| *until > Instant::now()))
            };
            match until {
                _ if dead => std::future::pending().await,
                Some(until) => sleep_until(until).await,
                None => return,
            }
        }
    }

    /// One way across the network.
    pub async fn travel(&self) {
        let millis = {
            let mut model = self.model();
            if model.mishap(40) { model.random.u64(100..2_500) } else { model.random.u64(1..12) }
        };
        sleep(Duration::from_millis(millis)).await;
    }

    pub fn reaches(&self, server: Server) -> Result<(), Fault> {
        match lock(&self.health).cut_until[server as usize] {
            Some(until) if until > Instant::now() => Err(Fault::Away("the connection is cut".into())),
            _ => Ok(()),
        }
    }

    /// A request and its answer. A request under way arrives even if its sender dies, and an answer can be lost.
    pub async fn call<T>(
        &self,
        server: Server,
        request: impl FnOnce(&mut Model) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.awake().await;
        self.travel().await;
        self.reaches(server)?;
        let answer = request(&mut self.model());
        self.travel().await;
        self.awake().await;
        self.reaches(server).and(answer)
    }
}
