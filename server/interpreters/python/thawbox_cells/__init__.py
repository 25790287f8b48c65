"""Runs cells of Python, as a notebook does. ../start.py loads it from its arguments."""
