"""A container's health check, with no curl in the image: `python -m workers.healthcheck PORT PATH`."""

import sys
from http.client import HTTPConnection, HTTPException

if __name__ == "__main__":
    connection = HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=8)
    try:
        connection.request("GET", sys.argv[2])
        reply = connection.getresponse()
    except (OSError, HTTPException) as error:
        sys.exit(str(error))
    sys.exit(0 if reply.status == 200 else reply.read().decode())
