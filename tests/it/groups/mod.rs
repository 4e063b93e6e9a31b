//! Trust and group ledgers.
