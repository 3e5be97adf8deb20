"""Finding out quickly whether a service can be reached. A cluster's firewall may let a request hang for minutes."""

from functools import cache

PATIENCE_SECONDS = 10


@cache
def answers(url: str) -> bool:
    """Say whether the server gives any HTTP response, through whatever proxy the environment names."""
    import httpx

    try:
        httpx.head(url, timeout=PATIENCE_SECONDS, verify=False)  # nothing is sent or read, so any certificate will do
    except httpx.TransportError:
        return False
    return True
