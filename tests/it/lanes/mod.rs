//! Lanes and their commands.
