"""Linear and logistic models on tables. `spec` is the way in.

At a site, by `holding`:             reading/ -> agreeing/ -> a profile
At the coordinator, by `agreement`:  profiles -> agreeing/ -> the `schema`
At a site again, in each round:      encode -> objectives, losses -> metrics, inference
Afterwards:                          fitted/
With no run:                         check, split
"""
