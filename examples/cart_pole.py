"""Hand-written rules on Gymnasium's CartPole, which see the raw observation and need no table."""

import mcrs

LEFT, RIGHT = 0, 1


def by_angle(observation, rng):
    return RIGHT if observation[2] > 0 else LEFT


def by_angle_and_spin(observation, rng):
    if rng.random() < 0.5:  # a slippery hand
        return rng.choice([LEFT, RIGHT])
    return RIGHT if observation[2] + observation[3] > 0 else LEFT


rules = {rule.__name__: mcrs.Policy.from_rule(rule) for rule in (by_angle, by_angle_and_spin)}
print(mcrs.compare(mcrs.from_gymnasium("CartPole-v1"), rules, episodes=200, rng=0))

# To learn a table, give each observation a label.
coarse = mcrs.from_gymnasium("CartPole-v1", observe=lambda it: (round(10 * it[2]), round(2 * it[3])))
learned = mcrs.control.on_policy(coarse, episodes=300, gamma=0.98, rng=0)
print(mcrs.policy_value(coarse, learned.policy, episodes=100, rng=0))
