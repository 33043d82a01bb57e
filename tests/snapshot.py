"""A digest of everything public in many seeded results. Run it under two builds, and diff, to see whether any moved.

    python tests/snapshot.py            for each case, its name, a tab, and a digest or the error
    python tests/snapshot.py PATTERN    the undigested fields of the cases whose names hold this text

A case is an expression in `CASES`, and is its own name. A semicolon ends a line; an indent continues it.

    name = f(x)       a case whose result others can use by that name
    f(<<a | b>>)      a case for each choice, and for each combination of several; a choice may be empty
    $name = a | b     choices to use as $name
    20 of f(...)      a fixed sample of the combinations, which changes if the line does
"""

import contextlib
import functools
import hashlib
import itertools
import os
import pickle
import random
import re
import sys
import tempfile
import warnings
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mcrs
import numpy as np

FILES = Path(__file__).parent / "files"

CASES = """
# Models and simulators
P = np.random.default_rng(0).dirichlet([1, 1, 1, 1, 1, 1.5], size=(6, 3)); R = np.random.default_rng(1).random((6, 3))
PI = np.random.default_rng(2).dirichlet([4, 4, 4], size=6); B = np.random.default_rng(3).dirichlet([12, 12, 12], size=6)
A = np.array([0, 1, 2, 1, 0, 0]); MASK = np.arange(18).reshape(6, 3) % 4 > 0
model = MDP.from_arrays(P, R, start=[0.5, 0.3, 0.2, 0, 0, 0], terminal=[5])
named = MDP.from_arrays(P, R, start='u', terminal=['z'], states=list('uvwxyz'), actions=['stay', 'go', 'back'])
masked = MDP.from_arrays(P.transpose(1, 0, 2), R - 0.5, start=0, terminal=[5], layout='action-first', allowed=MASK)
timed = MDP.from_arrays(P, R, start={0: 0.5, 1: 0.5}, terminal=[5], time_limit=4)
endless = MDP.from_arrays(P, R, start=0)
sparse = MDP.from_arrays([csr_array(P[:, a]) for a in range(3)], R, start=0, terminal=[5], layout='action-first')
moves = {'up': (-1, 0), 'down': (1, 0), 'left': (0, -1), 'right': (0, 1)}
grid = MDP.from_outcomes(*zip(*[(s, a, (to := tuple(np.clip(np.add(s, by), 0, 2).tolist())), 1, -1, to == (0,
    0)) for s in list(np.ndindex(3, 3))[1:] for a, by in moves.items()]), start=(2, 2))
trap = MDP.from_outcomes([0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 1, 1], [1] * 4, [1, 0, 0, 2], [0, 0, 0, 1], start=0,
    time_limit=5)
chain = MDP.from_outcomes(['a', 'b'], ['x', 'x'], ['b', 'c'], [1, 1], [1, 2], [False, True], start='a')
game = envs.blackjack(); loop = envs.one_state_loop()
track = envs.racetrack('..F\\nS..', max_speed=1); board = envs.noughts_and_crosses(); ward = envs.icu_sepsis()
clinician = envs.icu_sepsis_clinician()
envs.<<blackjack(True) | random_walk(9) | racetrack(noise=0, max_speed=2) | random_walk(0) | racetrack('..')
    | noughts_and_crosses(<<'perfect' | lambda board: board.index('.'), first=False>>)>>
plain = Simulator(reset, step, n_states=6, n_actions=3, terminal=[5])
compiled = Simulator(reset, step, n_states=6, n_actions=3, terminal=[5], compile=True)
observed = Simulator(reset, step, n_states=6, n_actions=3, observe=int, reset_to=lambda s, rng: s, time_limit=6)
unplaced = Simulator(reset, step, n_states=6, n_actions=3, observe=int, allowed=MASK)
cutting = Simulator(reset, lambda s, a, rng: (*step(s, a, rng), rng.random() < 0.1), n_states=6, n_actions=3)
lasting = Simulator(reset, lambda s, a, rng: (a, float(a), False), n_states=6, n_actions=3, time_limit=5)
balancing = Simulator(reset, lambda s, a, rng: (a, 1.0, a == 0), n_states=6, n_actions=3, time_limit=8)
worded = Simulator(reset, lambda s, a, rng: step(s, len(a) - 1, rng), n_states=6, actions=['a', 'bb', 'ccc'])
lake = from_gymnasium('FrozenLake-v1')
stepped = from_gymnasium(lambda: gym.Wrapper(gym.make('FrozenLake-v1', max_episode_steps=12)))
placed = from_gymnasium(gym.Wrapper(gym.make('FrozenLake-v1')), reset_to=lambda env, s: setattr(env.unwrapped, 's',
    s) or s)
cards = from_gymnasium(gym.make('Blackjack-v1'))
pole = from_gymnasium('CartPole-v1', observe=lambda x: int(x[2] > 0) + 2 * int(x[3] > 0), n_states=4)
from_gymnasium(<<'Taxi-v4', action_mask=True | 'CartPole-v1' | 'Pendulum-v1' | 'x' | 3 | 'Blackjack-v1', n_states=3
    | gym.Wrapper(gym.make('FrozenLake-v1')), trust_p=True>>)
<<timed | model | named | observed | plain | stepped>>.with_clock(<< | 3>>)

# Logs, and labels for six states and three actions
TEXT = list('uvwxyz'), ['stay', 'go', 'back']; SCATTERED = [10**6, 7, 300, 41, 5000, 12], [10, 2, 35]
TUPLES = [(row, side) for row in range(3) for side in 'lr'], [(0, 1), (1, 0), (-1, 0)]
relabel = lambda frame, labels: frame.assign(**{role: [own[it] for it in frame[role].tolist()] for role,
    own in zip(['state', 'action', 'next_state'], [*labels, labels[0]])})
by_label = lambda rows, labels: {state: dict(zip(labels[1], row)) for state, row in zip(labels[0], rows)}
log = rollout(model, B, episodes=400, rng=0); other = rollout(model, B, episodes=300, rng=1)
few = rollout(model, B, episodes=6, rng=2); big = rollout(model, B, episodes=36_000, rng=3)
cut = rollout(timed, B, episodes=300, rng=4); ragged = rollout(cutting, B, episodes=300, rng=5)
narrow = rollout(model, Policy(MASK / MASK.sum(1, keepdims=True)), episodes=400, rng=6)
rigid = rollout(model, A, episodes=100, rng=7); long = rollout(endless, B, episodes=20, time_limit=1500, rng=9)
hands = rollout(game, Policy.uniform(game), episodes=300, rng=8)
frame = log.to_frame().eval('cost = reward ** 2').assign(p=PI[log.state, log.action], qs=R[log.state, log.action],
    vs=(PI * R).sum(1)[log.state])
read = lambda frame, **names: Episodes.from_frame(frame, extra=['cost', 'p', 'qs', 'vs'], **names)
numbered = read(frame); text = read(relabel(frame, TEXT)); scattered = read(relabel(frame, SCATTERED))
tuples = read(relabel(frame, TUPLES)); blind = read(frame, behavior_prob=None)
stateless = read(frame, state=None, action=None, next_state=None)
wrong = read(frame.eval('behavior_prob = behavior_prob / 2'))
wobbly = read(frame.assign(behavior_prob=frame.behavior_prob * (0.9 + frame.step % 3 / 10)))
lost = Episodes.from_frame(ragged.to_frame(), next_state=None); parts = [log[:100], log[100:250], log[250:]]
uneven = [read(it) for _, it in relabel(frame, TEXT).groupby(frame.episode.clip(0, 3))]
across = [read(frame[i : i + 501], step=None) for i in range(0, len(frame), 501)]
periods = [read(it) for _, it in relabel(frame, TEXT).groupby(frame.step > 1)]
batches = [big[i : i + 4000] for i in range(0, len(big), 4000)]
shards = [Episodes.from_frame(relabel(it.to_frame(), TEXT)) for it in (big[:1], big[1:17_000], big[17_000:])]
minari = Episodes.from_minari(collected(), behavior_prob=0.25)
Episodes.from_minari(<<collected() | collected().id>>, <<behavior_prob=<<'p' | 'x' | Policy.uniform(lake)>> | >>)
read(<<frame.sample(frac=1, random_state=0) | frame.to_dict('list') | frame.drop(index=1) | frame.assign(reward=np.nan)
    | frame.assign(done=0).drop(columns='terminated') | frame.assign(episode='e' + frame.episode.astype(str))>>)
read(frame, <<episode=None | step=None | state=['state', 'step'], next_state=None | reward='x' | truncated=None>>)
read(frame.assign(step=<<pd.to_datetime(frame.step, unit='D')<< | .dt.date>> | frame.step.astype(str) | 0>>))
read(frame.<<rename(columns={'step': 'time'})[::-1] | drop(columns='step').sample(frac=1, random_state=0)
    | assign(behavior_prob=<<0 | 2>>) | assign(terminated=True) | astype({'state': 'category',
    'next_state': 'category'})>>)
read(frame.eval('logp = log(behavior_prob)'), behavior_prob=None, behavior_logp='logp')
Episodes.from_frame({'state': <<['a', 'a '] | ['a', 'A']>>, 'reward': [1, 2]}, episode=None, << | exact_labels=True>>)
Episodes.from_frame(<<log | ragged | text | hands>>.to_frame(<<'polars' | 'pyarrow'>>))
<<log | text | ragged>><<[3] | [-1] | [999] | [5:40:2] | [[3, 1]] | [:0] | ['x'] | .split(0.3, 0) | .split(1e-9)>>
<<log | numbered>>[<<log.lengths > 3 | frame.groupby('episode').reward.sum()[::-1] > 2 | frame.reward > 0>>]
<<log | numbered | ragged | lost>>.<<returns(0.9) | advantages(<<V | R[:, 0] | 'vs' | V.value * np.nan>>, 0.9, 0.5)>>
<<list(few) | Episodes() | log.reward.fill(0) | log.to_frame('x') | Interval(1, 2) | mcrs.load(FILES)>>

# Policies and tables
pi = Policy(PI); text_pi = by_label(PI, TEXT); text_policy = Policy(PI, states=TEXT[0], actions=TEXT[1])
table = pd.DataFrame(PI, *TEXT); V = state_values(model, PI, episodes=500, rng=10)
Q = action_values(model, PI, episodes=500, rng=11); learned_q = action_values(other); text_q = action_values(text[:3])
greedy = Policy.greedy(action_values(other[:2])); text_greedy = Policy.greedy(text_q)
listed = Policy.from_frame({'state': range(5), 'action': [0, 1, 0, 1, 0], 'probability': [1] * 5})
$form = PI | A | pi | PI.tolist() | dict(enumerate(A)) | dict(enumerate(PI)) | {s: dict(enumerate(PI[s])) for s in
    range(6)} | lambda s: s % 3 | lambda s: PI[s] | pd.DataFrame(PI) | pd.Series(A) | pd.Series(A).rename_axis('state')
    | Q.value.argmax(1) | np.argmax(np.nan_to_num(learned_q.value), axis=1) | greedy | greedy.soften(0.3)
    | pi.mix(greedy, 0.4) | listed | listed.soften(0.2) | Policy.greedy(Q).restrict(B, 2)
    | Policy.softmax(learned_q, 0.5) | Policy.estimate(few) | control.off_policy(other[:9]).policy | pi.probabilities
    | Policy.from_frame(pi.to_frame())
$wording = text_pi | text_policy | table | table.iloc[::-1, ::-1] | table.idxmax(axis=1) | lambda s: 'go' | text_greedy
    | text_greedy.soften(0.2).mix(Policy.estimate(text[:3]), 0.5) | np.nan_to_num(text_q.value).copy().argmax(1)
    | Policy.from_frame(text_policy.to_frame()) | text_policy.restrict(by_label(B, TEXT), 1.2) | ['go'] * 6
$slip = PI[:3] | PI[:, :2] | PI * 2 | A + 1 | A / 2 | {0: 1} | {'x': 1} | lambda s: 'Go' | lambda s: None | Q | 'x' | 3
    | PI[None] | text_policy | lambda s: [0.5, 0.5] | np.eye(4)[A + 1] | table.rename(index=str.upper) | np.ones(1000)
    | Policy(np.full((9, 3), 1 / 3), states=range(9)) | Policy(np.where(MASK, PI, 0)) | pd.Series(['go'] * 6)
    | {0: 0, 5: 9}
<<$form | $wording>>
policy_value(<<log | numbered | parts>>, $form, << | estimator='wdr'>>)
policy_value(<<scattered | read(relabel(frame, (range(0, 12, 2), [0, 2, 5])))>>, <<A | np.full(12, 2)
    | np.arange(12) % 2 | np.full((12, 6), 1 / 6) | lambda s: 2 | lambda s: [0, 0, 1] | greedy
    | np.full(10**6 + 1, 35)>>)
<<policy_value | action_values>>(<<model | plain>>, $form, episodes=60, rng=0)
<<state_values | action_values>>(<<log | numbered | across>>, $form)
<<policy_value | action_values>>(<<text[3:] | uneven | periods | named, episodes=60, rng=0, policy=>>, $wording)
policy_value(<<log | numbered | text | scattered | model, episodes=9, rng=0, policy=>>, $slip)
<<policy_value | state_values>>(<<numbered | stateless | text | [numbered] | log>>, <<'p' | 'cost' | frame.action
    | frame.action.to_numpy() | PI[log.state] | frame.p.to_numpy() | frame.action[::-1] | frame.action.rename(index=str)
    | frame.action.rename_axis('row') | PI[log.state].astype(str) | PI[log.state] * 2
    | relabel(frame, TEXT).action.tolist()>>)
policy_value(<<named, episodes=50, rng=0, policy= | text>>, <<Policy(PI, states=TEXT[0]) | Q.value.argmax(1)
    | Policy.greedy(action_values(read(relabel(frame, TEXT).replace('u', 'U'))[:50]))>>)
policy_value(<<numbered | masked, episodes=50, rng=0, policy=>>, <<Policy(PI) | Policy(PI * (np.arange(6) != 3)[:,
    None] + np.eye(6, 3)[::-1]) | np.where(np.arange(6)[:, None] < 5, MASK / MASK.sum(1, keepdims=True), 1 / 3)>>)
Policy.<<uniform | estimate>>(<<log | text | scattered | narrow | stateless | masked | observed | cards>>)
Policy.from_function(<<named | text | log>>, <<lambda s: 'go' | lambda s: {1: 0.5, 4: 0.5} | lambda s: [0, 1, 0] | 1>>)
Policy.<<greedy(q= | epsilon_greedy(epsilon=0.2, q= | softmax(temperature=2, q=>><<Q | R | table | learned_q.value
    | R * np.inf>>, << | allowed=MASK | allowed=MASK & False>>)
Policy(<<table, states=TEXT[0][::-1] | table, states=range(6) | PI, allowed=MASK | [[]] | [[2.0]]
    | table, allowed= table > 0.2 | pd.DataFrame(PI, columns=TEXT[1]), states=TEXT[0]>>)
<<pi | greedy | text_greedy | listed | Policy(PI * MASK[:, :1])>><<.act(0, 1) | .act('u', 2) | .act(99, 3) | [1] | ['x']
    | .soften(0.1).soften(0.2) | .mix(listed, 0.5) | .mix(PI[:2], 0.5) | .restrict(B, 1.5) | .soften(2) | (4, 0)>>
<<V | Q | text_q>>[<<0 | 0, 1 | 'u', 'go' | 9>>]

# Estimates
$tabular = estimator=<<'is' | 'wis' | 'pdis' | 'dais' | 'wdais' | 'dr'>>
$estimator = $tabular | estimator=<<'wpdis' | 'wdr' | 'model' | 'mis' | 'magic'>>
$interval = | interval='t' | interval=None | interval='bootstrap', n_resamples=40, rng=1
    | interval='betting', return_range=(-9, 40)
$logged = log, PI | numbered, 'p' | text, text_pi | scattered, by_label(PI, SCATTERED) | tuples, by_label(PI, TUPLES)
    | parts, pi | iter(parts), PI | periods, text_pi | Again(parts), PI | uneven, text_pi | across, PI | log | few, A
    | narrow, PI | blind, PI, behavior=B | blind, greedy, behavior=Policy.estimate(blind) | cut, PI
    | minari, Policy.uniform(lake)
$odd = rigid, PI | wrong, PI | wobbly, A | [narrow[:200], narrow[200:]], PI | iter([narrow]), PI | stateless, 'p'
    | narrow, PI, behavior=MASK / MASK.sum(1, keepdims=True) | narrow, PI, behavior=Policy.estimate(narrow)
    | few, PI, behavior=Policy.estimate(few) | blind, 'p', behavior=<<B | Policy.estimate(blind)>> | log, {0: 0, 1: 1}
    | Episodes.from_frame(rigid.to_frame().assign(p=0.5), extra='p'), 'p' | hands, lambda hand: 'stick' | parts
    | Episodes.from_frame(narrow.to_frame().eval('behavior_prob = behavior_prob - step % 2 / 99')), PI
$env = model | named | plain | compiled | timed | observed | worded
$played = $env, PI | $env, PI, behavior=B | $env, A, behavior=B | <<masked, Policy.uniform(masked)
    | lake, np.arange(16) % 4, behavior=Policy.uniform(lake)>>
$exotic = <<stepped, Policy.uniform(stepped) | cards, lambda s: int(s[0] < 17) | pole, [0, 1, 0, 1] | chain, ['x'] * 3
    | loop, ['back'], behavior=Policy.uniform(loop) | game, lambda hand: 'stick' | endless, PI | lasting, PI
    | trap, [0, 0] | cutting, PI | timed.with_clock(), lambda s: 1 | observed.with_clock(), lambda s: 1
    | grid, lambda s: 'up'>>
$setting = | gamma=0.9 | gamma=0 | clip=1.2 | confidence_level=0.8 | tail=1.5, lookahead=2
$option = $setting | $setting | return_range=(-9, 40)
$start = | start=1 | start=1, first_action=2 | exploring_starts=True | start={0: 0.5, 2: 0.5} | start=np.eye(6, 3) / 3
$run = | threads=1 | threads=2 | executor=pool | progress=False
policy_value($logged, $estimator)
policy_value(log, PI, $estimator, $interval)
<<policy_value | action_values>>(<<big[:3000] | [big[:999], big[999:3000]]>>, pi.mix(B, 0.8), $tabular)
policy_value(long, <<np.eye(3)[A] * 0.97 + 0.01 | B>>, $estimator, gamma=0.999)
policy_value(<<scattered, by_label(PI, SCATTERED) | read(frame.eval('state = state * 99'), next_state=None),
    lambda s: 1>>, estimator='mis')
policy_value(<<log | parts>>, <<pi.mix(A, 0.9) | A>>, interval='bootstrap', n_resamples=<<30 | 0>>, rng=0)
policy_value(rollout(endless, B, episodes=30, time_limit=5, rng=0), PI, estimator='model', tail=<<0 | V>>)
return_distribution(<<ragged, PI, tail=V | ragged, PI, tail=0 | big[:9000], PI | log[:1], A>>)
<<action_values | state_values>>(<<cutting, PI, tail=V | model, PI, tail=V, lookahead=2 | plain, PI, behavior=A
    | endless, PI, behavior=B, gamma=0.5 | plain, {0: 0, 1: 1}, behavior=B>>, episodes=60, rng=0)
<<policy_value | action_values>>(<<stepped, Policy.uniform(stepped) | placed, Policy.uniform(placed),
    exploring_starts=True>>, episodes=40, rng=0, $run)
150 of policy_value($logged, $estimator, $interval, $setting)
100 of policy_value($odd, $estimator, << | return_range=(-9, 40) | max_ratio=9 | gamma=0.9>>)
120 of <<state_values | action_values>>($logged, $tabular, $option, << | visits='every'>>)
<<state_values | action_values | policy_value | return_distribution>>($odd)
100 of policy_value($played, episodes=150, rng=0, $estimator, <<$option | $start>>, $run)
30 of policy_value($played, episodes=150, rng=0, $estimator, interval=<<'likelihood' | 't' | 'bootstrap' | None>>)
120 of <<state_values | action_values>>($played, episodes=150, rng=0, $tabular, <<$option | $start | visits='every'>>)
60 of <<policy_value | state_values | return_distribution>>($exotic, episodes=40, rng=0, << | gamma=0.5>>,
    max_steps=999)
<<policy_value | action_values>>(<<model | compiled>>, PI, episodes=20_000, rng=0, $run)
policy_value(<<batches, PI | shards, text_pi>>, estimator=<<'wis' | 'wdr' | 'mis'>>)
<<action_values(batches, PI, estimator='dr') | state_values(shards, text_pi) | control.off_policy(<<batches
    | shards>>)>>
compare(<<Again(batches), {'a': PI} | big, {'a': A}>>, estimators=['wpdis', 'model', 'magic'], gamma=0.9)
<<policy_value | action_values>>(numbered, PI, estimator=<<'is' | 'pdis' | 'dais'>>, baseline=2, << | reward='cost'>>)
<<policy_value | state_values>>(<<numbered, PI | numbered, 'p' | across, greedy>>, estimator='dr', q=<<Q | R | learned_q
    | 'qs', v='vs' | 'qs' | R * np.nan | action_values(log)>>)
<<policy_value | action_values>>(model, PI, episodes=99, rng=0, estimator='dr', q=<<Q | R>>, << | behavior=B>>)
$censored = cut | ragged | lost | [cut[:99], cut[99:]] | [cut, log] | log | iter([ragged])
70 of policy_value($censored, PI, $tabular, << | time_limit=<<1 | 3 | 9 | None>> | tail=<<0 | V | V.value | {0: 1}>> >>)
40 of <<state_values | action_values>>($censored, PI, $tabular, tail=<<0 | V | V.value>>, << | lookahead=2>>)
policy_value(<<cut | ragged>>, PI, estimator=<<'wdr' | 'model' | 'mis' | 'magic'>>, <<time_limit=1 | tail=V>>)
<<policy_value | state_values>>(<<timed | cutting | observed>>, PI, episodes=99, rng=0, << | behavior=B>>,
    <<time_limit=<<2 | None>> | tail=V>>)
<<policy_value | state_values | action_values>>(<<model | compiled>>, PI, rng=0, << | behavior=B>>, tolerance=<<0.4
    | 0.01, episodes=2500>>)
40 of return_distribution($logged, << | gamma=0.9 | return_range=(-9, 40) | max_ratio=9 | time_limit=2 | tail=V>>)
15 of return_distribution($played, episodes=99, rng=0, $start)
25 of compare(<<log | numbered | parts | across | cut | narrow>>, {'a': PI, 'b': greedy, 3: None}, $interval, $setting)
compare(<<model | plain>>, {'a': PI, 'b': A}, rng=0, <<episodes=60 | tolerance=2, episodes=2100>>, << | behavior=B>>)
compare(numbered, {'a': 'p', 'b': PI}, estimators=['dr', 'is'], q=<<Q | {'a': 'qs', 'b': R} | {'a': Q}
    | 'qs'>>, << | v='vs' | v={'a': 'vs', 'b': None}>>)
compare(log, {'a': PI})['b', 'wis']
compare(<<log, {} | log, [PI] | log, {'a': PI}, estimators=[] | iter(parts), {'a': PI}>>)
20 of study(<<model | timed>>, PI, << | behavior=B>>, episodes=[5, 30], runs=3, rng=0, $option, $run,
    estimators=<<['is', 'wis'] | ['wdr', 'model', 'mis'] | 'magic'>>, << | start=1 | interval='t' | interval=None>>)
study(<<plain, PI, episodes=9 | model, PI, episodes=[] | model, A, episodes=2, runs=40, behavior=B, rng=0>>)
policy_value(<<ward, clinician, episodes=200, rng=0 | rollout(ward, clinician, episodes=200, rng=0), clinician>>)
40 of rollout(<<model | named | timed | plain | compiled | observed>>, PI, episodes=20, rng=0, $start, $run)
rollout(<<stepped, [1] * 16 | cards, lambda s: 1 | pole, [0, 1, 0, 1] | endless, PI | grid, lambda s: 'up' | cutting, PI
    | worded, PI | board, Policy.uniform(board)>>, episodes=5, rng=0, <<time_limit=7 | max_steps=3>>)
<<policy_value | state_values>>(model, PI, episodes=9, rng=<<np.random.default_rng(0) | [1, 2] | 'x'>>)
<<V.merge(state_values | Q.merge(action_values | policy_value(model, PI, episodes=99,
    rng=10).merge(policy_value>>(<<model, PI, rng=2 | plain, PI, rng=2 | model, A, rng=2 | model, PI, rng=10
    | model, PI, rng=2, behavior=B>>, episodes=50))
<<V.merge(Q) | V.merge(1) | policy_value(log).merge(policy_value(other))>>
action_values(<<log[:9], PI | text[:1], text_pi | narrow, PI | log, greedy | log>>).merge(action_values(<<log[9:], PI
    | text[1:], text_pi | other, greedy | other>>))
state_values(plain, PI, episodes=50, rng=0).merge(state_values(<<plain | compiled>>, PI, episodes=50, rng=1))

# Control and exact values
learn = lambda method, env, **more: getattr(control, method)(env, rng=0, **more, **{'episodes_per_iteration': 60,
    'iterations': 3} if method == 'policy_iteration' else {'episodes': 200})
$method = 'exploring_starts' | 'on_policy' | 'off_policy' | 'policy_iteration'
$initial = | initial=<<5 | R | Q | A | pi | pd.DataFrame(R) | greedy>>
120 of learn($method, <<model | masked | timed | plain | compiled | observed>>, << | gamma=0.9>>, $initial,
    <<visits='every' | max_steps=3 | start=1 | $run>>)
learn('<<exploring_starts | on_policy>>', <<grid | trap | endless | lasting | balancing | cutting | unplaced | stepped
    | pole | lake | track | game | board | timed.with_clock()>>)
learn('<<on_policy | off_policy>>', model, <<batch=1, recency=0 | batch=7 | epsilon=lambda n: n ** -0.5 | epsilon=0
    | recency=99 | initial=R * np.inf | max_steps=None>>)
learn('off_policy', <<model | plain>>, behavior=<<B | A | B, epsilon=0.2>>)
control.off_policy(<<envs.random_walk(9) | endless>>, episodes=1200, epsilon=1, gamma=0.99, initial=9, rng=0)
learn($method, <<model | plain>>).<<resume(episodes=150) | evaluate(episodes=50, rng=0)
    | evaluate(episodes=50, rng=0, start=0, gamma=0.5)>>
reloaded(learn('on_policy', <<model | plain>>, << | epsilon=lambda n: 1 / n>>)).resume(episodes=50, << | env=plain
    | env=game | epsilon=lambda n: 1 / n | epsilon=0.1>>)
control.<<exploring_starts | on_policy | off_policy>>(<<game | compiled>>, episodes=20_000, rng=0, << | executor=pool>>)
control.policy_iteration(game, episodes_per_iteration=5000, iterations=3, rng=0, << | executor=pool>>)
control.off_policy(<<log | text | scattered | tuples | parts | uneven | across | few | cut | ragged | lost | narrow
    | hands | minari | iter(parts) | blind | blind, behavior=<<B | Policy.estimate(blind)>> >>, << | gamma=0.9>>)
control.off_policy(<<log, $initial | log, visits='first', rng=3 | log, batch=1 | model | cut[cut.truncated]>>)
control.off_policy(log).<<resume(episodes=9) | evaluate(episodes=9) | evaluate(episodes=50, env=model, rng=0)>>
exact.<<state_values | action_values | policy_value>>(<<model | named | masked | timed | endless | sparse>>, <<PI
    | A>>, << | gamma=0.9>>)
exact.policy_value(timed, PI, <<time_limit=<<2 | None>> | start=1 | start=1, first_action=2 | first_action=2>>)
exact.solve(<<model | masked | endless | trap | grid | game | track | lake | ward
    | model, allowed=MASK>>, << | gamma=0.9>>)
exact.state_values(<<envs.random_walk(3001), lambda s: 0 | envs.random_walk(999), Policy.uniform(envs.random_walk(999))
    | plain, PI | chain, {'a': 'x'} | grid, {(2, 2): 'up', (1, 2): 'up', (0, 2): 'left', (0, 1): 'left'}>>)

# Files, and Ctrl-C
load(FILES / '$file')
load(FILES / '$version/<<control | control-on-a-log>>.mcrs').<<resume(episodes=50) | evaluate(episodes=50, rng=0)>>
load(FILES / '$version/state-values.mcrs').merge(state_values(track, Policy.uniform(track), episodes=50, rng=<<0 | 1>>))
old = load(FILES / 'version-1/policy.mcrs')
load(FILES / '$version/simulated-estimate.mcrs').merge(policy_value(track, old, episodes=50, rng=1))
load(FILES / '$version/action-values.mcrs').merge(action_values(rollout(track, Policy.uniform(track), episodes=30,
    rng=<<0 | 1>>), old, estimator='pdis'))
policy_value(load(FILES / '$version/episodes.mcrs'), <<old | load(FILES / '$version/control-on-a-log.mcrs').policy>>)
<<reloaded(plain) | reloaded(3) | load(FILES / 'version-1/model.txt')>>
policy_value(<<log | other>>, <<reloaded | copied>>(<<greedy | Policy.greedy(Q) | Policy.estimate(few)>>))
<<policy_value | state_values | return_distribution>>(map(failing(lambda it: it, <<0 | 2>>), parts), PI)
control.on_policy(model, episodes=999, rng=0, epsilon=failing(lambda n: 0.1, 40))
<<policy_value | state_values>>(Simulator(reset, failing(step, 900), n_states=6, n_actions=3), PI, episodes=999, rng=0,
    << | behavior=B | behavior=B, estimator='dr'>>)

# Refusals
issubclass(<<NonTerminatingError | SupportError | Interrupted>>, <<ValueError | KeyboardInterrupt>>)
<<policy_value | state_values>>(log, PI, <<episodes=9 | start=0 | executor=pool | gamma=2 | estimator='x' | q=Q | clip=0
    | baseline=1 | lookahead=2 | return_range=<<(1, 0) | (0, 0.1)>> | reward=<<'x' | 1>> | behavior=<<PI | A>>
    | threads=0 | tail=V, gamma=0.5 | confidence_level=1 | tail=state_values(log), lookahead=1 | tail=[]
    | time_limit=<<0 | 2>> | tail={0: 1}, lookahead=1>>)
policy_value(log, PI, <<interval=<<'x' | 'betting' | None, max_ratio=2>> | n_resamples=9 | max_ratio=<<0.5 | 1.01>>
    | tail=V, time_limit=2>>)
<<policy_value | action_values>>(<<model | unplaced>>, Policy.uniform(unplaced), episodes=9, rng=0, <<reward='x'
    | clip=2 | tail=V | start=<<9 | 5 | [1, 1] | 0, first_action=0 | 0, exploring_starts=True | {(0, 1): 1} | R>>
    | first_action=1 | start=np.eye(6, 3) / 3, first_action=1 | behavior=np.ones(6) | exploring_starts=True
    | max_steps=1 | estimator='dr', start=1, first_action=1>>)
<<policy_value | state_values>>(<<model | model, PI | frame | [] | [frame] | [log, log] | [log[:9], log[5:]] | blind, PI
    | log, behavior=B | stateless, PI | iter(across) | [numbered, read(frame)] | other, greedy | iter([other]), greedy
    | other, learned_q.value.argmax(1) | text, greedy | [text, read(relabel(frame, TEXT).replace('u', 'U'))]>>)
policy_value(<<[read(it, $split) for it in (frame[:501], frame[501:])] | [read(it, $split) for it in (frame[:501],
    frame[501:].eval('step = step * 2'))] | [Episodes.from_frame(it.to_frame(), $split) for it in (log, other)]>>)
$split = step=None | terminated=None, truncated=None | step=None, terminated=None, truncated=None | step='step'
policy_value(<<Again(parts, shrinks=True), PI, estimator='wdr' | model, PI, behavior=B, episodes=10**9>>)
MDP.from_arrays(<<P * 2, R | P, R[:2] | P[:3, :, :3], R[:3] | P, R * np.nan | P, R, allowed=MASK & False>>, start=0)
MDP.from_outcomes(<<[0], [0], [1], [0.5] | [0], [0], [1], [1] | [0, 1], [0], [1], [1]>>, [1], [False], start=<<0 | 7>>)
rollout(<<'FrozenLake-v1' | log | Simulator(reset, lambda s, a, rng: <<(9, 0, False) | (0, np.nan, True)
    | 0>>, n_states=6, n_actions=3)>>, PI, episodes=3, rng=0)
Simulator(reset, <<step, n_states=6 | 1, n_states=6, n_actions=3 | step, n_states=2, n_actions=2, actions=[4, 5]>>)

# Plots
<<V | Q | pi | log | policy_value(log, PI) | policy_value(log) | compare(log, {'a': PI, 'b': A}) | hands
    | return_distribution(log, PI) | study(model, PI, behavior=B, episodes=[5, 9], runs=3, rng=0)
    | learn('on_policy', model)<< | .history>> >>.plot()
<<policy_value(log, PI).plot(kind=<<'weights' | 'x'>>) | pi.plot(against=A) | V.plot(plt.subplots()[1])>>
exact.solve(<<game | grid | track>>).policy.plot()
learn('exploring_starts', <<game).policy.plot(against=exact.solve(game)) |
    grid).policy.plot(against=exact.solve(grid))>>
<<action_values(hands) | state_values(grid, Policy.uniform(grid), episodes=50, rng=0)>>.plot()
rollout(<<track, Policy.uniform(track) | grid, Policy.uniform(grid)>>, episodes=3, rng=0).plot(episodes=2)
"""

