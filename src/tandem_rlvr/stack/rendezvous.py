"""Keeping torch's rendezvous store on loopback. By itself it listens on every interface, whatever its host."""

import socket
from typing import Any

from torch.distributed import TCPStore


def open_on_loopback(host: str, port: int) -> Any:
    """Open the store on loopback alone. For a host that other machines must reach, do nothing.

    Rank 0 calls this before `init_process_group`, which then shares the store. Keep the result until that call is done.
    """
    if not host.startswith("127."):
        return None
    listener = socket.create_server((host, port)).detach()  # the store owns it from here
    return TCPStore(host, port, is_master=True, multi_tenant=True, wait_for_workers=False, master_listen_fd=listener)
