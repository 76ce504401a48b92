"""Decide what to compile, and with which flags. Planning runs nothing and writes nothing."""