LABELS = "states actions allowed"
VERDICT = "episodes confidence_level reliable assumptions"
SUMMARY = f"value standard_error confidence_interval description converged {VERDICT}"
SPACE = f"{LABELS} n_states n_actions time_limit"
ATTRIBUTES = {
    "Estimate": f"{SUMMARY} reasons doubts remarks diagnostics time_limit",
    "Diagnostics": "effective_sample_size effective_sample_size_by_step mean_weight mean_weight_standard_error "
    "pareto_k variance_support influential_episodes largest_weights unseen_mass trapped_mass "
    "clusters markov_p_value missing_pairs",
    "Values": f"{SUMMARY} {LABELS} count effective_sample_size steps shape remarks return_range",
    "Comparison": "estimates improvement difference behavior_value converged",
    "Distribution": f"{VERDICT} returns cumulative reasons return_range time_limit",
    "Study": "exact_value estimators episodes runs confidence_level values low high bias variance rmse coverage "
    "median_width undefined",
    "Control": "policy behavior q history episodes steps cut share_used settled",
    "History": "episodes mean_return changes",
    "Solution": "policy state_values action_values",
    "Policy": f"{LABELS} probabilities",
    "Episodes": f"{LABELS} n_steps offsets lengths state action next_state step reward behavior_prob extra ids "
    "truncated last_state cluster weight time_limit",
    "Episode": "id state action reward behavior_prob truncated",
    "MDP": f"{SPACE} outcomes start",
    "Simulator": SPACE,
}
NESTED = np.ndarray, BaseException, mcrs.Interval
DRAWN = "xydata array offsets paths text position color facecolor linestyle marker extent clim xlim ylim xscale yscale"


