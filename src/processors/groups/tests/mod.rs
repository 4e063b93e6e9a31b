//! The rules of groups, driven through the engine.
