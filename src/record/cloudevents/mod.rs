//! The format `cloudevents`, in both of Kafka's content modes.

mod attributes;
mod decode;
mod headers;
mod modes;
#[cfg(test)]
mod tests;
mod trace;

#[cfg(test)]
pub(crate) use attributes::SIGNED;
pub use decode::Event;
pub(crate) use modes::members;
pub use trace::Trace;
