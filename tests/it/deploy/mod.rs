//! The chart, the package and secured clusters.
