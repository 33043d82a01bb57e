"""The names of the estimators and interval methods. Nothing else tests a name."""

from mcrs.estimators import doubly_robust, importance, intervals, marginal, markov, model_based
from mcrs.estimators.estimator import Estimator

ESTIMATORS: dict[str, Estimator] = {
    "is": importance.Ordinary(),
    "wis": importance.WIS,
    "pdis": importance.PerDecision(),
    "dais": importance.DiscountAware(),
    "wdais": importance.WeightedDiscountAware(),
    "dr": doubly_robust.DoublyRobust(),
    "wpdis": importance.WeightedPerDecision(),
    "wdr": doubly_robust.WDR,
    "model": model_based.ModelBased(),
    "mis": marginal.Marginalised(),
    "magic": model_based.Magic(),
    "drl": markov.DRL,
}

INTERVALS: dict[str, intervals.IntervalMethod] = {
    "likelihood": intervals.Likelihood(),
    "t": intervals.Student(),
    "bootstrap": intervals.Bootstrap(),
    "betting": intervals.Betting(),
}