def reset(rng):
    return rng.integers(3)


def step(state, action, rng):
    after = (state + action + rng.integers(3)) % 5
    return after, 0.2 * action + 0.1 * state + 0.1 * rng.normal(), rng.random() < 0.2 + 0.1 * action


@functools.cache
def collected():
    import minari
    from minari.data_collector import EpisodeBuffer

    episodes = [
        EpisodeBuffer(
            observations=np.append(it.state, 15),
            actions=it.action.astype(int),
            rewards=it.reward + it.state / 16,
            terminations=np.arange(len(it)) == len(it) - 1,
            truncations=np.zeros(len(it), bool),
            infos={"p": np.full(len(it) + 1, 0.25)},
        )
        for it in mcrs.rollout(mcrs.from_gymnasium("FrozenLake-v1"), np.full((16, 4), 0.25), episodes=20, rng=0)
    ]
    with warnings.catch_warnings(action="ignore"):
        return minari.create_dataset_from_buffers("lake/uniform-v0", episodes, env="FrozenLake-v1")


def failing(function, calls):
    """`function`, with a Ctrl-C after so many calls."""
    count = itertools.count()

    def wrapped(*arguments):
        if next(count) == calls:
            raise KeyboardInterrupt
        return function(*arguments)

    return wrapped


class Again:
    """Parts that can be read again, but not ahead."""

    def __init__(self, parts, shrinks=False):
        self.parts, self.shrinks = parts, shrinks

    def __iter__(self):
        yield from self.parts
        self.parts = self.parts[self.shrinks :]


