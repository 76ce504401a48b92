"""How `kiln test` takes its steps: pytest in a warm process, and a new round on each save."""
