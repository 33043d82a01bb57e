//! Chooses the actions for a simulator, checks what it says, and keeps the record.

use std::ops::Range;

use super::actor::{Actor, GreedyTable};
use super::{Answer, Block, Lanes, Request, Setting, Sink, Step, Stepper};
use crate::error::{Error, Kind, Place, Result};
use crate::luck::Luck;
use crate::memory;
use crate::model::{Next, Policy};
use crate::run::Interrupts;

/// Finished episodes go to the sink once they have this many steps.
const BLOCK: usize = 2048;
/// A plain simulator may be slow, so the agent looks for interrupts once in this many steps.
const PLAIN_INTERVAL: usize = 8;

/// Places in the record.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Position {
    /// Of the next step.
    pub now: usize,
    /// Of the current episode's first step.
    pub began: usize,
    /// Steps before this one have room, and cannot reach a limit.
    pub next_check: usize,
}

pub struct Agent<'a, 'interrupts, 'host> {
    pub setting: &'a Setting<'a>,
    pub luck: Luck,
    /// Their numbers in the run.
    pub episodes: Range<u64>,
    pub position: Position,
    pub recorded: &'a mut Vec<Step>,
    /// The states that a simulator may give.
    pub n_indices: u64,
    actor: Actor<'a>,
    sink: &'a mut dyn Sink,
    interrupts: &'a mut Interrupts<'interrupts, 'host>,
    flushed: u64,
    next_poll: u64,
    any_cut: bool,
}

impl<'a, 'interrupts, 'host> Agent<'a, 'interrupts, 'host> {
    pub fn new(
        setting: &'a Setting<'a>,
        Request { chunk, greedy, .. }: Request<'a>,
        lanes: &'a mut Lanes,
        sink: &'a mut dyn Sink,
        interrupts: &'a mut Interrupts<'interrupts, 'host>,
    ) -> Self {
        Self {
            setting,
            luck: chunk.luck(setting.salt),
            episodes: chunk.number..chunk.number + chunk.episodes,
            position: Position::default(),
            recorded: &mut lanes.open[0],
            n_indices: if setting.is_open { Next::UNKNOWN.into() } else { setting.policy.n_states() as u64 },
            actor: Actor::alone(setting.policy, greedy),
            sink,
            interrupts,
            flushed: 0,
            next_poll: 0,
            any_cut: false,
        }
    }

