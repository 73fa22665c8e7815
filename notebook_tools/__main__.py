"""`python -m notebook_tools`, the same as `notebook-tools`."""

from notebook_tools.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
