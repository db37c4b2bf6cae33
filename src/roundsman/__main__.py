from roundsman.cli.main import main

main()
