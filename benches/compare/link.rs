//! A loopback proxy that stands for a network: it delays what passes, and counts Kafka's requests.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::support::free_port;

pub struct Link {
    pub port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    target: OnceLock<u16>,
    /// In microseconds.
    round_trip: AtomicU64,
    /// By their API keys, if Kafka is behind it.
    requests: Mutex<BTreeMap<u16, u64>>,
}

impl Link {
    /// It turns connections away until `lead_to`, since a broker must know this port before it starts.
    pub fn start() -> Self {
        let (port, shared) = (free_port(), Arc::<Shared>::default());
        let (listener, own) = (TcpListener::bind(("127.0.0.1", port)).unwrap(), shared.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(Ok(server)) = own.target.get().map(|port| TcpStream::connect(("127.0.0.1", *port))) else {
                    continue;
                };
                let [client, server] = [client, server].map(Arc::new);
                carry(client.clone(), server.clone(), own.clone(), Some(Requests::default()));
                carry(server, client, own.clone(), None);
            }
        });
        Self { port, shared }
    }

    pub fn lead_to(&self, port: u16) {
        self.shared.target.set(port).unwrap();
    }

    pub fn set_round_trip(&self, time: Duration) {
        self.shared.round_trip.store(time.as_micros() as u64, Relaxed);
    }

    /// Those since the last call.
    pub fn take_requests(&self) -> BTreeMap<u16, u64> {
        std::mem::take(&mut self.shared.requests.lock().unwrap())
    }
}

/// One thread reads and another writes, so that a delay does not limit how much is under way.
fn carry(from: Arc<TcpStream>, to: Arc<TcpStream>, shared: Arc<Shared>, mut requests: Option<Requests>) {
    let ((full, waiting), (empty, spare)) = (mpsc::channel::<(Instant, Vec<u8>, usize)>(), mpsc::channel());
    thread::spawn(move || {
        loop {
            let mut buffer = spare.try_recv().unwrap_or_else(|_| vec![0; 256 << 10]);
            let Ok(count @ 1..) = (&*from).read(&mut buffer) else { return };
            requests.iter_mut().for_each(|requests| requests.count(&buffer[..count], &shared));
            let due = Instant::now() + Duration::from_micros(shared.round_trip.load(Relaxed) / 2);
            let _ = full.send((due, buffer, count));
        }
    });
    thread::spawn(move || {
        let _ = to.set_nodelay(true);
        for (due, buffer, count) in waiting {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if (&*to).write_all(&buffer[..count]).is_err() {
                break;
            }
            let _ = empty.send(buffer);
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}

/// A Kafka request is its length in four bytes, and then its API key in two.
#[derive(Default)]
struct Requests {
    head: Vec<u8>,
    rest: usize,
}

impl Requests {
    fn count(&mut self, mut bytes: &[u8], shared: &Shared) {
        while !bytes.is_empty() {
            let passed = self.rest.min(bytes.len());
            let taken = (6 - self.head.len()).min(bytes.len() - passed);
            self.head.extend(&bytes[passed..passed + taken]);
            (self.rest, bytes) = (self.rest - passed, &bytes[passed + taken..]);
            if let [a, b, c, d, high, low] = self.head[..] {
                *shared.requests.lock().unwrap().entry(u16::from_be_bytes([high, low])).or_default() += 1;
                (self.rest, self.head) = ((u32::from_be_bytes([a, b, c, d]) as usize).saturating_sub(2), Vec::new());
            }
        }
    }
}
