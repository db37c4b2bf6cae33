"""What `roundsman up` uses with default settings and nothing to supervise: python -m tests.benchmarks.idle"""

import time

from tests.support.figures import report
from tests.support.usage import median_usage, resident_megabytes, supervised_site

SETTLING, SECONDS, ROUNDS = 15, 20, 3


def main():
    with supervised_site() as site:
        time.sleep(SETTLING)
        usage = median_usage(site, SECONDS, ROUNDS)
        report("idle supervisor", usage.ours, "% of a core", at_most=1, note=usage.by_part())
        report("its Redis", usage.redis, "% of a core")
        report("its memory", resident_megabytes(site), "MB")


if __name__ == "__main__":
    main()
