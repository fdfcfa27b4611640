"""What a run and its sites say to each other. docs/contributor/protocol.md has the rules.

There is one `Message` (messages.py), whose payloads are documents or coded vectors (packets.py).
Nothing here knows how a message travels: `tersefed_proto` turns it into frames.
"""
