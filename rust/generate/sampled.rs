//! A policy playing a known model.

use std::sync::{Arc, Mutex, PoisonError};

use super::actor::Actor;
use super::chain::{Chain, ChainWalker};
use super::direct::DirectWalker;
use super::lanes::Walker;
use super::{Epsilon, Greedy, Lanes, Limits, Request, Sink, Source, lanes};
use crate::error::Result;
use crate::model::{Model, Policy, Start};
use crate::run::{ChunkSizes, Interrupts};

/// A chain repays its building in a run with this many steps for each of its slots.
const CHAIN_FROM: f64 = 8.0;
/// Past these numbers of outcomes, a chain would miss the cache more than the model does.
const MOST_WITH_ACTIONS: usize = 1 << 16;
const MOST_WITHOUT_ACTIONS: usize = 1 << 21;

/// The policy must be defined, and play only allowed actions, wherever it can get to from `start`.
pub struct ModelSource<'a> {
    model: &'a Model,
    policy: &'a Policy,
    start: &'a Start,
    limits: Limits,
    latest: Mutex<Option<Built>>,
}

/// A chain, with the greedy pairs and ε that it was built for.
struct Built(Arc<Chain>, Option<(Vec<u32>, Epsilon)>);

impl<'a> ModelSource<'a> {
    pub fn new(model: &'a Model, policy: &'a Policy, start: &'a Start, limits: Limits) -> Self {
        Self { model, policy, start, limits, latest: Mutex::new(None) }
    }

    /// About. The row of first steps repeats those of the starts.
    fn chain_slots(&self) -> f64 {
        let cells = self.model.n_states * if self.start.by_pair { self.model.n_actions } else { 1 };
        self.model.n_outcomes as f64 * (1.0 + self.start.cells.len() as f64 / cells as f64)
    }

    fn chain(&self, greedy: Option<Greedy>, has_actions: bool) -> Result<Arc<Chain>> {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(Built(chain, built_for)) = &*latest
            && built_for.as_ref().map(|(pairs, epsilon)| Greedy { pairs, epsilon }) == greedy
        {
            return Ok(chain.clone());
        }
        let own = |pair| self.policy.probabilities[pair];
        let probability =
            |pair| greedy.map_or(own(pair), |it| it.probability(pair / self.model.n_actions, pair, own(pair)));
        let chain = Arc::new(Chain::new(self.model, self.start, probability, has_actions)?);
        *latest = Some(Built(chain.clone(), greedy.map(|greedy| (greedy.pairs.to_vec(), greedy.epsilon.clone()))));
        Ok(chain)
    }
}

impl Source for ModelSource<'_> {
    fn play(
        &self,
        request: Request,
        lanes: &mut Lanes,
        sink: &mut dyn Sink,
        interrupts: &mut Interrupts,
    ) -> Result<u64> {
        let (Request { chunk, needs_actions, greedy }, Lanes { open, buffers }) = (request, lanes);
        let most = if needs_actions { MOST_WITH_ACTIONS } else { MOST_WITHOUT_ACTIONS };
        let chain;
        let walker: &mut dyn Walker =
            if self.model.n_outcomes <= most && chunk.planned_steps >= CHAIN_FROM * self.chain_slots() {
                chain = self.chain(greedy, needs_actions)?;
                &mut ChainWalker::new(&chain, buffers)
            } else {
                &mut DirectWalker::new(self.model.alias.view(), Actor::new(self.policy, greedy), self.start, buffers)
            };
        lanes::play(walker, open, self.limits, chunk, sink, interrupts)
    }

    fn chunk_sizes(&self) -> ChunkSizes {
        ChunkSizes::NATIVE
    }

    fn may_repeat(&self) -> bool {
        !self.model.acyclic
    }
}
