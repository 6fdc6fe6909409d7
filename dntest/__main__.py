from dntest.cli import main

main()
