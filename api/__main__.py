"""`python -m pinfold` is the `pinfold` command."""

import sys

from pinfold.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
