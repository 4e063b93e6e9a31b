//! Why a record becomes a dead letter.

use std::fmt;

/// The `tidemark.reason` of a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// Not a CloudEvent, or not what its type promises.
    Malformed,
    /// Over a limit on size.
    TooLarge,
    /// Of a type that its source does not list.
    UnexpectedType,
    /// A processor keeps it until a person acts. It is no failure.
    Held,
    /// Over a limit on count.
    Limit,
    /// Rejected: a signature is required, and there is none.
    Unsigned,
    /// Rejected: the signature does not hold.
    BadSignature,
    /// Rejected: the key file does not have the key.
    UnknownKey,
    /// Rejected: the key may not sign this type.
    WrongRole,
    /// A processor or a router panicked on it.
    Panic,
    /// A sink's format or its topic would refuse it.
    Unwritable,
    /// An expression failed on it, or gave what its step cannot use.
    Expression,
    /// It came after its grace, or for a window that has closed.
    Late,
    /// Its time is over an hour after its timestamp or the clock, and a step uses event time.
    Future,
}

impl Reason {
    /// The last four are the rejections.
    pub(crate) const ALL: [Self; 14] = [
        Self::Malformed,
        Self::TooLarge,
        Self::UnexpectedType,
        Self::Held,
        Self::Limit,
        Self::Panic,
        Self::Unwritable,
        Self::Expression,
        Self::Late,
        Self::Future,
        Self::Unsigned,
        Self::BadSignature,
        Self::UnknownKey,
        Self::WrongRole,
    ];

    /// The name in headers and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::TooLarge => "too_large",
            Self::UnexpectedType => "unexpected_type",
            Self::Held => "held",
            Self::Limit => "limit",
            Self::Unsigned => "unsigned",
            Self::BadSignature => "bad_signature",
            Self::UnknownKey => "unknown_key",
            Self::WrongRole => "wrong_role",
            Self::Panic => "panic",
            Self::Unwritable => "unwritable",
            Self::Expression => "expression",
            Self::Late => "late",
            Self::Future => "future",
        }
    }
}

/// The cause of a dead letter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unfit {
    pub(crate) reason: Reason,
    pub(crate) detail: String,
}

impl Unfit {
    /// A cause. `detail` is for a person: it names what is wrong, and quotes no payload.
    pub fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into() }
    }

    /// A cause with the reason `malformed`.
    pub fn malformed(detail: impl Into<String>) -> Self {
        Self::new(Reason::Malformed, detail)
    }

    /// The same cause, after what it concerns, such as "step totals".
    #[must_use]
    pub fn of(self, what: &str) -> Self {
        Self { detail: format!("{what}: {}", self.detail), ..self }
    }
}

impl fmt::Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.reason.as_str(), self.detail)
    }
}

impl std::error::Error for Unfit {}
