"""What the built-in codecs are made of. docs/researcher/codecs.md gives each part's bytes."""
