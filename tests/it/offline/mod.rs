//! Commands that need no servers.
