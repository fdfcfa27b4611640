"""A site's log and its waiting jobs in plain words, for the owner and a data protection officer."""
