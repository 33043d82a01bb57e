//! Limits on the length of an episode.

use crate::error::{Error, Kind, Place};

/// How long a played episode may go on.
#[derive(Clone, Copy)]
pub struct Limits {
    /// It is cut after this many steps.
    pub cut_at: Option<u32>,
    /// It is taken to be endless, which is an error, past this many.
    pub max_steps: usize,
}

impl Limits {
    /// The length at which one limit or the other is reached.
    pub(super) fn first(&self) -> usize {
        self.cut_at.map_or(self.max_steps, |cut_at| self.max_steps.min(cut_at as usize))
    }

    pub(super) fn exceeded(&self, state: u32) -> Error {
        Place::state(state as usize).fault(
            Kind::NonTerminating,
            format!(
                "an episode is still going after max_steps={} steps. If the policy does end its episodes, raise \
             max_steps; if not, use gamma < 1",
                self.max_steps
            ),
        )
    }
}
