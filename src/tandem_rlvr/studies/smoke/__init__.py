"""`tandem smoke`: all that a study will ask of this machine, tried in a few minutes, or more fully in stages."""
