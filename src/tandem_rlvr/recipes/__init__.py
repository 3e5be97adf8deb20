"""One file for each method, and the names that they go by."""

BUILT_IN = {"tandem_grpo": "tandem", "vanilla_grpo": "grpo", "kl_reg": "kl_reg", "grpo_g16": "grpo_g16"}
BUILT_IN |= {"ttrl": "ttrl", "coverrl": "coverrl", "stv": "stv", "stv_label_free": "stv_label_free", "vil": "vil"}
BUILT_IN |= {"tango": "tango"}
HEADLINE, CONTROL = "tandem_grpo", "vanilla_grpo"
