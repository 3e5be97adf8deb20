"""The launcher's process: every check that needs no weights, the run folder, and starting the driver."""
