"""One grader for reward, validation and evaluation. docs/GRADING.md gives the rule."""