def reloaded(result):
    mcrs.save("result.mcrs", result)
    return mcrs.load("result.mcrs")


def copied(result):
    return pickle.loads(pickle.dumps(result))


def kind_of(it):
    return next((base.__name__ for base in type(it).__mro__ if base.__name__ in ATTRIBUTES), type(it).__name__)


def attempt(function, *arguments):
    try:
        return function(*arguments)
    except (Exception, mcrs.Interrupted) as error:
        return error


def digest(data):
    return hashlib.sha256(data if isinstance(data, bytes) else data.encode()).hexdigest()[:16]


def array_text(array):
    """All NaNs count as one."""
    if array.dtype.kind == "f":
        array = np.where(np.isnan(array), np.nan, array)
    if array.size <= 24:
        return f"{array.dtype} {array.tolist()!r}"
    return f"{array.dtype} {array.shape} {digest(repr(array.tolist()) if array.dtype == object else array.tobytes())}"


def members(it, kind, is_whole):
    """What the public can ask of one of mcrs's objects. Only a `whole` result, not a part of one, is printed too."""
    found = {name: attempt(getattr, it, name) for name in ATTRIBUTES[kind].split()}
    found |= {name: list(found[name]) for name in ("states", "actions") if name in found}
    if not is_whole or kind == "Episode":
        return found
    found["repr"] = attempt(repr, it)
    if hasattr(it, "to_frame"):
        found["to_frame"] = attempt(it.to_frame)
    if kind == "Estimate":
        found |= {"float": float(it), "format": f"{it:.3f}"}
    if kind in ("Values", "Policy"):
        found["asarray"] = np.asarray(it)
    if kind == "Values":
        for cell in sorted({0, int(it.count.argmax()), it.count.size - 1}):
            state, *action = np.unravel_index(cell, it.shape)
            found[f"entry {cell}"] = it[(it.states[state], it.actions[action[0]]) if action else it.states[state]]
    if kind == "Comparison":
        found["entries"] = [repr(it[key]) for key in it.estimates]
    if kind == "Distribution":
        for name in ("cdf", "band", "quantile", "cvar", "quantile_interval", "cvar_interval"):
            found[name] = [attempt(getattr(it, name), x) for x in (0.1, 1, [0.25, 0.9])]
    return found


