"""Fusion's tuned constants, each with the mean cost of removing it on 16 clinical tables.

`python -m benchmarks.fusion` measures those costs, and their standard errors.
"""

# Standard deviations of calibration's Gaussian prior, for the slope and for an offset.
# Without a prior, log loss rises by 0.025.
LOOSE_PRIOR = (0.3, 0.2)
# For a member that was fitted and stopped by plain log loss, and so is nearly calibrated.
# With the loose prior for those too, log loss rises by 0.001.
TIGHT_PRIOR = (0.15, 0.03)

# An L2 penalty toward equal weights. Added to the summed Brier score, it fades as rows grow.
# Without it, log loss rises by 0.005.
SHRINKAGE = 1.5
# The default members are drawn harder, toward these. With equal shares, AUC falls by 0.001.
USUAL_WEIGHTS = {"network": 0.1, "trees": 0.3, "linear": 0.2, "additive": 0.4}
SHRINKAGE_TO_USUAL = 5.0
# Added to the network's summed Brier score, since its round was picked on the rows that weigh it.
# Without it, log loss rises by 0.003.
BEST_ROUND_OPTIMISM = 2.0
# A member that calibration flattens below this slope gets no weight: it may rank the wrong way
# round. No benchmark table has one; a reference table with swapped labels makes one.
LEAST_SLOPE = 1 / 8

# For macro-F1, the search for decision weights centres on this power of each class's rarity.
# Where there can be no search, as under ε, it raises macro-F1 by about 0.04.
RARITY_POWER = 0.5
# The standard deviation of the candidates' logarithms about that centre.
# Without it the mean holds, but one table with a rare outcome loses 0.08 of macro-F1.
DECISION_SPREAD = 0.5
