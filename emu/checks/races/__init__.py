"""The checks that follow a launch's accesses: races, early use of a transfer, unset data and missed barriers."""
