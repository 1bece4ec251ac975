from pdbaudit.cli.process import run

run()
