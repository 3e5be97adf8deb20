"""Training with verl. `launch` and what it imports stay light, and only `backend` needs verl and Ray."""
