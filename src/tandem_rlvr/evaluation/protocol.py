"""The paper's evaluation protocol. eval/config.py shows these values."""

from tandem_rlvr.core.writing.generation import CONTEXT_MARGIN
from tandem_rlvr.core.writing.generation import EVALUATION_SAMPLING as SAMPLING

__all__ = ["CONTEXT_MARGIN", "CONTEXT_TOKENS", "MAX_ROUNDS", "SAMPLES", "SAMPLING", "SEED"]

CONTEXT_TOKENS = 4096
MAX_ROUNDS = 150  # of a paragraph handoff; in a round each model takes one turn
SAMPLES = 8
SEED = 17
