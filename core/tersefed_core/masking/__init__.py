"""Pairwise masks, which leave only the sites' sum readable. See docs/researcher/masking.md.

    site_keys   a site's lasting key, and the file of its partners' keys
    keyring     its key for one run, and the secrets that follow from that
    cohort      who is in a sum, and which of them share masks
    masks       the random streams that cancel in the sum
    windows     the part of a number that a sum keeps, and the check that the sum fitted
    narrow      a long vector in at most 62 bits a value
    wide        a few numbers in any number of bits
    spread      a rotation that evens a vector out, and a sketch of its size

Nothing here knows of fields or messages: `aggregation` applies it to replies.
"""
