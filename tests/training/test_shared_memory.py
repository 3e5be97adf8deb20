import multiprocessing
import os
from multiprocessing.shared_memory import SharedMemory

from tandem_rlvr.stack import shared_memory


def test_a_process_is_given_the_files_that_it_maps_and_no_others():
    before = shared_memory.mapped_by([os.getpid()])
    mapped, closed = SharedMemory(create=True, size=1), SharedMemory(create=True, size=1)
    closed.close()
    lock = multiprocessing.get_context("spawn").Lock()
    found = {path.name for path in shared_memory.mapped_by([os.getpid(), 2**22 + 1]) - before}
    mapped.close()
    for each in (mapped, closed):
        each.unlink()
    assert found == {mapped.name, f"sem.{lock._semlock.name[1:]}"}
