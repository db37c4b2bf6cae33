"""The workers for probes, checks and recoveries. Takes the options of `roundsman up`."""

import sys

from roundsman.cli.main import main

if __name__ == "__main__":
    sys.argv[1:1] = ["up", "--only", "jobs"]
    main()