def drawing(figure):
    """What is drawn on each of the axes."""
    found = {}
    for place, ax in enumerate(figure.axes):
        legend = ax.get_legend().get_texts() if ax.get_legend() else []
        titles = [ax.title, ax.xaxis.label, ax.yaxis.label, *legend, *ax.get_xticklabels(), *ax.get_yticklabels()]
        found[f"{place} titles"] = [it.get_text() for it in titles]
        for number, artist in enumerate([ax, *ax.lines, *ax.images, *ax.collections, *ax.patches, *ax.texts]):
            for name in DRAWN.split():
                if getter := getattr(artist, f"get_{name}", None):
                    value = [it.vertices for it in getter()] if name == "paths" else getter()
                    found[f"{place} {number} {name}"] = value
    return found


def fields(it, path="", is_whole=True):
    """Pairs of a path and a text."""
    kind = kind_of(it)
    if isinstance(it, np.ndarray):
        yield path, array_text(np.asarray(it))
    elif it is None or isinstance(it, (str, int, float, np.generic)):
        yield path, repr(it)
    elif isinstance(it, BaseException):
        yield path, f"{kind}: {re.sub('0x[0-9a-f]+', '0x', str(it)).replace(str(FILES), 'FILES')!r}"
        if isinstance(it, mcrs.Interrupted):
            yield from fields(attempt(getattr, it, "partial"), f"{path}.partial")
    elif kind in ATTRIBUTES:
        for name, member in members(it, kind, is_whole).items():
            yield from fields(member, f"{path}.{name}", is_whole=False)
    elif kind == "DataFrame":
        for name, column in it.items():
            yield f"{path}[{name!r}]", f"{column.dtype} {array_text(column.to_numpy())}"
    elif kind == "Axes":
        yield from fields(drawing(it.figure), path)
        sys.modules["matplotlib.pyplot"].close("all")
    elif isinstance(it, Mapping):
        yield path, f"{len(it)} items"
        for key, value in it.items():
            yield from fields(value, f"{path}[{key!r}]", is_whole)
    elif isinstance(it, (list, tuple)) and any(isinstance(x, NESTED) or kind_of(x) in ATTRIBUTES for x in it):
        for place, value in enumerate(it):
            yield from fields(value, f"{path}[{place}]", is_whole)
    elif isinstance(it, (list, tuple)):
        yield path, text if len(text := repr(it)) < 2000 else digest(text)
    else:
        yield path, kind


