"""Start-up code for the processes that we start, through their PYTHONPATH. Each imports torch, and vLLM or verl."""

import gc
import os
import sys

import tandem_fork_client

# At its default threshold the garbage collector rescans their millions of objects many times during those imports.
gc.set_threshold(200_000, 20, 20)

if os.environ.get(tandem_fork_client.ADDRESS) and tandem_fork_client.is_wanted(sys.orig_argv):
    tandem_fork_client.run_there(os.environ[tandem_fork_client.ADDRESS], tandem_fork_client.program(sys.orig_argv))
