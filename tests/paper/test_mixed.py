"""Random intercepts against lme4 on the pooled rows, which are split by their real centres."""

import numpy as np
import pandas as pd
import pytest

import tersefed
from tersefed_core.errors import InputError

# At its defaults lme4 stops up to a hundredth of a standard error short: see docs/mixed-models.md.
LMER = """lmer({formula}, d, {more} control = lmerControl(
    optimizer = "bobyqa", optCtrl = list(rhoend = 1e-11), calc.derivs = FALSE))"""
GLMER = """glmer({formula}, d, {family}, {more} control = glmerControl(
    optimizer = "bobyqa", tolPwrss = 1e-13, optCtrl = list(rhoend = 1e-10)))"""
FIGURES = """
library(lme4)
d <- read.csv("{path}", stringsAsFactors = TRUE)
m <- suppressWarnings({call})
list(beta = I(unname(fixef(m))), covariance = unname(as.matrix(vcov(m))),
     variances = I(as.data.frame(VarCorr(m))$vcov), groups = unname(ngrps(m)),
     log_likelihood = as.numeric(logLik(m)), aic = AIC(m), bic = BIC(m),
     predicted = unname(predict(m, d, re.form = NA, type = "response")))
"""
FAMILIES = {"logistic": "binomial", "poisson": "poisson"}
