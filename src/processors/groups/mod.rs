//! The ledger of each group of members.
