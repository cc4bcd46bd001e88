"""``python -m jaxgd``."""

from jaxgd.cli import main

if __name__ == "__main__":
    main()
