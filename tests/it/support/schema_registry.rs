//! A Schema Registry that is not ours: tests/services/registry.

use std::net::TcpStream;

use super::{Process, Proxy, free_port, tool};

pub struct SchemaRegistry {
    /// The only way in.
    pub link: Proxy,
    _process: Process,
}

impl SchemaRegistry {
    pub fn start(args: &[&str]) -> Self {
        let (port, link, mut command) = (free_port(), Proxy::start(), tool("schema-registry"));
        command.args(["-listen", &format!("127.0.0.1:{port}")]).args(args);
        let process = Process::spawn("schema-registry", command);
        process.wait_until("it listens", || TcpStream::connect(("127.0.0.1", port)).ok());
        link.forward_to(port);
        Self { link, _process: process }
    }

    pub fn url(&self, scheme: &str) -> String {
        format!("{scheme}://127.0.0.1:{}", self.link.port)
    }
}
