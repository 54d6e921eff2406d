"""A search for silent faults on random problems. Run it with `python -m tests.sweep`."""
