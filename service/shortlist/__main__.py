from shortlist.cli.main import main

main()
