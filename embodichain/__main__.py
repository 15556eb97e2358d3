"""`python -m embodichain`."""

from embodichain.cli import main

if __name__ == "__main__":
    main()
