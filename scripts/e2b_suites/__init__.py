"""The parts of compare_e2b.py."""
