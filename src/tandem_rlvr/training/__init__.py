"""The verl recipe. `launch` and what it imports stay light; `driver` and what it imports need verl and Ray."""