def described(evaluate, name):
    """The fields of a result, its warnings, and whatever differs after a trip through a file or a pickle."""
    with warnings.catch_warnings(record=True) as caught:
        for category in (UserWarning, RuntimeWarning):
            warnings.simplefilter("always", category)
        result = attempt(evaluate, name)
        found = dict(fields(result))
    found |= {f"warning {place}": f"{it.category.__name__}: {str(it.message)!r}" for place, it in enumerate(caught)}
    if kind_of(result) in ATTRIBUTES.keys() - {"Episode", "Simulator"}:
        for trip in (reloaded, copied):
            twin = attempt(trip, result)
            twin = "does not pickle" if trip is copied and isinstance(twin, Exception) else twin
            found |= {f"{trip.__name__}{path}": text for path, text in fields(twin) if found.get(path) != text}
    return found


def cases():
    """The expression of each case by its name, and those of the results that have names."""
    lines = [line for line in re.split("\n|; ", re.sub(r"\n +", " ", CASES)) if line and not line.startswith("#")]
    choices = dict(line[1:].split(" = ", 1) for line in lines if line.startswith("$"))
    choices["version"] = " | ".join(sorted(it.name for it in FILES.glob("version-*")))
    choices["file"] = " | ".join(sorted(f"{it.parent.name}/{it.name}" for it in FILES.glob("version-*/*.mcrs")))

    def expand(line, choose):
        if not (group := re.search("<<(?!<)((?:(?!<<).)*?)>>", line)):
            return [re.sub(r"(, *)+(?=[,)])|(?<=[=(]),? +", "", line)]
        each = (line[: group.start()] + it.strip() + line[group.end() :] for it in choose(group[1].split("|")))
        return list(dict.fromkeys(case for it in each for case in expand(it, choose)))

    found, named, rng = {}, {}, random.Random()
    for line in (line for line in lines if not line.startswith("$")):
        rng.seed(line)
        while "$" in line:
            line = re.sub(r"\$(\w+)", lambda name: f"<<{choices[name[1]]}>>", line)
        if sample := re.fullmatch(r"(\d+) of (.*)", line):
            for _ in range(int(sample[1])):
                found |= dict.fromkeys(expand(sample[2], lambda among: [among[int(rng.random() * len(among))]]))
        elif definition := re.fullmatch(r"(\w+) = (.*)", line):
            named[definition[1]], found[definition[1]] = definition[2], None
        else:
            found |= dict.fromkeys(expand(line, list))
    return list(found), named


