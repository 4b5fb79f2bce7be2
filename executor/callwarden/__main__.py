from callwarden.cli import main

main(prog_name="callwarden")
