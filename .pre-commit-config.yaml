# Run `.venv/bin/pre-commit install` once, and each commit gets the same checks as `make check`.
repos:
  - repo: local
    hooks:
      - id: check
        name: make check
        entry: make check
        language: system
        pass_filenames: false
        always_run: true
