"""The processes of a warm-up, with one for each GPU."""

import multiprocessing
import os
import socket
import traceback
from multiprocessing.connection import wait

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import read_json
from tandem_rlvr.training.launch.supervisor import LauncherLink
from tandem_rlvr.training.warm_up.folder import WarmUpFolder

HOST = "127.0.0.1"


def main() -> None:
    launcher = LauncherLink()
    folder = WarmUpFolder(launcher.run.path)
    gpus = read_json(folder.description)["asked"]["gpus"]
    with socket.create_server((HOST, 0)) as unused:
        os.environ |= {"MASTER_ADDR": HOST, "MASTER_PORT": str(unused.getsockname()[1]), "WORLD_SIZE": str(gpus)}
    fork = multiprocessing.get_context("fork")  # nothing here has imported torch
    ranks = [fork.Process(target=_rank, args=(rank, folder, launcher)) for rank in range(gpus)]
    for process in ranks:
        process.start()
    while running := [process.sentinel for process in ranks if process.exitcode is None]:
        wait(running)
        if any(process.exitcode for process in ranks):
            break
    died = any(process.exitcode for process in ranks)
    launcher.exit("A trainer process died: it was killed, often for want of memory." if died else None)


def _rank(rank: int, folder: WarmUpFolder, launcher: LauncherLink) -> None:
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank)}
    try:
        from tandem_rlvr.training.backend import sft

        sft.train(folder, launcher.say)
    except Exception as error:
        traceback.print_exception(error)
        launcher.exit(str(error) if isinstance(error, TandemError) else f"{type(error).__name__}: {str(error)[-800:]}")


if __name__ == "__main__":
    main()
