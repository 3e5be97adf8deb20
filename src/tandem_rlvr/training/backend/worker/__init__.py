"""The code that runs inside verl's FSDP workers."""
