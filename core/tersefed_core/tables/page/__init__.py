"""report.html: a result on tables as one page, for those who will write the paper.

page.py puts the sections in order. Each asks an `Analysis` about the result.
"""

FIRST_LINE = "<!doctype html><!-- a tersefed report -->"
"""It tells a report from a user's own file of that name."""
