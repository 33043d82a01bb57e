"""A shop with Poisson demand: compare two rules for ordering, and then find the best one."""

import mcrs

ROOM, PRICE, COST, DELIVERY, STORAGE = 20, 8, 3, 6, 0.4


def step(stock, order, rng):
    sold = min(stock + order, rng.poisson(5))
    left = stock + order - sold
    return left, PRICE * sold - COST * order - DELIVERY * (order > 0) - STORAGE * left, False


def refill(under, to):
    return lambda stock: to - stock if stock < under else 0


shop = mcrs.Simulator(
    lambda rng: 0, step, actions=range(ROOM + 1), legal=lambda stock: range(ROOM + 1 - stock), time_limit=52
)

# Both rules meet the same customers, so that little of the noise is left in their difference.
rules = {"to 14": refill(5, 14), "to 15": refill(5, 15)}
print(mcrs.compare(shop, rules, tolerance=1, rng=0).difference["to 15", "to 14"])

model = shop.to_mdp()
for name, rule in rules.items():
    print(f"{name}: exactly {mcrs.exact.policy_value(model, rule):.2f}")
weekly = model.with_clock()
print(f"the best that can be done: {mcrs.exact.policy_value(weekly, mcrs.exact.solve(weekly).policy):.2f}")
