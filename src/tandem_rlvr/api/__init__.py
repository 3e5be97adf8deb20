"""The public functions and the `Team`. Import them from `tandem_rlvr`."""
