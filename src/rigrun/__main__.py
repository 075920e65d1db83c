from rigrun.cli.main import main

main()
