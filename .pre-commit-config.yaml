# The checks of `make lint`, from .venv, so that their versions are those of pyproject.toml.
# Run `make lint` once to create that environment.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
        require_serial: true
      - id: lint-imports
        name: lint-imports
        entry: .venv/bin/lint-imports --no-logo
        language: system
        files: ^(builder/kernel_kiln/.*\.py|pyproject\.toml)$
        pass_filenames: false
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^((builder|benchmarks)/.*\.py|pyproject\.toml)$
        pass_filenames: false
