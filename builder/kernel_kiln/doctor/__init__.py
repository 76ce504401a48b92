"""Examine this machine as a build would, and go on after each problem."""
