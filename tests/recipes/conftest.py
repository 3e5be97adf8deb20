import pytest

from tests.training.conftest import dry_run, resolved, start

__all__ = ["dry_run", "resolved", "start"]


@pytest.fixture(scope="session")
def novice(tmp_path_factory):
    """The miniature after a short warm-up. It knows the forms, and little arithmetic, so every role has work."""
    from tandem_rlvr.training.miniature.warm_up import warm_up

    warm_up(folder := tmp_path_factory.mktemp("novice"), updates=120)
    return folder
