//! Real servers and processes for tests. tests/chaos and benches/compare include this folder by `#[path]`.
#![allow(dead_code, unused_imports, reason = "three programs share this module, and each uses a part of it")]

mod app;
mod client;
mod events;
mod examples;
mod guide;
mod http;
mod instance;
mod kafka;
mod process;
mod proxy;
mod redis;
mod schema_registry;
mod sentinels;
mod wait;

pub use self::app::{App, Spread, data, scenario, tidemark};
pub use self::client::{Client, Message, Producer, Reader};
pub use self::events::Event;
pub use self::examples::example;
pub use self::guide::guide;
pub use self::http::{Response, get};
pub use self::instance::Instance;
pub use self::kafka::*;
pub use self::process::{Output, Process, free_port, output, repository, scratch, tool, tools};
pub use self::proxy::{Held, Proxy};
pub use self::redis::*;
pub use self::schema_registry::SchemaRegistry;
pub use self::sentinels::Sentinels;
pub use self::wait::{PATIENCE, finish, wait_for, wait_for_some};
