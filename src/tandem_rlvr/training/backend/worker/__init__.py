"""What runs inside verl's FSDP workers."""
