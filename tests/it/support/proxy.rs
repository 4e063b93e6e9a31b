//! A loopback TCP proxy whose connections can be cut.

use std::collections::HashMap;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::{io, thread};

use super::free_port;

pub struct Proxy {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    target: Option<u16>,
    cut: bool,
    dropped: bool,
    links: HashMap<usize, Arc<[TcpStream; 2]>>,
}

impl Proxy {
    /// Listens at once, and turns connections away until `forward_to`: a broker must know this port before it starts.
    pub fn start() -> Self {
        let (port, state) = (free_port(), Arc::<Mutex<State>>::default());
        let (listener, shared) = (TcpListener::bind(("127.0.0.1", port)).unwrap(), state.clone());
        thread::spawn(move || {
            for (id, client) in listener.incoming().flatten().enumerate() {
                let mut state = shared.lock().unwrap();
                if state.dropped {
                    return;
                }
                let target = state.target.filter(|_| !state.cut);
                let Some(server) = target.and_then(|port| TcpStream::connect(("127.0.0.1", port)).ok()) else {
                    continue;
                };
                let link = Arc::new([client, server]);
                for from in 0..2 {
                    let (link, shared) = (link.clone(), shared.clone());
                    thread::spawn(move || {
                        let _ = link[from].set_nodelay(true);
                        let _ = io::copy(&mut &link[from], &mut &link[1 - from]);
                        sever(&link);
                        shared.lock().unwrap().links.remove(&id);
                    });
                }
                state.links.insert(id, link);
            }
        });
        Self { port, state }
    }

    /// Where new connections go.
    pub fn forward_to(&self, port: u16) {
        self.state.lock().unwrap().target = Some(port);
    }

    /// Closes every connection, and each new one until `mend`.
    pub fn cut(&self) {
        let mut state = self.state.lock().unwrap();
        state.cut = true;
        state.links.values().for_each(|link| sever(link));
    }

    pub fn mend(&self) {
        self.state.lock().unwrap().cut = false;
    }
}

fn sever(link: &[TcpStream; 2]) {
    for stream in link {
        let _ = stream.shutdown(Shutdown::Both);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
        self.state.lock().unwrap().dropped = true;
        // Wakes the thread that waits in accept.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
