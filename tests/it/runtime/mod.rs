//! Hand-offs, recovery and outages on real servers.
