from fairseq_fsic.cli.main import program

program()
