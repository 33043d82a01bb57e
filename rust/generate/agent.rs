//! A policy playing a simulator, which only the host can step.

use super::actor::Actor;
use super::{Block, Lanes, Limits, Request, Sink, Source, Step};
use crate::error::{Error, Kind, Place, Result};
use crate::memory;
use crate::model::{Next, Policy, Start};
use crate::random::Draws;
use crate::run::{ChunkSizes, Interrupts, Purpose};

/// Finished episodes go to the sink once they have this many steps.
const BLOCK: usize = 2048;
/// A plain simulator may be slow, so the agent looks for interrupts once in this many steps.
const PLAIN_INTERVAL: usize = 8;

pub trait Simulator: Sync {
    /// Plays for `agent` until it has no more episodes to [`begin`](Agent::begin). The simulator's own
    /// randomness comes from `draws`.
    fn serve(&self, agent: &mut Agent, draws: Draws) -> Result<()>;

    fn is_compiled(&self) -> bool;
}

pub struct SimulatorSource<'a> {
    pub simulator: &'a dyn Simulator,
    pub policy: &'a Policy,
    /// `None` leaves it to the simulator.
    pub start: Option<&'a Start>,
    pub limits: Limits,
    /// Whether the result is still valid if the simulator cuts an episode of its own accord.
    pub accepts_truncation: bool,
}

impl Source for SimulatorSource<'_> {
    fn play(
        &self,
        request: Request,
        lanes: &mut Lanes,
        sink: &mut dyn Sink,
        interrupts: &mut Interrupts,
    ) -> Result<u64> {
        let Request { chunk, greedy, .. } = request;
        lanes.open[0].clear();
        let mut agent = Agent {
            source: self,
            actor: Actor::new(self.policy, greedy),
            draws: Draws::new(chunk.stream(Purpose::Play)),
            recorded: &mut lanes.open[0],
            sink,
            interrupts,
            remaining: chunk.episodes,
            steps: 0,
            began_at: 0,
            pair: 0,
            next_check: 0,
            defined: &self.policy.defined,
            certain: &self.policy.certain,
            n_actions: self.policy.n_actions as u32,
            any_cut: false,
        };
        self.simulator.serve(&mut agent, Draws::new(chunk.stream(Purpose::Simulator)))?;
        agent.began_at = agent.recorded.len();
        agent.flush()?;
        Ok(agent.steps)
    }

    fn chunk_sizes(&self) -> ChunkSizes {
        match self.simulator.is_compiled() {
            true => ChunkSizes { pilot: 4, min_steps: 1 << 13, max_steps: 1 << 19, target_chunks: 48 },
            false => ChunkSizes { pilot: 1, min_steps: 1, max_steps: 1 << 12, target_chunks: 48 },
        }
    }
}

/// How the simulator is to begin an episode.
pub enum Beginning {
    Reset,
    ResetTo(u32),
}

/// Chooses the actions for a simulator, checks what it says, and keeps the record.
pub struct Agent<'a, 'interrupts, 'host> {
    source: &'a SimulatorSource<'a>,
    actor: Actor<'a>,
    draws: Draws,
    recorded: &'a mut Vec<Step>,
    sink: &'a mut dyn Sink,
    interrupts: &'a mut Interrupts<'interrupts, 'host>,
    remaining: u64,
    steps: u64,
    /// Where in `recorded` the current episode starts.
    began_at: usize,
    /// The pair being played; or, before that, the state or pair to start from.
    pair: u32,
    /// The length of `recorded` from which a step is examined.
    next_check: usize,
    defined: &'a [bool],
    certain: &'a [u32],
    n_actions: u32,
    any_cut: bool,
}

