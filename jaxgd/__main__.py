"""``python -m jaxgd``."""

from jaxgd.front.cli import main

if __name__ == "__main__":
    main()
