"""The reducer, which folds events into fleet state. Takes the options of `roundsman up`."""

import sys

from roundsman.cli.main import main

if __name__ == "__main__":
    sys.argv[1:1] = ["up", "--only", "reducer"]
    main()
