from fpinv.cli import main

main()
