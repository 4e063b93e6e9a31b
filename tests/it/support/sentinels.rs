//! A master and a replica under Sentinel, which can be failed over again and again.

use super::{Redis, wait_for};

pub struct Sentinels {
    /// The master and the replica, in no fixed order.
    pub nodes: [Redis; 2],
    pub sentinel: Redis,
}

impl Sentinels {
    /// What Sentinel calls the master.
    pub const NAME: &str = "main";

    pub fn start() -> Self {
        let nodes = [(); 2].map(|()| Redis::start(&[]));
        let port = nodes[0].port;
        Self::join(nodes, Redis::start(&["--sentinel"]), port)
    }

    /// Makes the first node the master. Its peers reach it at `master_port`, which may be its TLS port.
    pub fn join(nodes: [Redis; 2], sentinel: Redis, master_port: u16) -> Self {
        let port = master_port.to_string();
        nodes[1].command::<()>(&["REPLICAOF", "127.0.0.1", &port]);
        // Sentinel looks for replicas at once, and then only every ten seconds.
        wait_for("the replica to follow", || follows(&nodes[1]));
        sentinel.command::<()>(&["SENTINEL", "MONITOR", Self::NAME, "127.0.0.1", &port, "1"]);
        sentinel.command::<()>(&["SENTINEL", "SET", Self::NAME, "failover-timeout", "5000"]);
        Self { nodes, sentinel }
    }

    /// The node that Sentinel names.
    pub fn master(&self) -> &Redis {
        let (_, port): (String, String) = self.sentinel.command(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::NAME]);
        let serves = |node: &&Redis| {
            let tls_port = || node.try_command::<Vec<String>>(&["CONFIG", "GET", "tls-port"]).unwrap_or_default();
            node.port.to_string() == port || tls_port().contains(&port)
        };
        self.nodes.iter().find(serves).expect("Sentinel names one of its nodes")
    }

    /// Has Sentinel promote the replica, and returns once it names the new master. The old master takes writes
    /// for some seconds more, and loses them when Sentinel makes it a replica.
    pub fn fail_over(&self) {
        let old = self.master().port;
        wait_for("Sentinel to promote the replica", || {
            let promoted = self.master().port != old;
            if !promoted && self.nodes.iter().any(follows) {
                // Refused while one is under way, or until Sentinel has seen the replica.
                let _ = self.sentinel.try_command::<()>(&["SENTINEL", "FAILOVER", Self::NAME]);
            }
            promoted
        });
    }

    /// Waits until one node is a replica that has caught up with the other.
    pub fn wait_settled(&self) {
        wait_for("the replica to follow", || self.nodes.iter().any(follows));
    }
}

fn follows(node: &Redis) -> bool {
    node.try_command::<String>(&["INFO", "replication"]).is_ok_and(|info| info.contains("master_link_status:up"))
}
