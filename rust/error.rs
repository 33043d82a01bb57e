//! What can go wrong. Errors carry indices; the caller knows the labels.

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{message}")]
    Fault { kind: Kind, place: Place, message: String },
    #[error("this needs {bytes:.0} bytes ({:.1} GB) more memory than is available", bytes / 1e9)]
    OutOfMemory { bytes: f64 },
    /// Another thread has failed, and has the error to report.
    #[error("stopped")]
    Stopped,
    /// Raised by the caller's own code: a simulator, a schedule or a signal handler.
    #[error(transparent)]
    Host(Box<dyn std::error::Error + Send + Sync>),
}

/// Callers act on some faults, so those have kinds of their own.
#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Invalid,
    NonTerminating,
    /// A simulator cut an episode of its own accord.
    Truncated,
}

/// The state and action at fault, as far as there are any.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct Place {
    pub state: Option<usize>,
    pub action: Option<usize>,
}

impl Place {
    pub const NOWHERE: Self = Self { state: None, action: None };

    pub fn state(state: usize) -> Self {
        Self { state: Some(state), action: None }
    }

    pub fn pair(pair: usize, n_actions: usize) -> Self {
        Self { state: Some(pair / n_actions), action: Some(pair % n_actions) }
    }

    #[cold]
    pub fn invalid(self, message: impl Into<String>) -> Error {
        self.fault(Kind::Invalid, message)
    }

    #[cold]
    pub fn fault(self, kind: Kind, message: impl Into<String>) -> Error {
        Error::Fault { kind, place: self, message: message.into() }
    }
}
