//! Splits events by attribute.
