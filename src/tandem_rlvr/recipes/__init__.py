"""The built-in recipes, a file or a folder for each method, and the tables through which the base finds their parts.

The base imports nothing else from this package by name. An entry is `MODULE` or `MODULE:NAME`, within this package.
"""

BUILT_IN = {
    "tandem_grpo": "tandem",
    "vanilla_grpo": "grpo",
    "kl_reg": "kl_reg",
    "grpo_g16": "grpo_g16",
    "listener": "listener",
    "ttrl": "ttrl",
    "coverrl": "coverrl",
    "stv": "stv",
    "stv_label_free": "stv_label_free",
    "vil": "vil",
    "tango": "tango",
}
HEADLINE, CONTROL = "tandem_grpo", "vanilla_grpo"

# The recipes' evaluations that PHASES can name for any model. Each is also a command of `tandem eval`.
EVALUATIONS = {
    "refine": "refining.evaluation:REFINE",
    "verify": "tango.verdicts.evaluations:VERIFY",
    "first_error": "tango.verdicts.evaluations:FIRST_ERROR",
}
# Their variables: each one's name, the flag of `tandem eval all` whose default it is, and its meaning.
EVALUATION_VARIABLES = (
    ("VERIFIER_MODEL", "verifier", "the judge in refine, verify and first_error, or none; by default the run's"),
    ("REFINE_PROTOCOL", "protocol", "the protocol of refine: coverrl or stv; by default the run's"),
    ("REFINE_ROUNDS", "rounds", "the most attempts in one of refine's chains; by default the protocol's"),
    ("LABELLED_STEPS", "labelled_steps", "the files of first_error, in ProcessBench's format; by default that set"),
)
# Modules that add a command to `tandem`, each with a function `add_to(subcommands)`. Every command imports them, so
# they stand outside their recipe's folder, and import it only when they run.
COMMANDS = ("tango_warm_up",)
# What `tandem miniature NAME` runs: a file under studies/, and the function that writes its summary.
SMALL_STUDIES = {
    "tandem": ("miniature", "miniature.tandem_study:write_summary"),
    "lookups": ("miniature_lookups", "miniature.lookups_study:write_summary"),
    "ttrl": ("miniature_coverrl", "coverrl.study:write_summary"),
    "coverrl": ("miniature_coverrl", "coverrl.study:write_summary"),
    "stv": ("miniature_stv", "stv.study:write_summary"),
    "vil": ("miniature_stv", "stv.study:write_summary"),
    "tango": ("miniature_tango", "tango.study:write_summary"),
}
# The module with the models and the settings on which the smoke check runs each recipe.
SMOKE = "miniature.smoke"
# The recipes' metrics that a report plots unasked, with their titles. Recipes that log the same one share its chart.
CURVES = {
    "bonus": "bonus of a right response, for being followed",
    "majority_ratio": "majority's share of the vote",
    "label_accuracy": "label accuracy, before any filter",
    "solve/label_accuracy": "label accuracy of what is trained on",
    "solve/reward_accuracy": "reward accuracy of solutions",
    "filtered_frac": "share filtered",
    "distill_loss": "divergence from the teacher (nats)",
    "wrong_caught": "wrong attempts caught",
    "alpha": "alpha, the weight of the steps' advantage",
    "verifier/balanced_accuracy": "verifier's balanced accuracy",
    "verifier/steps_match": "verifications whose step count matches",
}
