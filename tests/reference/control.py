"""The textbook's control algorithms, one episode at a time."""


class Learner:
    """`greedy` is the first policy. Among actions that tie, `draw(state, best)` chooses."""

    def __init__(self, n_actions, greedy, draw, *, gamma, visits, recency=0):
        self.gamma, self.visits, self.recency = gamma, visits, recency
        self.greedy, self.draw, self.episodes = list(greedy), draw, 0
        self.q = [[0.0] * n_actions for _ in greedy]
        self.weights = [[0.0] * n_actions for _ in greedy]

    def update(self, state, action, value, weight):
        weight *= self.episodes**self.recency
        self.weights[state][action] += weight
        self.q[state][action] += weight / self.weights[state][action] * (value - self.q[state][action])

    def improve(self, state):
        q = self.q[state]
        best = [action for action in range(len(q)) if q[action] >= max(q) - 1e-12 * abs(max(q))]
        self.greedy[state] = self.draw(state, best)

    def probability(self, state, action, epsilon):
        """Under the ε-greedy policy. Where all actions tie, each step draws among them."""
        q = self.q[state]
        epsilon = 1 if min(q) == max(q) else epsilon
        return epsilon / len(q) + (1 - epsilon) * (action == self.greedy[state])

    def counts(self, steps, t):
        return self.visits == "every" or steps[t][:2] not in [step[:2] for step in steps[:t]]

    def tail(self, stopped_in, epsilon):
        """A cut episode is finished with the present value of its last state, under the policy being evaluated."""
        if stopped_in is None:
            return 0.0
        q = self.q[stopped_in]
        return (1 - epsilon) * q[self.greedy[stopped_in]] + epsilon * sum(q) / len(q)

    def on_policy(self, episode, epsilon):
        """With ε = 0 and a first action that was given, this is exploring starts."""
        self.episodes += 1
        steps, value = episode.steps, self.tail(episode.stopped_in, epsilon)
        for t in reversed(range(len(steps))):
            value = steps[t].reward + self.gamma * value
            if self.counts(steps, t):
                self.update(steps[t].state, steps[t].action, value, 1)
        for step in steps:
            self.improve(step.state)

    def off_policy(self, episode):
        self.episodes += 1
        steps, value, weight = episode.steps, self.tail(episode.stopped_in, 0), 1
        for t in reversed(range(len(steps))):
            state, action, reward, behavior_prob = steps[t]
            value = reward + self.gamma * value
            if self.counts(steps, t):
                self.update(state, action, value, weight)
                self.improve(state)
            if action != self.greedy[state]:
                break
            weight /= behavior_prob
