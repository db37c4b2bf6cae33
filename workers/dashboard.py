"""The dashboard. Takes the options of `roundsman dashboard`, and makes up a token if the environment has none."""

import os
import secrets
import sys

from roundsman.cli.main import main

if __name__ == "__main__":
    if not os.environ.get("ROUNDSMAN_DASHBOARD_TOKEN"):
        token = os.environ["ROUNDSMAN_DASHBOARD_TOKEN"] = secrets.token_hex(24)
        print(f"Until it restarts, the dashboard's token is {token}", flush=True)
    sys.argv[1:1] = ["dashboard"]
    main()
