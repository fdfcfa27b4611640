"""What crosses the network, for both ends alike.

tersefed.proto defines the calls, and service.py their metadata and channel options. frames.py
turns the core's messages into frames and back, heartbeat.py tells a dead stream from a slow one,
identity.py holds tokens and identities, and curves.py packs a run's rounds for viewers.
"""
