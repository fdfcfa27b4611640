"""From each site's cells to one schema.

At a site:           kinds -> profile (all that leaves it)
At the coordinator:  merge -> describe
"""
