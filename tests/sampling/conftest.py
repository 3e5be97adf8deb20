from tests.training.conftest import dry_run, resolved, start

__all__ = ["dry_run", "resolved", "start"]
