import pytest

from tests.training.conftest import dry_run, resolved, start

__all__ = ["dry_run", "resolved", "start"]


@pytest.fixture(scope="session")
def novice(tmp_path_factory):
    """The miniature after a short warm-up. It knows the forms, and little arithmetic, so every role has work."""
    from tandem_rlvr.recipes.miniature.solver import teach_solver

    teach_solver(folder := tmp_path_factory.mktemp("novice"), updates=120)
    return folder


@pytest.fixture(scope="session")
def pair(tmp_path_factory):
    """Tango's two after a short warm-up. They differ in width and tokenizer, and mostly keep to the forms."""
    from tandem_rlvr.recipes.miniature import in_steps

    folder = tmp_path_factory.mktemp("pair")
    in_steps.teach_generator(folder / "generator", updates=200)
    in_steps.teach_verifier(folder / "verifier", updates=120)
    return folder / "generator", folder / "verifier"