impl Agent<'_, '_, '_> {
    /// Asks for another episode, if any remain.
    #[inline(always)]
    pub fn begin(&mut self) -> Option<Beginning> {
        if self.remaining == 0 {
            return None;
        }
        (self.remaining, self.began_at) = (self.remaining - 1, self.recorded.len());
        Some(self.source.start.map_or(Beginning::Reset, |start| self.draw_start(start)))
    }

    #[inline(never)]
    fn draw_start(&mut self, start: &Start) -> Beginning {
        self.pair = start.alias.view().draw(0, self.draws.word());
        Beginning::ResetTo(self.wanted_state(start))
    }

    /// The action for the first state of an episode.
    #[inline(always)]
    pub fn first_action(&mut self, state: i64) -> Result<u32> {
        let Some(start) = self.source.start else { return self.act(state) };
        let wanted = self.wanted_state(start);
        if state != i64::from(wanted) {
            return Err(missed_start(wanted, state));
        }
        if start.by_pair { Ok(self.pair % self.n_actions) } else { self.act(state) }
    }

    /// Records a step, and gives the next action unless the episode is over.
    /// The state is ignored on termination: a hand that has gone bust, say, has no place in the table.
    #[inline(always)]
    pub fn record(&mut self, state: i64, reward: f64, terminated: bool, truncated: bool) -> Result<Option<u32>> {
        let cut = !self.is_routine(reward, truncated) && self.examine(state, reward, terminated, truncated)?;
        self.write(state, reward, terminated, cut);
        if terminated || cut { Ok(None) } else { self.act(state).map(Some) }
    }

    /// [`Self::record`] for a step that needs no check and no draw, and so no call. Otherwise does nothing.
    #[inline(always)]
    pub fn record_at_once(
        &mut self,
        state: i64,
        reward: f64,
        terminated: bool,
        truncated: bool,
    ) -> Option<Option<u32>> {
        let action = if terminated { None } else { Some(self.certain_action(state)?) };
        (self.is_routine(reward, truncated) && self.recorded.len() < self.recorded.capacity()).then(|| {
            self.write(state, reward, terminated, false);
            action.map(|action| self.play(state, action))
        })
    }

    /// Likewise for [`Self::first_action`].
    #[inline(always)]
    pub fn first_action_at_once(&mut self, state: i64) -> Option<u32> {
        self.certain_action(state).filter(|_| self.source.start.is_none()).map(|action| self.play(state, action))
    }

    #[inline(always)]
    fn is_routine(&self, reward: f64, truncated: bool) -> bool {
        !truncated && reward.is_finite() && self.recorded.len() < self.next_check
    }

    #[inline(always)]
    fn write(&mut self, state: i64, reward: f64, terminated: bool, cut: bool) {
        let next = Next::new(if terminated { Next::UNKNOWN } else { state as u32 }, terminated, cut);
        self.recorded.push(Step { row: self.pair, next, reward });
    }

    /// All that is seldom needed: the checks on a step, the limits, interrupts and the sink. Says whether to cut.
    #[cold]
    #[inline(never)]
    fn examine(&mut self, state: i64, reward: f64, terminated: bool, truncated: bool) -> Result<bool> {
        let SimulatorSource { limits, accepts_truncation, simulator, .. } = self.source;
        let length = self.recorded.len() + 1 - self.began_at;
        let at_limit = limits.cut_at == Some(length as u32);
        if !reward.is_finite() {
            return Err(self.fault(Kind::Invalid, format!("step gave the reward {reward}, but it must be finite")));
        }
        if !terminated {
            if state as u64 >= self.defined.len() as u64 {
                return Err(self.unknown(state));
            }
            if truncated && !at_limit && !accepts_truncation {
                return Err(self.fault(
                    Kind::Truncated,
                    format!(
                        "the simulator cut an episode short after {length} steps, and a value table needs whole ones. \
                     Pass tail= a table of state values to finish such episodes with. tail=0 counts nothing after a \
                     cut, which changes the question"
                    ),
                ));
            }
            if length >= limits.max_steps && !truncated && !at_limit {
                return Err(limits.exceeded(state as u32));
            }
        }
        self.interrupts.check()?;
        if self.began_at >= BLOCK {
            self.flush()?;
        }
        // Neither this episode nor a later one can reach a limit before the next check.
        let interval = if simulator.is_compiled() { BLOCK } else { PLAIN_INTERVAL };
        let ends_here = terminated || truncated || at_limit;
        self.next_check = self.recorded.len() + interval.min(limits.first() - if ends_here { 0 } else { length });
        self.any_cut |= ends_here && !terminated;
        memory::reserve(self.recorded, interval + 1)?;
        Ok(ends_here)
    }

    #[inline(always)]
    fn act(&mut self, state: i64) -> Result<u32> {
        if let Some(action) = self.certain_action(state) {
            return Ok(self.play(state, action));
        }
        if self.defined.get(state as usize) != Some(&true) {
            return Err(self.unknown(state));
        }
        self.pair = self.actor.choose(state as u32, self.draws.word());
        Ok(self.pair - state as u32 * self.n_actions)
    }

    #[inline(always)]
    fn certain_action(&self, state: i64) -> Option<u32> {
        self.certain.get(state as usize).copied().filter(|&action| action != u32::MAX)
    }

    #[inline(always)]
    fn play(&mut self, state: i64, action: u32) -> u32 {
        self.pair = state as u32 * self.n_actions + action;
        action
    }

    #[cold]
    #[inline(never)]
    fn unknown(&self, state: i64) -> Error {
        match self.defined.get(state as usize) {
            Some(_) => Policy::undefined_in(state as usize),
            None => {
                let hint = ". If this episode began in a state where episodes end, list that in terminal=";
                let (last, hint) = (self.defined.len() - 1, self.source.start.map_or("", |_| hint));
                let message = format!("the simulator gave the state index {state}, outside 0 to {last}{hint}");
                if self.recorded.len() > self.began_at {
                    self.fault(Kind::Invalid, message)
                } else {
                    Place::NOWHERE.invalid(message)
                }
            }
        }
    }

    fn wanted_state(&self, start: &Start) -> u32 {
        if start.by_pair { self.pair / self.n_actions } else { self.pair }
    }

    #[cold]
    fn fault(&self, kind: Kind, message: String) -> Error {
        Place::pair(self.pair as usize, self.source.policy.n_actions).fault(kind, message)
    }

    /// Hands the sink the episodes before the current one.
    fn flush(&mut self) -> Result<()> {
        let (whole, may_be_cut) = (std::mem::take(&mut self.began_at), std::mem::take(&mut self.any_cut));
        self.sink.take(
            Block { steps: &mut self.recorded[..whole], has_actions: true, may_be_cut, first_row: 0 },
            self.interrupts,
        )?;
        self.recorded.drain(..whole);
        self.steps += whole as u64;
        Ok(())
    }
}

#[cold]
#[inline(never)]
fn missed_start(wanted: u32, state: i64) -> Error {
    Place::state(wanted as usize)
        .invalid(format!("reset_to was asked for this state, but gave the one with index {state}"))
}
