"""How work runs on the machine: threads, jobs and vector code."""
