"""Models with a random intercept: a row of group g has the score xβ + b_g, with b_g ~ N(0, v).

A group lies within one site, which integrates b_g out and sends only sums over its groups: `reml`
for a linear model, as lme4's lmer, and `laplace` for the others, as its glmer. Each has a site's
half beside the coordinator's. `search` finds the optimum of either, from the fit with v = 0.
"""
