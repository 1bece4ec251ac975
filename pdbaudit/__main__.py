from pdbaudit.cli.main import run

run()
