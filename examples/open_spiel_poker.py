"""Kuhn poker from OpenSpiel (pip install open_spiel), as the first player against one who moves at random."""

import mcrs
import pyspiel

game = pyspiel.load_game("kuhn_poker")


def until_our_turn(position, rng):
    while not position.is_terminal() and position.current_player() != 0:
        if position.is_chance_node():
            cards, probabilities = zip(*position.chance_outcomes(), strict=True)
            position.apply_action(rng.choice(cards, p=probabilities))
        else:
            position.apply_action(rng.choice(position.legal_actions()))
    return position


def step(position, action, rng):
    position = until_our_turn(position.child(action), rng)
    return position, position.returns()[0], position.is_terminal()


poker = mcrs.Simulator(
    lambda rng: until_our_turn(game.new_initial_state(), rng),
    step,
    n_actions=game.num_distinct_actions(),
    legal=lambda position: position.legal_actions(),
    observe=lambda position: position.information_state_string(0),
)
learned = mcrs.control.on_policy(poker, episodes=20_000, rng=0)
print(learned)
print(mcrs.policy_value(poker, learned.policy, episodes=20_000, rng=0))
