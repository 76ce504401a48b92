"""Ops that are declared or registered, and have no definition."""
