from nbspec.cli import run_program

run_program()
