"""The fields of each class in a file, by the names that the file gives them. Changing any needs a new version."""

FIELDS = {
    name: tuple(fields.split())
    for name, fields in {
        "MDP": "outcomes start states actions allowed time_limit layout",
        "Policy": "table states actions allowed is_bare has_bare_actions origin fallback uniform_share layout",
        "Episodes": (
            "state action reward behavior_prob truncated last_state ids states actions allowed "
            "time_limit ordered layout offsets extra lineage reading"
        ),
        "Start": "cells probabilities by_pair",
        "Values": (
            "states actions allowed episodes steps confidence_level return_range description remarks "
            "moments question seeds logs exact layout bounds converged assumptions doubts model lost "
            "target inputs"
        ),
        "Estimate": (
            "value standard_error confidence_interval episodes diagnostics reasons confidence_level "
            "description time_limit assumptions converged pool doubts"
        ),
        "Comparison": "estimates improvement behavior_value converged",
        "Distribution": (
            "returns cumulative knots low high episodes confidence_level return_range time_limit reasons assumptions"
        ),
        "Study": "exact_value estimators episodes values low high confidence_level",
        "Control": "policy behavior settled settings memory env",
        "History": "episodes mean_return changes",
        "Solution": "policy state_values action_values",
        "Diagnostics": (
            "effective_sample_size mean_weight mean_weight_standard_error pareto_k variance_support "
            "effective_sample_size_by_step influential_episodes largest_weights unseen_mass "
            "trapped_mass"
        ),
        "Fallback": "unseen usual",
        "Layout": "row column row_ticks column_ticks symbols row_title column_title marks",
        "LostWeight": "sums example",
        "Memory": "q weights greedy history counts has_policy prefers_tried",
        "ModelSpread": "mean variance reward_span",
        "Origin": "is_estimated learned_from",
        "Reading": "rows keeps_order has_exact_labels has_ids is_flagged steps",
        "Settings": "method gamma visits start max_steps seed epsilon behavior batch recency",
        "Table": "values labels origin gamma",
    }.items()
}
