"""Gradient-boosted trees, grown level by level from sums of histograms.

A round trip costs far more than a level's arithmetic, so the trees grow staggered: each round
starts one tree and deepens every unfinished one by a level. Each new split adds a Newton step to
its two sides at once, and the next round's gradients include it. A tree has an output for each
class, or one for two classes.
"""
