from roundsman.node.sidecar.heartbeat import main

main()
