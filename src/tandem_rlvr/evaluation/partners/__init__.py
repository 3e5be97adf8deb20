"""The juniors with which a senior can take turns in the handoff evaluation."""
