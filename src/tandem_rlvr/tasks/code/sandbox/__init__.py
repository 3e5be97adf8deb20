"""Running an untrusted program: the part that stays outside the sandbox."""
