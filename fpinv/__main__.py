from fpinv.cli import program

program()
