"""Shut the box: roll two dice, and shut open tiles that add up to them. What stays open counts against you."""

import itertools

import mcrs

TILES = (1, 2, 3, 4, 5, 6, 7)
MOVES = [move for size in range(1, 5) for move in itertools.combinations(TILES, size) if 2 <= sum(move) <= 12]


def roll(rng):
    return rng.integers(1, 7) + rng.integers(1, 7)


def legal(state):
    tiles, total = state
    return [move for move in MOVES if sum(move) == total and set(move) <= set(tiles)]


def step(state, move, rng):
    tiles = tuple(tile for tile in state[0] if tile not in move)
    state = tiles, roll(rng)
    is_over = not legal(state)
    return state, -sum(tiles) * is_over, is_over


box = mcrs.Simulator(lambda rng: (TILES, roll(rng)), step, actions=MOVES, legal=legal)
learned = mcrs.control.exploring_starts(box, episodes=50_000, rng=0)
print(learned)

policies = {
    "learned": learned.policy,
    "highest tile": mcrs.Policy.from_rule(lambda state, rng: max(legal(state), key=max)),
}
print(mcrs.compare(box, policies, episodes=5000, rng=0))
model = box.to_mdp()
print(f"the best that can be done: {mcrs.exact.policy_value(model, mcrs.exact.solve(model).policy):.3f}")
