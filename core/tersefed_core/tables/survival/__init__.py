"""Times to an event: Cox's model and Kaplan-Meier curves.

keys, spec         the job's keys, and what needs an owner's consent
follow_up          each row's entry, exit and event, and their counts by time
risk_sets          sums over the rows that are at risk
times              the pooled list of exact times, with consent
crowds, clock      a coarse clock in its place, found without showing any row's time
site, agreement    the two halves of the set-up, for both kinds

efron, concordance        the mathematics of Cox's model
cox_site, sums            the two halves of its queries
newton, cox               its maximum, and its result

curves, log_rank          the mathematics of the curves
kaplan_meier              their two halves
"""
