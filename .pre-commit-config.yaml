# ruff comes from the extra "lint", and clang-format from the system, so the hooks agree with CI.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types_or: [python, pyi, markdown]
      - id: clang-format
        name: clang-format
        entry: clang-format-19 -i
        language: system
        files: \.[ch]$
