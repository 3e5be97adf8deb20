"""On the PYTHONPATH of the processes that we start, each of which imports torch and vLLM or verl.

At its default threshold the garbage collector rescans their millions of objects many times during those imports.
"""

import gc

gc.set_threshold(200_000, 20, 20)