def unnamed():
    """The public functions, classes and members that this script never names."""
    words, missing = set(re.findall(r"\w+", Path(__file__).read_text("utf-8"))), []
    words |= {"origin", "sums", "table"}  # for mcrs's own use
    for module in (mcrs, mcrs.control, mcrs.envs, mcrs.exact):
        for name in (name for name in module.__all__ if callable(getattr(module, name))):
            own = dir(getattr(module, name)) if name in ATTRIBUTES else []
            missing += [word for word in (name, *own) if not word.startswith("_") and word not in words]
    return missing


def main(pattern=None):
    import gymnasium
    import matplotlib.pyplot as plt
    import pandas as pd
    from scipy.sparse import csr_array

    plt.switch_backend("Agg")
    warnings.simplefilter("ignore")
    names, named = cases()
    scope = globals() | {name: getattr(mcrs, name) for name in mcrs.__all__}
    scope |= {"gym": gymnasium, "plt": plt, "pd": pd, "csr_array": csr_array, "pool": ThreadPoolExecutor(2)}

    def evaluate(name):
        return eval(named.get(name, name), scope)

    def provide(name):
        """Makes the results that a case names."""
        for word in re.findall(r"(?<![\w.'-])\w+\b(?![='])", named.get(name, name)):
            if word in named and word not in scope:
                scope[word] = None
                provide(word)
                scope[word] = attempt(evaluate, word)

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["MINARI_DATASETS_PATH"] = folder
        for name in (name for name in names if pattern is None or pattern in name):
            provide(name)
            found = attempt(described, evaluate, name)
            found = dict(fields(found)) if isinstance(found, BaseException) else found
            if pattern is not None:
                print(*(f"{name}\t{path}\t{text}" for path, text in found.items()), sep="\n")
            else:
                print(f"{name}\t{found[''] if list(found) == [''] else digest(repr(found))}")
    return f"never named: {missing}" if (missing := unnamed()) else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
