from exportpipe.cli.main import main

main()
