//! The HTTP server: probes, metrics, the API and the status page. What is public lets a program add [`Routes`].

mod access;
mod document;
mod host;
mod lookups;
mod page;
mod reply;
mod routes;
mod server;
pub(crate) mod status;
#[cfg(test)]
mod tests;
mod tokens;
mod waits;

pub(crate) use self::access::Guard;
pub use self::host::{Following, Host};
pub use self::reply::{Problem, Response};
pub use self::routes::{Request, Routes};
pub(crate) use self::server::{Backend, serve};
