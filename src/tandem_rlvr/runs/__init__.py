"""What runs and evaluations store on disk: run folders, result files, journals, and the upgrade of older ones."""
