import logging
import signal
import sys

import msgspec

from roundsman.node.channel import Channel, ToWorkersLog
from roundsman.node.sidecar.heartbeat import Sidecar, SidecarConfig


def main() -> None:
    # A service manager signals every process of the unit, and we must stay for as long as the worker drains.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_IGN)
    config = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=SidecarConfig)
    logging.getLogger("roundsman").addHandler(ToWorkersLog(Channel(config.descriptor), config.main_pid))
    Sidecar(config).run()


main()
