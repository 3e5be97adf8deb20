"""Running an untrusted program, as seen from outside."""
