"""`python -m ginfeed.tools` is the `ginfeed` command."""

import sys

from ginfeed.tools import cli

if __name__ == "__main__":
    sys.exit(cli.main())
