from pdbaudit.cli.main import main

main(prog_name="pdbaudit")