    /// Plays all the episodes. A compiled simulator has a loop like this one, in `environments/compiled/loop.py`.
    #[inline(always)]
    pub fn play(&mut self, stepper: &mut impl Stepper) -> Result<()> {
        let n_actions = self.setting.policy.n_actions as u32;
        for episode in self.episodes.clone() {
            let mut luck = self.luck.of_episode(episode);
            self.position.began = self.position.now;
            let start = self.draw_start(luck);
            let mut index = stepper.reset(start.map(|start| start.0), luck)?;
            let mut given = self.first_action(start, index)?;
            loop {
                luck = luck.next_step();
                let action = match given.take() {
                    Some(action) => action,
                    None => match stepper.rule(luck.of_policy())? {
                        Some(action) => action,
                        None => self.choose(index, luck.of_policy().word(), stepper.newcomers())?,
                    },
                };
                let (pair, answer) = (index as u32 * n_actions + action, stepper.step(action, luck)?);
                index = answer.index;
                if self.record(pair, answer)? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// The state to begin in, with any action to begin with, unless that is left to the simulator.
    #[inline(always)]
    pub fn draw_start(&self, luck: Luck) -> Option<(u32, Option<u32>)> {
        let (start, n_actions) = (self.setting.start?, self.setting.policy.n_actions as u32);
        let cell = start.alias.view().draw(0, luck.of_policy().word());
        Some(if start.by_pair { (cell / n_actions, Some(cell % n_actions)) } else { (cell, None) })
    }

    /// Checks the `index` that an episode has begun in, and gives any action that its `start` sets.
    #[inline(always)]
    pub fn first_action(&self, start: Option<(u32, Option<u32>)>, index: i64) -> Result<Option<u32>> {
        match start {
            Some((wanted, _)) if index != i64::from(wanted) => Err(self.missed_start(wanted, index)),
            _ if index as u64 >= self.n_indices => Err(Place::NOWHERE.invalid(self.outside(index))),
            _ => Ok(start.and_then(|start| start.1)),
        }
    }

    /// The policy's action in a state.
    #[inline(always)]
    pub fn choose(&self, index: i64, word: u64, newcomers: Option<&Policy>) -> Result<u32> {
        let (policy, state) = (self.setting.policy, index as u32);
        let place = state.wrapping_sub(policy.n_states() as u32);
        let (state, pair) = match (policy.defined.get(state as usize), newcomers) {
            (Some(true), _) => (state, self.actor.choose_alone(state, word)),
            (None, Some(newcomers)) if newcomers.defined[place as usize] => {
                (place, newcomers.alias.view().draw(place, word))
            }
            _ => return Err(Policy::undefined_in(state as usize)),
        };
        Ok(pair - state * policy.n_actions as u32)
    }

    /// The pair that each known state plays unless it explores, and how often it does.
    pub fn greedy(&self) -> GreedyTable<'_> {
        self.actor.greedy.unwrap_or_default()
    }

    /// Records a step, and says whether the episode is over.
    #[inline(always)]
    pub fn record(&mut self, pair: u32, answer: Answer) -> Result<bool> {
        let Answer { index, reward, terminated, truncated } = answer;
        let is_routine = self.position.now < self.position.next_check
            && !truncated
            && reward.is_finite()
            && (terminated || (index as u64) < self.n_indices);
        let cut = !is_routine && self.examine(pair, answer)?;
        let next = Next::new(if terminated { Next::UNKNOWN } else { index as u32 }, terminated, cut);
        self.recorded[self.position.now] = Step { row: pair, next, reward };
        self.position.now += 1;
        Ok(terminated || cut)
    }

    /// Hands over the last episodes, and counts all the steps.
    pub fn finish(mut self) -> Result<u64> {
        self.position.began = self.position.now;
        self.flush()?;
        Ok(self.flushed)
    }

    /// All that is seldom needed: the checks on a step, the limits, interrupts and the sink. Says whether to cut.
    #[inline(never)]
    fn examine(&mut self, pair: u32, Answer { index, reward, terminated, truncated }: Answer) -> Result<bool> {
        let Setting { limits, accepts_truncation, is_compiled, policy, .. } = self.setting;
        let place = || Place::pair(pair as usize, policy.n_actions);
        let length = self.position.now + 1 - self.position.began;
        let at_limit = limits.cut_at == Some(length as u32);
        if !reward.is_finite() {
            return Err(place().invalid(format!("step gave the reward {reward}, but it must be finite")));
        }
        if !terminated {
            if index as u64 >= self.n_indices {
                return Err(place().invalid(self.outside(index)));
            }
            if truncated && !at_limit && !accepts_truncation {
                return Err(place().fault(
                    Kind::Truncated,
                    format!(
                        "the simulator cut an episode short after {length} steps, and a value table needs whole ones. \
                     Pass tail= a table of state values to finish such episodes with. tail=0 counts nothing after a \
                     cut, which changes the question"
                    ),
                ));
            }
            if length >= limits.max_steps && !truncated && !at_limit {
                return Err(limits.exceeded(index as u32));
            }
        }
        let interval = if *is_compiled { BLOCK } else { PLAIN_INTERVAL };
        if self.flushed + self.position.now as u64 >= self.next_poll {
            self.next_poll = self.flushed + (self.position.now + interval) as u64;
            self.interrupts.check()?;
        }
        if self.position.began >= BLOCK {
            self.flush()?;
        }
        // Neither this episode nor a later one can reach a limit before the next check.
        let ends_here = terminated || truncated || at_limit;
        let routine = interval.min(limits.first() - if ends_here { 0 } else { length });
        self.position.next_check = self.position.now + routine;
        self.any_cut |= ends_here && !terminated;
        memory::scratch(self.recorded, self.position.next_check + 1)?;
        Ok(ends_here)
    }

    #[cold]
    fn outside(&self, index: i64) -> String {
        let hint = ". If this episode began in a state where episodes end, list that in terminal=";
        let (last, hint) = (self.n_indices - 1, self.setting.start.map_or("", |_| hint));
        format!("the simulator gave the state index {index}, outside 0 to {last}{hint}")
    }

    #[cold]
    fn missed_start(&self, wanted: u32, index: i64) -> Error {
        let other = if self.setting.is_open { "another".into() } else { format!("the one with index {index}") };
        Place::state(wanted as usize).invalid(format!("reset_to was asked for this state, but gave {other}"))
    }

    /// Hands the sink the episodes before the current one.
    fn flush(&mut self) -> Result<()> {
        let (Position { now, began, .. }, may_be_cut) = (self.position, std::mem::take(&mut self.any_cut));
        let steps = &mut self.recorded[..began];
        self.sink
            .take(Block { steps, has_actions: true, may_be_cut, are_singles: false, first_row: 0 }, self.interrupts)?;
        self.recorded.copy_within(began..now, 0);
        (self.position.now, self.position.began) = (now - began, 0);
        self.flushed += began as u64;
        Ok(())
    }
}
