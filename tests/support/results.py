"""Result files made by the product's own writers from made-up samples, for testing what reads them."""

from tandem_rlvr.core.files import sha256_of
from tandem_rlvr.evaluation import scores
from tandem_rlvr.recipes.refining import figures
from tandem_rlvr.runs import results
from tandem_rlvr.tasks.math.grading.grader import grader_identity


def make_result(
    path, phase, correct, text="So \\boxed{1}", token_ids=(5, 6, 7), arm=None, each=lambda idx: {}, origin=(), **changes
):
    """`correct` maps each benchmark to its problems' lists of verdicts. `each` gives what to change in a problem."""
    gens = [
        {"set": name, "benchmark": name, "gold": "1", "problem": {}, "seeds": [0] * len(verdicts)}
        | {"correct": verdicts, "statuses": ["graded"] * len(verdicts), "finish_reasons": ["length"] * len(verdicts)}
        | {"texts": [text] * len(verdicts), "token_ids": [list(token_ids)] * len(verdicts)}
        | {"token_lengths": [[2, 1, len(text) - 3]]}
        | ({"senior_masks": [[1, 1, 0]] * len(verdicts)} if phase == "handoff" else {})
        for name, problems in correct.items()
        for verdicts in problems
    ]
    gens = [gen | {"idx": idx} | asking(f"{idx}. {text}") | each(idx) for idx, gen in enumerate(gens)]
    settings = {"phase": phase, "model": path.parent.name, "benchmarks": list(correct), "problems_sha256": "same"}
    settings |= {"sampling": {"temperature": 0.7}, "grader": grader_identity()} | changes
    header = {"phase": phase, "model": path.parent.name, "benchmarks": list(correct), "sampling": settings["sampling"]}
    header |= {"samples_sha256": sha256_of(gens[0]["token_ids"]), "vocabulary_sha256": "same", "n_problems": len(gens)}
    header |= {"n": len(gens[0]["correct"])}
    header |= {"junior": changes["junior"]} if "junior" in changes else {}
    header |= scores.summary([scores.Tally.of(gen) for gen in gens])
    results.write_result(
        path, header | {"settings": settings, "provenance": {"arm": arm, **dict(origin)}}, "gens", gens
    )
    return path


def attempt(correct, accepted, text=None):
    said = {"verdict": accepted, "accepted": accepted, "feedback": "Hm.", "verification": "<b>Hm.</b>"}
    graded = {"correct": bool(correct), "status": "graded", "repeats": False}
    sizes = {"token_ids": [5, 6], "verifier_tokens": 3, "finish_reason": "stop", "out_of_room": False, "seed": 0}
    return {"text": text or f"So \\boxed{{{correct}}}"} | said | graded | sizes


def make_refinement(path, chains, rounds=2, **changes):
    """`chains` maps each benchmark to its problems' lists of chains."""
    gens = [{"set": name, "benchmark": name, "gold": "1", "chains": some} for name in chains for some in chains[name]]
    gens = [gen | {"idx": idx} | asking(f"{idx}?") for idx, gen in enumerate(gens)]
    name = path.parent.name
    settings = {"phase": "refine", "model": name, "verifier": name, "protocol": "stv", "rounds": rounds} | changes
    header = settings | {
        "benchmarks": list(chains),
        "n": len(gens[0]["chains"]),
        "sampling": {},
        "n_problems": len(gens),
    }
    header |= figures.summary([figures.counts_of(gen, rounds) for gen in gens], rounds)
    results.write_result(path, header | {"settings": settings | {"grader": {}}, "provenance": {}}, "gens", gens)
    return path


def asking(question):
    return {"messages": [{"role": "user", "content": question}]}
