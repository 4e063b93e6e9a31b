//! What is known of a source's or a step's records before any is read.

use crate::record::Fields;

/// What a source or a step gives. By default it is a stream, of which nothing more is known.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Shape {
    /// Each record replaces the one before it with the same key, and a null value deletes that.
    pub is_table: bool,
    /// They are windows' results, with the headers `window.start` and `window.end`. A table then has a row for each key
    /// and window.
    pub is_windowed: bool,
    /// A row of a table of windows can change after its window has closed, as when it is joined with a plain table.
    pub outlives_windows: bool,
    /// No record is a CloudEvent.
    pub is_plain: bool,
    /// The fields of the keys.
    pub key: Fields,
    /// The fields of the values.
    pub value: Fields,
}

impl Shape {
    /// That of two inputs together.
    pub(crate) fn merge(self, other: Self) -> Self {
        Self {
            is_table: self.is_table && other.is_table,
            is_windowed: self.is_windowed || other.is_windowed,
            outlives_windows: self.outlives_windows || other.outlives_windows,
            is_plain: self.is_plain && other.is_plain,
            key: self.key.or(&other.key),
            value: self.value.or(&other.value),
        }
    }
}
